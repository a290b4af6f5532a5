//! Qwen3-TTS (12 Hz): CustomVoice, VoiceDesign and Base.
//!
//! The `talker` stage turns text into frames of codes, and `code2wav` turns each frame into 80 ms of audio.

mod cloning;
mod codec;
mod config;
mod frame;
mod prompt;
mod settings;
mod snake;
mod talker;

use std::sync::Arc;

use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, CacheId, Description, Fields, Host, Io, Model, Offer, PortId, PortKind, ProgramId,
    Request, Result, StageId, Task, Tokenizer,
};

use cloning::Encoders;
use codec::Decoder;
use config::{CodecConfig, Config, TaskType};
use settings::Settings;

/// The names of the two weight files.
const TALKER_FILE: &str = "talker";
const CODEC_FILE: &str = "codec";

pub struct Qwen3Tts {
    config: Config,
    /// The checkpoint's generation settings, under the deployment's options.
    defaults: Fields,
    tokenizer: Tokenizer,
    talker: StageId,
    frame: ProgramId,
    cache: CacheId,
    decoder: Decoder,
    encoders: Option<Encoders>,
    text: PortId,
    codes: PortId,
    /// The codes from which the speech goes on, in one piece.
    reference: PortId,
    audio: PortId,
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

        let text = blueprint.port("text", PortKind::Text);
        let frames = PortKind::Ids {
            channels: config.talker_config.num_code_groups,
        };
        let (codes, reference) = (
            blueprint.port("codes", frames),
            blueprint.port("reference", frames),
        );
        let audio = blueprint.port("audio", PortKind::Audio);
        let talker = blueprint.stage("talker", &[text], &[codes, reference]);
        let code2wav = blueprint.stage("code2wav", &[codes, reference], &[audio]);
        let clones = config.tts_model_type == TaskType::Base;
        let cache = blueprint.cache(config.talker_config.stack.transformer().cache(false));
        let frame = frame::program(blueprint, talker, &config.talker_config, cache, clones);
        let decoder = Decoder::new(blueprint, code2wav, &codec.decoder_config, clones);
        let encoders = clones
            .then(|| Encoders::load(host, blueprint, talker, &config))
            .transpose()?;

        let mut trial_fields = Fields::default();
        if config.tts_model_type == TaskType::VoiceDesign && defaults.text("instructions").is_none()
        {
            trial_fields
                .0
                .insert("instructions".into(), "A calm voice.".into());
        }
        blueprint.offer = Offer {
            voices: config.voices(),
            speakers: config.speakers(),
            languages: config.languages(),
            unused_fields: if config.follows_instructions() {
                Vec::new()
            } else {
                vec!["instructions".into()]
            },
            sample_rate: codec.output_sample_rate,
            trial_fields,
            streams_exactly: true,
            takes_live_text: true,
            designs_voices: config.tts_model_type == TaskType::VoiceDesign,
            cloning: clones.then(|| Encoders::offer(&config, &codec.decoder_config, options)),
            ..Offer::default()
        };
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
            let primed = settings
                .voice
                .filter(|voice| voice.transcript.is_some())
                .map(|voice| voice.key("primed"));
            Ok(Box::pin(async move { self.decode(io, primed).await }))
        }
    }
}
