//! Piper voices: text becomes phonemes, and one VITS network turns each sentence of them into
//! audio.

#![warn(missing_docs)]

mod english;
mod espeak;
mod locate;
mod phonemizer;
mod phrases;
mod published;
mod speakers;
mod speech;
mod vits;
mod voice;
mod whitespace;

use std::sync::Arc;

use phonemizer::Phonemizer;
use plugin_api::describe::{FieldType, SeparateVoice, Signature};
use plugin_api::published::PublishedVoice;
use plugin_api::{
    Blueprint, Description, Error, Field, Fields, Host, Io, Model, Network, Port, Request, Result,
    Rows, StageId, Task,
};
use speech::Speech;
use vits::{Vits, VoiceFile, spline};
use voice::Voice;

const STAGE: &str = "vits";

/// One voice. The host loads one of these for each voice that a deployment lists.
pub struct Piper {
    voice: Voice,
    phonemizer: Phonemizer,
    /// The options, which stand in for the fields that a request lacks.
    defaults: Fields,
    /// `None` if the voice's file is not a network that the plugin knows.
    vits: Option<Vits>,
    /// The same voice, for the `onnx` backend.
    network: Network,
    text: Port<String>,
    audio: Port<Vec<f32>>,
}

/// The fields that a request may set. Each is also an option, which sets the default.
fn request_fields() -> Vec<Field> {
    let number = |name, min, max| Field::new(name, FieldType::Number { min, max });
    vec![
        number("noise_scale", 0.0, 2.0)
            .labelled("Expression", "How much the voice's sound varies."),
        number("length_scale", 0.25, 4.0).labelled("Sound length", "A higher value is slower."),
        number("noise_w", 0.0, 2.0).labelled("Rhythm", "How much the lengths of sounds vary."),
        number("sentence_silence", 0.0, 5.0).labelled("Pause", "The seconds between sentences."),
    ]
}

/// Describes a voice from its config alone, without loading its weights.
fn describe_voice(host: &Host, name: String, files: &[String]) -> SeparateVoice {
    let mut separate = SeparateVoice::default();
    match locate::network_file(&name, files).and_then(|file| Voice::read(host, &file)) {
        Ok(voice) => {
            separate.speakers = voice.speakers();
            separate.languages = Vec::from_iter(voice.language());
            separate.sample_rate = Some(voice.audio.sample_rate);
        }
        Err(error) => tracing::warn!("the voice {name} is not listed: {error}"),
    }
    separate.sex = speakers::sex_of(&name);
    separate.options = Fields::default().with("voice", name.as_str());
    separate.name = name;
    separate
}

impl Model for Piper {
    fn describe() -> Description {
        let options = [
            Field::new("voice", FieldType::Text),
            Field::new("voices", FieldType::Anything),
            Field::new("phonemizer", FieldType::Text),
        ];
        let mut examples = Blueprint::default();
        let stage = examples.stage(STAGE, &[], &[]);
        spline::declare_example(&mut examples, stage);
        let signature = |file: &str| Signature {
            file: file.into(),
            holds: None,
        };
        Description {
            name: "piper".into(),
            signatures: vec![signature("*.onnx.json"), signature("voices.json")],
            stages: vec![STAGE.into()],
            options: options.into_iter().chain(request_fields()).collect(),
            request_fields: request_fields(),
            examples,
            published: published::models(),
            ..Description::default()
        }
    }

    fn separate_voices(host: &Host, options: &Fields) -> Result<Vec<SeparateVoice>> {
        let files = host.files()?;
        let names = locate::voice_names(options, &files)?;
        Ok(names
            .into_iter()
            .map(|name| describe_voice(host, name, &files))
            .collect())
    }

    fn voice_catalogue(host: &Host) -> Result<Vec<PublishedVoice>> {
        published::voices(host)
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let file = locate::network_file(options.text("voice").unwrap_or_default(), &host.files()?)?;
        let voice = Voice::read(host, &file)?;
        let phonemizer = Phonemizer::choose(options.text("phonemizer").unwrap_or("auto"), &voice)?;
        tracing::info!(
            "Piper voice {file}, with phonemes from {}",
            phonemizer.name()
        );

        let text = Port::text(blueprint, "text");
        let audio = Port::audio(blueprint, "audio");
        let stage = blueprint.stage(STAGE, &[text.id()], &[audio.id()]);
        blueprint.stages[stage.0].is_unpaced = true;
        let network = Network::declare(blueprint, stage, &file);
        let vits = match Vits::declare(&VoiceFile::open(host, &file)?, blueprint, stage) {
            Ok(vits) => {
                let disagrees =
                    |error: Error| error.within(format!("{file}.json disagrees with {file}"));
                voice.check_against(&vits.sizes).map_err(disagrees)?;
                blueprint.stages[stage.0].networks_replace_programs = true;
                Some(vits)
            }
            Err(reason) => {
                tracing::warn!(
                    "{file} can run only on the slower onnx backend, \
                     since it is not recognised: {reason}"
                );
                None
            }
        };

        let offer = &mut blueprint.offer;
        offer.sample_rate = voice.audio.sample_rate;
        offer.voices = voice.speakers();
        offer.has_native_speed = true;
        offer.takes_live_text = true;
        offer.needs_written_forms_expanded = true;
        offer.segment_gap_seconds = options
            .number("sentence_silence")
            .unwrap_or(speech::SILENCE_SECONDS);
        offer.segment_gap_field = Some("sentence_silence".into());
        offer.languages.extend(voice.language());
        offer.streams_exactly = true;
        // An ONNX runtime draws its own noise, so only a trial without any can be repeated on every
        // backend.
        for name in ["noise_scale", "noise_w"] {
            offer.trial_fields.0.insert(name.into(), 0.into());
        }
        Ok(Self {
            voice,
            phonemizer,
            defaults: options.clone(),
            vits,
            network,
            text,
            audio,
        })
    }

    fn open(self: Arc<Self>, _: StageId, request: Request, io: Io) -> Result<Task> {
        Ok(Box::pin(Speech::new(self, &request)?.run(io)))
    }

    fn custom_op(name: &str, inputs: &[Rows]) -> Result<Rows> {
        match name {
            spline::NAME => spline::invert_on_cpu(inputs),
            _ => Err(Error::failed(format!("Piper has no custom op `{name}`"))),
        }
    }
}
