//! OpenAI's Whisper, which turns speech into text, as a plugin with one stage.
//!
//! The model hears one window of up to 30 s at a time.
//!
//! - `network` has its graphs.
//! - `decoding` writes the tokens of a batch of windows.
//! - `transcriber` walks through a recording, and turns those tokens into segments.
//! - `timing` finds when each word is spoken, and `aligner` does so for a text that is known.

#![warn(missing_docs)]

mod aligner;
mod config;
mod decoding;
mod loudness;
mod network;
mod published;
mod recording;
mod segments;
mod settings;
mod timing;
mod transcriber;
mod transcript;
mod vocabulary;

use std::sync::Arc;

use plugin_api::describe::Signature;
use plugin_api::transcription::{Recogniser, TranscriptionTask};
use plugin_api::{
    Blueprint, Description, Fields, Finish, Host, Io, Model, Port, Request, Result, StageId, Task,
};

use crate::config::{Config, GenerationConfig, SAMPLE_RATE};
use crate::network::Network;
use crate::recording::Recording;
use crate::settings::Settings;
use crate::transcriber::Transcriber;
use crate::transcript::{Transcript, TranscriptPorts};

const STAGE: &str = "recogniser";

/// Any checkpoint of the Whisper architecture in the Hugging Face layout.
pub struct Whisper {
    network: Network,
    /// The deployment's defaults for the request fields.
    defaults: Fields,
    audio: Port<Vec<f32>>,
    outputs: TranscriptPorts,
}

impl Model for Whisper {
    fn describe() -> Description {
        Description {
            name: "whisper".into(),
            signatures: vec![Signature {
                file: "config.json".into(),
                holds: Some(("/model_type".into(), "whisper".into())),
            }],
            weight_files: [(network::WEIGHT_FILE.into(), "model.safetensors".into())].into(),
            stages: vec![STAGE.into()],
            published: published::models(),
            options: settings::fields(),
            request_fields: settings::fields(),
            ..Description::default()
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let config: Config = host.json("config.json")?;
        config
            .check()
            .map_err(|error| error.within("config.json"))?;
        let generation: GenerationConfig = host.json("generation_config.json")?;

        let audio = Port::audio(blueprint, "audio");
        let outputs = TranscriptPorts {
            text: Port::text(blueprint, "text"),
            events: Port::events(blueprint, "events"),
        };
        let stage = blueprint.stage(
            STAGE,
            &[audio.id()],
            &[outputs.text.id(), outputs.events.id()],
        );
        let tokenizer = host.described_tokenizer()?;
        let network = Network::declare(config, generation, tokenizer, blueprint, stage)
            .map_err(|error| error.within("generation_config.json"))?;

        blueprint.offer.languages = network.vocabulary.language_codes();
        blueprint.offer.recogniser = Some(Recogniser {
            sample_rate: SAMPLE_RATE as u32,
            translates: network.vocabulary.is_multilingual(),
            times_words: true,
        });
        Ok(Self {
            network,
            defaults: options.clone(),
            audio,
            outputs,
        })
    }

    fn open(self: Arc<Self>, _: StageId, request: Request, io: Io) -> Result<Task> {
        let settings = Settings::new(request, &self.defaults, &self.network.vocabulary)?;
        Ok(Box::pin(self.listen(io, settings)))
    }
}

impl Whisper {
    async fn listen(self: Arc<Self>, io: Io, settings: Settings) -> Result<Finish> {
        let recording = Recording::new(self.audio);
        let transcript = Transcript::new(self.outputs);
        let network = &self.network;
        if let TranscriptionTask::Align { text } = &settings.task {
            return aligner::align(&io, network, &settings, text, recording, transcript).await;
        }
        let transcriber = Transcriber::new(&io, network, &settings, recording, transcript).await?;
        transcriber.run().await
    }
}
