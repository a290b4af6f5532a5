//! The two stages that encode the clip. Each caches its result under the clip's hash.

pub mod features;
mod tokenizer;

use plugin_api::{Blueprint, Finish, Io, Network, NetworkInput, Port, Reference, Result, Rows};
pub use tokenizer::SpeechTokenizer;

use crate::{Ports, files};

/// The sample rate that the speaker encoder and the speech tokenizer take.
pub const ENCODER_RATE: u32 = 16_000;

/// The `speaker` stage: CAM++, which turns the clip into a speaker embedding.
pub struct Speaker {
    network: Network,
    port: Port<Rows>,
}

impl Speaker {
    pub(crate) fn load(blueprint: &mut Blueprint, ports: Ports) -> Self {
        let stage = blueprint.stage("speaker", &[], &[ports.speaker.id()]);
        Self {
            network: Network::declare(blueprint, stage, files::SPEAKER),
            port: ports.speaker,
        }
    }

    pub async fn run(&self, io: &Io, clip: &Reference) -> Result<Finish> {
        let embedding = io.cached_rows(&clip.hash, self.embed(io, clip)).await?;
        self.port.send(io, embedding).await;
        Ok(Finish::default())
    }

    async fn embed(&self, io: &Io, clip: &Reference) -> Result<Rows> {
        let bands = io.blocking(|| features::kaldi_bands(clip)).await?;
        let shape = [1, bands.len(), bands.channels];
        self.network
            .run(io, vec![NetworkInput::new(&shape, bands)])
            .await
    }
}
