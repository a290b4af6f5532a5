//! MOSS-TTS: five talkers over one codec.
//!
//! ```text
//! clips ─ encoder ─┐
//! text ────────── talker ─── decoder ─ audio
//!                    12.5 frames/s
//! ```

#![warn(missing_docs)]

mod backbone;
mod codec;
mod config;
mod delay;
mod published;
mod realtime;
mod rows;
mod sampler;
mod settings;
mod variant;

use std::sync::Arc;

use plugin_api::describe::{Cloning, Signature};
use plugin_api::{
    Blueprint, Description, Error, Fields, Host, Io, Model, Offer, Port, Request, Result, Rows,
    StageId, Task,
};

use codec::{Decoder, Encoder};
use delay::Delay;
use realtime::Realtime;
use settings::Settings;
use variant::Variant;

const DIALOGUE_HINT: &str =
    "Start each turn with its speaker's tag, as in: [S1] Is it late? [S2] Not yet.";
const STAGES: [&str; 3] = ["encoder", "talker", "decoder"];

/// The names of the two weight files.
const TALKER_FILE: &str = "talker";
const CODEC_FILE: &str = "codec";

/// A loaded checkpoint of the MOSS-TTS family: one of the talkers, and the codec.
pub struct MossTts {
    variant: Variant,
    options: Fields,
    encoder: Encoder,
    talker: Talker,
    decoder: Decoder,
}

enum Talker {
    Delay(Delay),
    Realtime(Realtime),
}

/// The queues between the stages of one request. A frame is one code of each codebook.
#[derive(Clone, Copy)]
struct Ports {
    text: Port<String>,
    /// One message of frames for each of [`Settings::recordings`].
    recordings: Port<Vec<i32>>,
    /// The frames that prime the decoder's state, whose audio is not sent.
    unheard: Port<Vec<i32>>,
    frames: Port<Vec<i32>>,
    audio: Port<Vec<f32>>,
}

impl Ports {
    fn declare(blueprint: &mut Blueprint, codebooks: usize) -> Self {
        Self {
            text: Port::text(blueprint, "text"),
            recordings: Port::ids(blueprint, "recordings", codebooks),
            unheard: Port::ids(blueprint, "unheard", codebooks),
            frames: Port::ids(blueprint, "frames", codebooks),
            audio: Port::audio(blueprint, "audio"),
        }
    }

    /// Waits for the frames of each of [`Settings::recordings`].
    async fn receive_recordings(self, io: &Io, settings: &Settings) -> Result<Vec<Vec<i32>>> {
        let mut recordings = Vec::new();
        for _ in 0..settings.recordings().count() {
            recordings.push(self.recordings.receive_data(io).await?);
        }
        Ok(recordings)
    }
}

impl Model for MossTts {
    fn describe() -> Description {
        let signature = |kind: &str| Signature {
            file: "config.json".into(),
            holds: Some(("/model_type".into(), kind.into())),
        };
        let files = [
            (TALKER_FILE, "model.safetensors".into()),
            (CODEC_FILE, format!("{}/model.safetensors", codec::FOLDER)),
        ];
        Description {
            name: "moss-tts".into(),
            // The family's unsupported models are listed too, so that they are refused by name.
            signatures: variant::model_types().map(signature).collect(),
            weight_files: files.map(|(name, path)| (name.into(), path)).into(),
            stages: STAGES.map(String::from).into(),
            published: published::models(),
            options: settings::options(),
            request_fields: settings::request_fields(),
            examples: sampler::examples(),
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let variant = Variant::detect(host, options)?;
        settings::check_options(options)?;
        let config = config::Config::read(host, variant)?;
        let codec = codec::Config::find(host, options)?;
        let layout = config.layout();
        codec.check(layout)?;

        let ports = Ports::declare(blueprint, layout.codebooks);
        let encoder = Encoder::load(&codec, layout.codebooks, blueprint, ports);
        let stage = blueprint.stage(
            "talker",
            &[ports.text.id(), ports.recordings.id()],
            &[ports.frames.id(), ports.unheard.id()],
        );
        let talker = match config {
            config::Config::Delay(config) => {
                Talker::Delay(Delay::load(host, config, variant, blueprint, stage, ports)?)
            }
            config::Config::Realtime(config) => {
                Talker::Realtime(Realtime::load(host, config, blueprint, stage, ports)?)
            }
        };
        let decoder = Decoder::load(&codec, layout.codebooks, blueprint, ports);

        let is_realtime = variant == Variant::Realtime;
        blueprint.offer = Offer {
            languages: variant
                .languages()
                .iter()
                .map(|&name| name.into())
                .collect(),
            takes_any_language: true,
            unused_fields: settings::unused_fields(variant),
            required_fields: settings::required_fields(variant, options),
            text_hint: (variant == Variant::Ttsd).then(|| DIALOGUE_HINT.into()),
            sample_rate: codec.sampling_rate,
            takes_blank_text: variant == Variant::SoundEffect,
            designs_voices: variant == Variant::VoiceGenerator,
            takes_live_text: is_realtime,
            whole_text_fields: vec!["token_count".into(), "duration_seconds".into()],
            streams_exactly: true,
            trial_fields: settings::trial_fields(variant),
            cloning: Some(Cloning {
                sample_rate: 8_000,
                keeps_rate: true,
                min_seconds: codec.frame_seconds().max(0.1),
                max_seconds: 120.0,
                max_clips: if is_realtime { 1 } else { 5 },
                is_optional: true,
                takes_dialogue: true,
                max_turns: if is_realtime { 64 } else { 0 },
                default_voice: options.text("voice").map(String::from),
                ..Cloning::default()
            }),
            ..Offer::default()
        };
        tracing::info!("the variant is {}", variant.name());
        Ok(Self {
            variant,
            options: options.clone(),
            encoder,
            talker,
            decoder,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        let settings = Settings::new(self.variant, &self.options, request)?;
        Ok(Box::pin(async move {
            match (STAGES[stage.0], &self.talker) {
                ("encoder", _) => self.encoder.run(&io, &settings).await,
                ("talker", Talker::Delay(talker)) => talker.run(&io, &settings).await,
                ("talker", Talker::Realtime(talker)) => talker.run(&io, &settings).await,
                _ => {
                    let prefix = settings.prefix();
                    let prefix_frames = prefix.map(|clips| self.encoder.whole_frames(clips));
                    self.decoder.run(&io, prefix_frames).await
                }
            }
        }))
    }

    fn custom_op(name: &str, inputs: &[Rows]) -> Result<Rows> {
        match (name, inputs) {
            (sampler::NAME, [logits, settings, draws, penalty_sets]) => {
                sampler::function(logits, settings, draws, penalty_sets)
            }
            _ => Err(Error::failed(format!(
                "there is no custom op `{name}` with {} inputs",
                inputs.len()
            ))),
        }
    }
}
