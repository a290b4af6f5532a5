//! Qwen2.5-Omni, which answers a conversation in text and in speech.
//!
//! ```text
//! messages ─ thinker ─┬───────────────────────── text
//!                     └─ talker ─── token2wav ─ audio
//!                   states     50 codes/s
//! ```

mod config;
mod decoder;
mod settings;
mod talker;
mod thinker;
mod token2wav;
mod voices;

use std::sync::Arc;

use config::Config;
use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, Description, Fields, Host, Io, Model, Offer, PortKind, Request, Result, StageId,
    Task,
};
use settings::Settings;
use talker::Talker;
use thinker::Thinker;
use token2wav::Token2Wav;
use voices::Voices;

const STAGES: [&str; 3] = ["thinker", "talker", "token2wav"];

/// The names of the two weight files.
const MODEL_FILE: &str = "model";
const VOICES_FILE: &str = "voices";

pub struct Qwen25Omni {
    options: Fields,
    thinker: Thinker,
    /// Unless the deployment is for text alone.
    speech: Option<Speech>,
}

struct Speech {
    voices: Voices,
    talker: Talker,
    token2wav: Token2Wav,
}

impl Model for Qwen25Omni {
    fn describe() -> Description {
        let holds = Some(("/model_type".into(), "qwen2_5_omni".into()));
        let files = [
            (MODEL_FILE, "model.safetensors"),
            (VOICES_FILE, "spk_dict.pt"),
        ];
        Description {
            name: "qwen2_5-omni".into(),
            signatures: vec![Signature {
                file: "config.json".into(),
                holds,
            }],
            weight_files: files.map(|(name, path)| (name.into(), path.into())).into(),
            stages: STAGES.map(String::from).into(),
            options: settings::options(),
            request_fields: settings::request_fields(),
            examples: token2wav::examples(),
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        settings::check_options(options)?;
        let config = Config::read(host)?;
        let speaks = options.flag("speech").unwrap_or(config.enable_audio_output);
        let width = config.thinker_config.text_config.hidden_size;
        let states = speaks.then(|| {
            blueprint.port(
                "states",
                PortKind::Rows {
                    channels: talker::state_channels(width),
                },
            )
        });
        let thinker = Thinker::load(host, &config, options, blueprint, states)?;
        blueprint.offer = Offer {
            chat: Some(thinker.offer()),
            ..Offer::default()
        };
        let speech = |states| {
            let config = config::Speech::read(host, width)?;
            let voices = Voices::read(host, options, thinker.vocabulary())?;
            let codes = blueprint.port("codes", PortKind::Ids { channels: 1 });
            let talker = Talker::load(
                &config,
                thinker.vocabulary(),
                &voices,
                blueprint,
                [states, codes],
            );
            let token2wav =
                Token2Wav::load(&config.token2wav_config, options, &voices, blueprint, codes);
            blueprint.offer.sample_rate = token2wav::SAMPLE_RATE;
            blueprint.offer.voices = voices.names();
            blueprint.offer.speakers = voices.speakers();
            blueprint.offer.voice_aliases = voices.aliases();
            Ok(Speech {
                voices,
                talker,
                token2wav,
            })
        };
        Ok(Self {
            options: options.clone(),
            speech: states.map(speech).transpose()?,
            thinker,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, mut request: Request, io: Io) -> Result<Task> {
        let messages = std::mem::take(&mut request.messages);
        let settings = Settings::new(&self.options, request, self.thinker.vocabulary())?;
        Ok(Box::pin(async move {
            match (STAGES[stage.0], &self.speech) {
                ("thinker", _) | (_, None) => self.thinker.run(&io, &settings, messages).await,
                ("talker", Some(speech)) => {
                    speech
                        .talker
                        .run(&io, &settings, speech.voices.index(&settings))
                        .await
                }
                (_, Some(speech)) => {
                    speech
                        .token2wav
                        .run(&io, &settings, speech.voices.index(&settings))
                        .await
                }
            }
        }))
    }
}
