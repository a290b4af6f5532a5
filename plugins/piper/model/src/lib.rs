//! Piper voices: text becomes phonemes, and one VITS network turns each sentence of them into audio.

mod english;
mod espeak;
mod locate;
mod phonemizer;
mod speech;
mod voice;

use std::sync::Arc;

use phonemizer::Phonemizer;
use plugin_api::describe::{Signature, Takes};
use plugin_api::{
    Blueprint, Description, Field, Fields, Host, Io, Model, NetworkId, PortId, PortKind, Request, Result, StageId, Task,
};
use speech::Speech;
use voice::Voice;

const STAGE: &str = "vits";

pub struct Piper {
    voice: Voice,
    phonemizer: Phonemizer,
    /// The options, which stand in for the fields that a request lacks.
    defaults: Fields,
    network: NetworkId,
    text: PortId,
    audio: PortId,
}

fn request_fields() -> Vec<Field> {
    let number = |name, min, max| Field::new(name, Takes::Number { min, max });
    vec![
        number("noise_scale", 0.0, 2.0),
        number("length_scale", 0.25, 4.0),
        number("noise_w", 0.0, 2.0),
        number("sentence_silence", 0.0, 5.0),
    ]
}

impl Model for Piper {
    fn describe() -> Description {
        let options = ["voice", "phonemizer"].map(|name| Field::new(name, Takes::Text));
        Description {
            name: "piper".into(),
            signatures: ["*.onnx.json", "voices.json"].map(|file| Signature { file: file.into(), holds: None }).into(),
            stages: vec![STAGE.into()],
            options: options.into_iter().chain(request_fields()).collect(),
            request_fields: request_fields(),
            ..Description::default()
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let file = locate::network_file(options.text("voice"), &host.files()?)?;
        let voice: Voice = host.json(&format!("{file}.json"))?;
        voice.check().map_err(|error| error.within(format!("{file}.json")))?;
        let phonemizer = Phonemizer::choose(options.text("phonemizer").unwrap_or("auto"), &voice)?;
        tracing::info!("Piper voice {file}, with phonemes from {}", phonemizer.name());

        let text = blueprint.port("text", PortKind::Text);
        let audio = blueprint.port("audio", PortKind::Audio);
        let stage = blueprint.stage(STAGE, &[text], &[audio]);
        blueprint.stages[stage.0].is_unpaced = true;
        let network = blueprint.network(stage, &file);

        let offer = &mut blueprint.offer;
        offer.sample_rate = voice.audio.sample_rate;
        offer.voices = voice.speakers();
        offer.has_native_speed = true;
        offer.takes_live_text = true;
        offer.segment_gap_seconds = options.number("sentence_silence").unwrap_or(speech::SILENCE_SECONDS);
        offer.languages.extend(voice.espeak.iter().map(|espeak| espeak.voice.clone()));
        // The network draws its own noise, so only a trial without any can be repeated.
        offer.trial_fields.0.extend(["noise_scale", "noise_w"].map(|name| (name.into(), 0.into())));
        Ok(Self { voice, phonemizer, defaults: options.clone(), network, text, audio })
    }

    fn open(self: Arc<Self>, _: StageId, request: Request, io: Io) -> Result<Task> {
        Ok(Box::pin(Speech::new(self, &request, io)?.run()))
    }
}
