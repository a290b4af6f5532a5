//! The two stages that encode the clip. Each keeps what it made, by the clip's hash.

pub mod features;
mod tokenizer;

use plugin_api::{Blueprint, Finish, Io, NetworkId, PortId, Reference, Result};
pub use tokenizer::SpeechTokenizer;

use crate::{Ports, files};

/// Both encoders hear this.
pub const ENCODER_RATE: u32 = 16_000;

/// CAM++, which gives the speaker's vector.
pub struct Speaker {
    network: NetworkId,
    port: PortId,
}

impl Speaker {
    pub(crate) fn load(blueprint: &mut Blueprint, ports: Ports) -> Self {
        let stage = blueprint.stage("speaker", &[], &[ports.speaker]);
        Self {
            network: blueprint.network(stage, files::SPEAKER),
            port: ports.speaker,
        }
    }

    pub async fn run(&self, io: &Io, clip: &Reference) -> Result<Finish> {
        let embed = async {
            let bands = io.blocking(|| features::kaldi_bands(clip)).await?;
            Ok(io
                .run(
                    self.network,
                    vec![(vec![1, bands.len(), bands.channels], bands)],
                )
                .await)
        };
        io.send(
            self.port,
            io.cached(&clip.hash, &[], embed).await?.remove(0),
        )
        .await;
        Ok(Finish::default())
    }
}
