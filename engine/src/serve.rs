//! `engine serve`.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use descant_runtime::Engine;
use descant_runtime::deploy::Listen;
use descant_server::{EngineSlot, Settings};

use crate::flags::Deployment;
use crate::parts::parts;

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
        // Before anything slow: a signal that comes during the load must not end the process.
        let hangups = self.deployment.config.is_some().then(hangups).transpose()?;
        let deploy = self.deployment.clone().read()?;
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
        let mut engine = Arc::new(Engine::load(&deploy, &parts())?);
        slot.fill(engine.clone());
        tracing::info!("ready");
        std::thread::Builder::new().name("reloader".into()).spawn(move || {
            for () in hangups.into_iter().flatten() {
                tracing::info!("reading the deploy file again");
                match reload(&engine, &self.deployment) {
                    Ok(next) => {
                        engine = Arc::new(next);
                        slot.fill(engine.clone());
                        tracing::info!("reloaded");
                    }
                    Err(error) => tracing::error!("nothing has changed: {error}"),
                }
            }
        })?;
        Ok(server.join().map_err(|_| anyhow!("the server panicked"))??)
    }
}

fn reload(engine: &Engine, deployment: &Deployment) -> plugin_api::Result<Engine> {
    let next = || engine.reload(&deployment.clone().read()?, &parts());
    plugin_api::Error::catch("the loader", || next().map_err(|error| plugin_api::Error::failed(format!("{error:#}"))))
}

/// Signals that come together count as one.
#[cfg(unix)]
fn hangups() -> std::io::Result<impl Iterator<Item = ()>> {
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGHUP])?;
    Ok(std::iter::from_fn(move || signals.forever().next().map(drop)))
}

#[cfg(not(unix))]
fn hangups() -> std::io::Result<impl Iterator<Item = ()>> {
    Ok(std::iter::empty())
}
