//! Qwen3-TTS (12 Hz): CustomVoice, VoiceDesign and Base.
//!
//! The `talker` stage turns text into frames of codes, and `code2wav` turns each frame into 80 ms
//! of audio.

#![warn(missing_docs)]

mod cloning;
mod codec;
mod config;
mod frame;
mod prompt;
mod published;
mod settings;
mod snake;
mod talker;

use std::sync::Arc;

use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, CacheId, Description, Fields, Host, Io, Model, Offer, Port, Program, Request,
    Result, Rows, StageId, Task, Tokenizer,
};

use cloning::Encoders;
use codec::Decoder;
use config::{CodecConfig, Config, TaskType};
use frame::FrameInputs;
use settings::Settings;

/// The names of the two weight files.
const TALKER_FILE: &str = "talker";
const CODEC_FILE: &str = "codec";

/// A loaded checkpoint: its programs, and the ports between its two stages.
pub struct Qwen3Tts {
    config: Config,
    /// The checkpoint's generation settings, under the deployment's options.
    defaults: Fields,
    tokenizer: Tokenizer,
    talker: StageId,
    frame: Program<FrameInputs, Vec<i32>>,
    cache: CacheId,
    decoder: Decoder,
    /// Only a Base checkpoint, which clones voices, has encoders.
    encoders: Option<Encoders>,
    text: Port<String>,
    codes: Port<Vec<i32>>,
    /// The codes of the reference clip that the speech continues, sent in one piece.
    reference: Port<Rows>,
    audio: Port<Vec<f32>>,
}

impl Model for Qwen3Tts {
    fn describe() -> Description {
        let holds = Some(("/model_type".into(), "qwen3_tts".into()));
        let files = [
            (TALKER_FILE, "model.safetensors"),
            (CODEC_FILE, "speech_tokenizer/model.safetensors"),
        ];
        Description {
            name: "qwen3-tts".into(),
            signatures: vec![Signature {
                file: "config.json".into(),
                holds,
            }],
            weight_files: files.map(|(name, path)| (name.into(), path.into())).into(),
            stages: vec!["talker".into(), "code2wav".into()],
            published: published::models(),
            options: settings::options(),
            request_fields: settings::request_fields(),
            examples: snake::examples(),
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let config: Config = host.json("config.json")?;
        config.check()?;
        let codec: CodecConfig = host.json("speech_tokenizer/config.json")?;
        codec.check(config.talker_config.num_code_groups)?;
        let defaults = settings::defaults(
            &config,
            host.optional_json("generation_config.json")?,
            options,
        )?;

        let groups = config.talker_config.num_code_groups;
        let text = Port::text(blueprint, "text");
        let codes = Port::ids(blueprint, "codes", groups);
        let reference = Port::ids(blueprint, "reference", groups).in_rows();
        let audio = Port::audio(blueprint, "audio");
        let talker = blueprint.stage("talker", &[text.id()], &[codes.id(), reference.id()]);
        let code2wav = blueprint.stage("code2wav", &[codes.id(), reference.id()], &[audio.id()]);

        let clones = config.tts_model_type == TaskType::Base;
        let cache = blueprint.cache(config.talker_config.stack.transformer().cache(false));
        let frame = frame::program(blueprint, talker, &config.talker_config, cache, clones);
        let decoder = Decoder::new(blueprint, code2wav, &codec.decoder_config, clones);
        let encoders = if clones {
            Some(Encoders::load(host, blueprint, talker, &config)?)
        } else {
            None
        };

        blueprint.offer = offer(&config, &codec, &defaults, options);
        tracing::info!(
            "Qwen3-TTS {} {}",
            config.tts_model_size,
            config.tts_model_type.name()
        );
        let tokenizer = host.tokenizer("", Tokenizer::QWEN_SPLIT)?;
        Ok(Self {
            config,
            defaults,
            tokenizer,
            talker,
            frame,
            cache,
            decoder,
            encoders,
            text,
            codes,
            reference,
            audio,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        let settings = Settings::new(&self.config, &self.defaults, request)?;
        if stage == self.talker {
            Ok(Box::pin(async move { self.talk(io, settings).await }))
        } else {
            let primed_key = match &settings.cloned_voice {
                Some(voice) if voice.transcript.is_some() => Some(voice.key("primed")),
                _ => None,
            };
            Ok(Box::pin(async move { self.decode(io, primed_key).await }))
        }
    }
}

/// What the checkpoint can do, for the host to check requests against.
fn offer(config: &Config, codec: &CodecConfig, defaults: &Fields, options: &Fields) -> Offer {
    let clones = config.tts_model_type == TaskType::Base;
    let designs_voices = config.tts_model_type == TaskType::VoiceDesign;
    let mut trial_fields = Fields::default();
    if designs_voices && defaults.text("instructions").is_none() {
        trial_fields = trial_fields.with("instructions", "A calm voice.");
    }
    let mut unused_fields = Vec::new();
    if !config.follows_instructions() {
        unused_fields.push("instructions".into());
    }
    Offer {
        voices: config.voices(),
        speakers: config.speakers(),
        languages: config.languages(),
        unused_fields,
        sample_rate: codec.output_sample_rate,
        required_fields: trial_fields.0.keys().cloned().collect(),
        trial_fields,
        streams_exactly: true,
        takes_live_text: true,
        designs_voices,
        cloning: clones.then(|| Encoders::offer(config, &codec.decoder_config, options)),
        ..Offer::default()
    }
}
