//! `engine serve`: loads the models, and then sees to reloads, lost devices and the end.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use descant_config::{Deploy, Listen, parse_host};
use descant_server::{Server, Settings};
use descant_session::Engine;
use plugin_api::Error;

use crate::flags::Deployment;
use crate::logs::LogFormat;
use crate::registry::registry;

/// The waits between attempts to load a lost device's models again, in seconds. After them, only a restart can help.
const RECOVERY_WAITS: [u64; 5] = [0, 1, 2, 4, 8];

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    deployment: Deployment,
    /// [default: 127.0.0.1:8000]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    listen: Option<Listen>,
    /// Serve Home Assistant's Wyoming protocol too. Its usual port is 10200
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    wyoming: Option<Listen>,
    /// A public name under which clients reach the server, as through a proxy. With no API key, other public names are
    /// refused. May be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    allow_host: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    pub log_format: LogFormat,
}

fn parse_address(address: &str) -> Result<Listen, String> {
    Listen::try_from(address.to_owned())
}

/// Wakes the main thread after a fault or a SIGHUP. Those that come together count as one.
#[derive(Clone)]
struct Bell {
    ring: SyncSender<()>,
    wants_reload: Arc<AtomicBool>,
}

impl Serve {
    /// The ports are opened first: a clash shows at once, and probes get an answer while the models load.
    pub fn run(self) -> Result<()> {
        let (ring, rings) = sync_channel(1);
        let bell = Bell {
            ring,
            wants_reload: Arc::default(),
        };
        // Before anything slow: a signal that comes during the load must not end the process.
        let signals = signals::Signals::catch()?;
        let deploy = self.read_deploy()?;
        let settings = Settings::of(
            &deploy,
            &std::env::var_os("DESCANT_API_KEY")
                .unwrap_or_default()
                .to_string_lossy(),
        );
        let http = bind(&deploy.server.listen, "--listen")?;
        let wyoming = self
            .wyoming
            .as_ref()
            .or(deploy.server.wyoming_listen.as_ref());
        let wyoming = wyoming
            .map(|address| bind(address, "--wyoming"))
            .transpose()?;
        if let Some(address) = wyoming.as_ref().map(TcpListener::local_addr).transpose()? {
            tracing::info!("Wyoming on tcp://{address}");
            if !address.ip().is_loopback() && settings.is_wyoming_open() {
                tracing::warn!(
                    "anyone who can reach {address} can use Wyoming; set `server.wyoming_peers`"
                );
            }
        }
        let address = http.local_addr()?;
        tracing::info!("listening on http://{address}");
        if !address.ip().is_loopback() && !settings.has_keys() {
            tracing::warn!(
                "there is no API key: anyone who can reach {address} can use this server; set DESCANT_API_KEY"
            );
        }
        let on_fault = bell.ring.clone();
        let server = Server::start(http, wyoming, settings, move || _ = on_fault.try_send(()))?;
        signals.obey(server.clone(), bell.clone())?;
        let engine = Arc::new(Engine::load(&deploy, &registry())?);
        server.fill(engine.clone());
        tracing::info!("ready");
        self.supervise(&server, engine, deploy, &bell, &rings)
    }

    fn read_deploy(&self) -> Result<Deploy> {
        let mut deploy = self.deployment.clone().read()?;
        deploy
            .server
            .allowed_hosts
            .extend(self.allow_host.iter().cloned());
        if let Some(address) = &self.listen {
            deploy.server.listen = address.clone();
        }
        Ok(deploy)
    }

    fn supervise(
        &self,
        server: &Server,
        mut engine: Arc<Engine>,
        mut deploy: Deploy,
        bell: &Bell,
        rings: &Receiver<()>,
    ) -> Result<()> {
        loop {
            rings.recv()?;
            if let Some((reason, survivors)) = engine.without_lost_devices() {
                tracing::error!("{reason}");
                server.withdraw();
                // First, so that the device is closed and its memory is free.
                drop(engine);
                engine = recover(&survivors, &deploy)?.into();
                server.fill(engine.clone());
                tracing::info!("recovered");
            }
            if bell.wants_reload.swap(false, Ordering::Relaxed) {
                tracing::info!("reading the deploy file again");
                let next = self
                    .read_deploy()
                    .and_then(|next| Ok((reload(&engine, &next)?, next)));
                match next {
                    Ok((next, its_deploy)) => {
                        (engine, deploy) = (next.into(), its_deploy);
                        server.fill(engine.clone());
                        tracing::info!("reloaded");
                    }
                    Err(error) => tracing::error!("nothing has changed: {error:#}"),
                }
            }
        }
    }
}

fn bind(Listen(address): &Listen, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (see {flag})"))
}

fn reload(engine: &Engine, deploy: &Deploy) -> Result<Engine, Error> {
    Error::catch("the loader", || {
        engine
            .reload(deploy, &registry())
            .map_err(|error| Error::failed(format!("{error:#}")))
    })
}

/// Each stage takes the first of its backends that works now, which may be the same device.
fn recover(survivors: &Engine, deploy: &Deploy) -> Result<Engine> {
    let attempt = |&seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        reload(survivors, deploy)
            .inspect_err(|error| tracing::error!("cannot recover: {error}"))
            .ok()
    };
    RECOVERY_WAITS
        .iter()
        .find_map(attempt)
        .context("a device is lost, and its models have no other backend")
}

#[cfg(unix)]
mod signals {
    use std::io::Result;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    use super::{Arc, Bell, Ordering, Server};

    pub struct Signals(signal_hook::iterator::Signals);

    impl Signals {
        pub fn catch() -> Result<Self> {
            // The usual soft limit of 1,024 files is below the limit on connections.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: maximum,
                    maximum,
                },
            );
            signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM]).map(Self)
        }

        pub fn obey(mut self, server: Server, bell: Bell) -> Result<()> {
            let obey = move || {
                while self.0.forever().next() == Some(SIGHUP) {
                    bell.wants_reload.store(true, Ordering::Relaxed);
                    let _ = bell.ring.try_send(());
                }
                // Whoever presses Ctrl-C again does not want to wait.
                let _ =
                    signal_hook::flag::register_conditional_default(SIGINT, Arc::new(true.into()));
                tracing::info!("draining");
                match server.drain() {
                    true => tracing::info!("drained"),
                    false => tracing::warn!(
                        "the time to drain is up, and the remaining requests are cut off"
                    ),
                }
                // Without the libraries' destructors, which their threads may still need.
                signal_hook::low_level::exit(0);
            };
            std::thread::Builder::new()
                .name("signals".into())
                .spawn(obey)
                .map(drop)
        }
    }
}

#[cfg(not(unix))]
mod signals {
    pub struct Signals;

    impl Signals {
        pub fn catch() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub fn obey(self, _: super::Server, _: super::Bell) -> std::io::Result<()> {
            Ok(())
        }
    }
}
