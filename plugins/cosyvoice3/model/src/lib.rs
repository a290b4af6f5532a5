//! CosyVoice3, which clones a voice from a clip.
//!
//! ```text
//! clip ─ speaker ───────────────┐
//! clip ─ tokenizer ─┬───────────┤
//! text ─────────── talker ─── flow ─── hift ─ audio
//!                      25 codes/s   50 mel frames/s
//! ```

#![warn(missing_docs)]

mod clip;
mod config;
mod flow;
mod hift;
mod published;
mod settings;
mod talker;
mod text;
mod yaml;

use std::sync::Arc;

use plugin_api::describe::{Cloning, Signature};
use plugin_api::{
    Blueprint, Description, Error, Fields, Host, Io, Model, Offer, Port, Request, Result, Rows,
    StageId, Task,
};

use clip::{Speaker, SpeechTokenizer};
use config::Config;
use flow::Flow;
use hift::Hift;
use settings::Settings;
use talker::Talker;

const STAGES: [&str; 5] = ["speaker", "tokenizer", "talker", "flow", "hift"];

/// The names of the weight files, which `[models.X.weights.files]` takes.
mod files {
    pub const SPEAKER: &str = "speaker";
    pub const TOKENIZER: &str = "tokenizer";
    pub const TALKER: &str = "talker";
    pub const RL_TALKER: &str = "rl_talker";
    pub const FLOW: &str = "flow";
    pub const ESTIMATOR: &str = "estimator";
    pub const HIFT: &str = "hift";

    pub const PATHS: [(&str, &str); 7] = [
        (SPEAKER, "campplus.onnx"),
        (TOKENIZER, "speech_tokenizer_v3.onnx"),
        (TALKER, "llm.pt"),
        (RL_TALKER, "llm.rl.pt"),
        (FLOW, "flow.pt"),
        (ESTIMATOR, "flow.decoder.estimator.fp32.onnx"),
        (HIFT, "hift.pt"),
    ];
}

/// A loaded CosyVoice3 checkpoint, with one part for each of its five stages.
pub struct CosyVoice3 {
    options: Fields,
    speaker: Speaker,
    tokenizer: SpeechTokenizer,
    talker: Talker,
    flow: Flow,
    hift: Hift,
}

/// The queues between the stages of one request.
#[derive(Clone, Copy)]
struct Ports {
    text: Port<String>,
    /// The speaker embedding, as one row.
    speaker: Port<Rows>,
    /// The clip's codes, all in one message, for the talker.
    talker_prompt: Port<Vec<i32>>,
    /// The same codes, for the flow.
    flow_prompt: Port<Vec<i32>>,
    /// The talker's codes, with [`NEXT_PIECE`] between two pieces of the text.
    codes: Port<Vec<i32>>,
    /// Mel frames, each with one more channel, which is 1 in the last frame of a piece.
    mel: Port<Vec<f32>>,
    audio: Port<Vec<f32>>,
}

impl Ports {
    fn declare(blueprint: &mut Blueprint, config: &Config) -> Self {
        Self {
            text: Port::text(blueprint, "text"),
            speaker: Port::floats(blueprint, "speaker", config.flow.spk_embed_dim).in_rows(),
            talker_prompt: Port::ids(blueprint, "talker_prompt", 1),
            flow_prompt: Port::ids(blueprint, "flow_prompt", 1),
            codes: Port::ids(blueprint, "codes", 1),
            mel: Port::floats(blueprint, "mel", config.flow.output_size + 1),
            audio: Port::audio(blueprint, "audio"),
        }
    }
}

/// Sent among the codes to mark the start of the text's next piece.
const NEXT_PIECE: i32 = -1;
/// An id for which a gather reads no row of its table.
const NO_ID: i32 = -1;

impl Model for CosyVoice3 {
    fn describe() -> Description {
        let mut examples = Blueprint::default();
        let stage = examples.stage("examples", &[], &[]);
        talker::ras::examples(&mut examples, stage);
        hift::source::example(&mut examples, stage);
        hift::istft::example(&mut examples, stage);
        Description {
            name: "cosyvoice3".into(),
            signatures: vec![Signature {
                file: config::FILE.into(),
                holds: None,
            }],
            weight_files: files::PATHS
                .map(|(name, path)| (name.into(), path.into()))
                .into(),
            stages: STAGES.map(String::from).into(),
            published: published::models(),
            options: settings::options(),
            request_fields: settings::request_fields(),
            examples,
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        settings::check_options(options)?;
        let config = Config::read(host)?;
        let ports = Ports::declare(blueprint, &config);
        blueprint.offer = Offer {
            languages: settings::LANGUAGES.map(String::from).into(),
            unused_fields: settings::unused_fields(options),
            sample_rate: config.hift.sampling_rate,
            has_native_speed: true,
            text_hint: Some("Write [breath] or [laughter] for a sound.".into()),
            markup: talker::MARKUP
                .split_whitespace()
                .map(String::from)
                .collect(),
            needs_written_forms_expanded: true,
            cloning: Some(Cloning {
                sample_rate: clip::ENCODER_RATE,
                keeps_rate: true,
                min_seconds: 0.25,
                max_seconds: 30.0,
                max_clips: 1,
                fields_that_exclude_transcript: vec!["instructions".into()],
                default_voice: options.text("voice").map(String::from),
                ..Cloning::default()
            }),
            ..Offer::default()
        };
        Ok(Self {
            options: options.clone(),
            speaker: Speaker::load(blueprint, ports),
            tokenizer: SpeechTokenizer::load(host, &config, blueprint, ports)?,
            talker: Talker::load(host, &config, options, blueprint, ports)?,
            flow: Flow::load(&config, options, blueprint, ports),
            hift: Hift::load(host, &config, blueprint, ports)?,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        let settings = Settings::new(&self.options, request)?;
        Ok(Box::pin(async move {
            match STAGES[stage.0] {
                "speaker" => self.speaker.run(&io, &settings.clip).await,
                "tokenizer" => self.tokenizer.run(&io, &settings.clip).await,
                "talker" => self.talker.run(&io, &settings).await,
                "flow" => self.flow.run(&io, &settings).await,
                _ => self.hift.run(&io, settings.seed).await,
            }
        }))
    }

    fn custom_op(name: &str, inputs: &[Rows]) -> Result<Rows> {
        match (name, inputs) {
            (talker::ras::NAME, [logits, settings, recent]) => {
                talker::ras::function(logits, settings, recent)
            }
            (hift::source::NAME, [tones, noise, mix]) => hift::source::function(tones, noise, mix),
            (hift::istft::NAME, [frames, earlier, window]) => {
                hift::istft::function(frames, earlier, window)
            }
            _ => Err(Error::failed(format!(
                "there is no custom op `{name}` with {} inputs",
                inputs.len()
            ))),
        }
    }
}
