//! `engine serve`.

use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use descant_runtime::Engine;
use descant_runtime::deploy::Listen;
use descant_server::{EngineSlot, Settings};

use crate::flags::Deployment;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    deployment: Deployment,
    /// [default: 127.0.0.1:8000]
    #[arg(long, value_name = "HOST:PORT", value_parser = |address: &str| Listen::try_from(address.to_owned()))]
    listen: Option<Listen>,
}

impl Serve {
    /// The port is opened first: a clash shows at once, and probes get an answer while the models load.
    pub fn run(self) -> Result<()> {
        let deploy = self.deployment.read()?;
        let Listen(address) = self.listen.as_ref().unwrap_or(&deploy.server.listen);
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (see --listen)"))?;
        let address = listener.local_addr()?;
        tracing::info!("listening on http://{address}");
        if !address.ip().is_loopback() {
            tracing::warn!("there is no authentication: anyone who can reach {address} can use this server");
        }
        let (slot, settings) = (EngineSlot::default(), Settings::of(&deploy));
        let server = std::thread::spawn({
            let slot = slot.clone();
            move || descant_server::serve(listener, slot, settings)
        });
        slot.fill(Engine::load(&deploy, &crate::parts::parts())?);
        tracing::info!("ready");
        Ok(server.join().map_err(|_| anyhow!("the server panicked"))??)
    }
}
