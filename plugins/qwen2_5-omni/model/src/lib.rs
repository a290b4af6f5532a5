//! Qwen2.5-Omni, which answers a conversation in text and in speech.
//!
//! ```text
//! messages ─ thinker ─┬───────────────────────── text
//!                     └─ talker ─── token2wav ─ audio
//!                   states     50 codes/s
//! ```

#![warn(missing_docs)]

mod config;
mod decoder;
mod published;
mod settings;
mod states;
mod talker;
mod thinker;
mod token2wav;
mod voices;

use std::sync::Arc;

use config::Config;
use plugin_api::chat::Message;
use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, Description, Fields, Finish, Host, Io, Model, Offer, Port, Request, Result, Rows,
    StageId, Task,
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

/// A loaded checkpoint: the thinker, and the stages that speak its reply.
pub struct Qwen25Omni {
    options: Fields,
    thinker: Thinker,
    /// `None` in a deployment for text alone.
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
            published: published::models(),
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
        let states = speaks.then(|| states::port(blueprint, width));
        let thinker = Thinker::load(host, &config, options, blueprint, states)?;
        blueprint.offer = Offer {
            chat: Some(thinker.offer()),
            ..Offer::default()
        };
        let speech = match states {
            Some(states) => Some(Speech::load(host, options, &thinker, blueprint, states)?),
            None => None,
        };
        Ok(Self {
            options: options.clone(),
            thinker,
            speech,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, mut request: Request, io: Io) -> Result<Task> {
        let messages = std::mem::take(&mut request.messages);
        let settings = Settings::new(&self.options, request, self.thinker.vocabulary())?;
        Ok(Box::pin(async move {
            self.run(stage, &io, &settings, messages).await
        }))
    }
}

impl Qwen25Omni {
    /// Runs one stage of one request.
    async fn run(
        &self,
        stage: StageId,
        io: &Io,
        settings: &Settings,
        messages: Vec<Message>,
    ) -> Result<Finish> {
        match (STAGES[stage.0], &self.speech) {
            ("thinker", _) | (_, None) => self.thinker.run(io, settings, messages).await,
            ("talker", Some(speech)) => {
                let voice = speech.voices.index(settings);
                speech.talker.run(io, settings, voice).await
            }
            (_, Some(speech)) => {
                let voice = speech.voices.index(settings);
                speech.token2wav.run(io, settings, voice).await
            }
        }
    }
}

impl Speech {
    /// Declares the two stages that speak the thinker's `states`, and offers their voices.
    fn load(
        host: &Host,
        options: &Fields,
        thinker: &Thinker,
        blueprint: &mut Blueprint,
        states: Port<Rows>,
    ) -> Result<Self> {
        let config = config::SpeechConfig::read(host, thinker.width())?;
        let vocabulary = thinker.vocabulary();
        let voices = Voices::read(host, options, vocabulary)?;
        let codes = Port::ids(blueprint, "codes", 1);
        let talker = Talker::load(&config, vocabulary, &voices, blueprint, states, codes);
        let token2wav =
            Token2Wav::load(&config.token2wav_config, options, &voices, blueprint, codes);
        blueprint.offer.sample_rate = token2wav::SAMPLE_RATE;
        blueprint.offer.voices = voices.names();
        blueprint.offer.speakers = voices.speakers();
        blueprint.offer.voice_aliases = voices.aliases();
        Ok(Self {
            voices,
            talker,
            token2wav,
        })
    }
}
