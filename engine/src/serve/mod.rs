//! `engine serve`: opens the ports and loads the models. The main thread then stays to reload the
//! deploy file and to recover from lost devices.

mod announce;
mod notify;
mod pace;
#[cfg(unix)]
mod signals;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use descant_config::{Deploy, Listen, parse_host};
use descant_runtime::Registry;
use descant_server::{Server, Settings};
use descant_session::Engine;
use plugin_api::Error;

use self::notify::Notifications;
use crate::flags::Deployment;
use crate::logs::LogFormat;
use crate::registry::registry;

/// The wait before each attempt to load a lost device's models again. If every attempt fails, only
/// a restart can help.
const RECOVERY_WAIT_SECONDS: [u64; 5] = [0, 1, 2, 4, 8];

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    deployment: Deployment,
    /// A voice to download and serve, such as en_US-john-medium. May be repeated
    #[arg(long)]
    voice: Vec<String>,
    /// [default: 127.0.0.1:8000]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    listen: Option<Listen>,
    /// Serve Home Assistant's Wyoming protocol too. Its usual port is 10200
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    wyoming: Option<Listen>,
    /// A public name under which clients reach the server, as through a proxy. With no API key,
    /// other public names are refused. May be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    allow_host: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    pub log_format: LogFormat,
}

fn parse_address(address: &str) -> Result<Listen, String> {
    Listen::try_from(address.to_owned())
}

impl Serve {
    /// Serves until a signal ends the process, so it returns only with an error.
    ///
    /// The ports are opened before the models load: a port that is in use shows at once, and health
    /// probes get an answer during the load.
    pub fn run(self) -> Result<()> {
        #[cfg(unix)]
        raise_open_file_limit();
        // This comes before anything slow, since a signal during the load must not end the process.
        #[cfg(unix)]
        let signal_handler = signals::SignalHandler::install()?;

        let deploy = self.read_deploy()?;
        let api_key = std::env::var_os("DESCANT_API_KEY").unwrap_or_default();
        let settings = Settings::of(&deploy, &api_key.to_string_lossy());

        let http = bind(&deploy.server.listen, "--listen")?;
        let wyoming = self.bind_wyoming(&deploy)?;
        let mut address_to_announce = None;
        if let Some(listener) = &wyoming {
            log_wyoming_address(listener, &settings)?;
            address_to_announce = announce::address(listener.local_addr()?, &deploy, &settings);
        }
        log_http_address(&http, &settings)?;

        let (notifier, notifications) = notify::channel();
        let fault_notifier = notifier.clone();
        let server = Server::start(http, wyoming, settings, move || fault_notifier.notify())?;
        #[cfg(unix)]
        signal_handler.spawn(server.clone(), notifier)?;

        let engine = Arc::new(Engine::load(&deploy, &registry())?);
        engine.check_can_serve()?;
        engine.prepare_for_streams();
        pace::warn_of_slow_models(&engine)?;
        server.fill(engine.clone());
        tracing::info!("ready");
        // Home Assistant asks for the voices as soon as it hears of a server.
        if let Some(address) = address_to_announce {
            announce::start(address);
        }
        self.supervise(&server, engine, deploy, &notifications)
    }

    fn read_deploy(&self) -> Result<Deploy> {
        let mut deploy = self.deployment.read_with_voices(&self.voice)?;
        let server = &mut deploy.server;
        server.allowed_hosts.extend(self.allow_host.iter().cloned());
        if let Some(address) = &self.listen {
            server.listen = address.clone();
        }
        Ok(deploy)
    }

    /// Opens the Wyoming port, if the flag or the deploy file asks for one.
    fn bind_wyoming(&self, deploy: &Deploy) -> Result<Option<TcpListener>> {
        let from_file = deploy.server.wyoming_listen.as_ref();
        let Some(address) = self.wyoming.as_ref().or(from_file) else {
            return Ok(None);
        };
        Ok(Some(bind(address, "--wyoming")?))
    }

    /// Replaces the server's engine whenever a device is lost or a reload is requested.
    fn supervise(
        &self,
        server: &Server,
        mut engine: Arc<Engine>,
        mut deploy: Deploy,
        notifications: &Notifications,
    ) -> Result<()> {
        loop {
            notifications.wait()?;
            if let Some((reason, survivors)) = engine.without_lost_devices() {
                tracing::error!("{reason}");
                server.withdraw();
                let has_lost_a_gpu = gpu_count(&survivors) < gpu_count(&engine);
                // The old engine goes first, so that the device is closed and its memory is free.
                drop(engine);
                engine = Arc::new(recover(&survivors, &deploy, has_lost_a_gpu)?);
                server.fill(engine.clone());
                tracing::info!("recovered");
            }
            if notifications.take_reload_request() {
                tracing::info!("reading the deploy file again");
                match self.reload_from_file(&engine) {
                    Ok((new_engine, new_deploy)) => {
                        engine = Arc::new(new_engine);
                        deploy = new_deploy;
                        server.fill(engine.clone());
                        tracing::info!("reloaded");
                    }
                    Err(error) => tracing::error!("nothing has changed: {error:#}"),
                }
            }
        }
    }

    fn reload_from_file(&self, engine: &Engine) -> Result<(Engine, Deploy)> {
        let deploy = self.read_deploy()?;
        let reloaded = reload(engine, &deploy, &registry())?;
        reloaded.check_can_serve()?;
        Ok((reloaded, deploy))
    }
}

/// Raises the soft limit on open files to the hard limit, if the system allows. The usual soft
/// limit of 1,024 is below the server's limit on connections.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};

    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

fn bind(Listen(address): &Listen, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (see {flag})"))
}

fn log_wyoming_address(listener: &TcpListener, settings: &Settings) -> Result<()> {
    let address = listener.local_addr()?;
    tracing::info!("Wyoming on tcp://{address}");
    if !address.ip().is_loopback() && settings.is_wyoming_open() {
        tracing::warn!(
            "anyone who can reach {address} can use Wyoming; set `server.wyoming_peers`"
        );
    }
    Ok(())
}

fn log_http_address(listener: &TcpListener, settings: &Settings) -> Result<()> {
    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}");
    if !address.ip().is_loopback() && !settings.has_keys() {
        tracing::warn!(
            "there is no API key: anyone who can reach {address} can use this server; \
             set DESCANT_API_KEY"
        );
    }
    Ok(())
}

/// Makes a new engine for `deploy`. A panic becomes an error, so that the server stays up.
fn reload(engine: &Engine, deploy: &Deploy, registry: &Registry) -> Result<Engine, Error> {
    let reloaded = Error::catch("the loader", || {
        engine
            .reload(deploy, registry)
            .map_err(|error| Error::failed(format!("{error:#}")))
    })?;
    reloaded.prepare_for_streams();
    Ok(reloaded)
}

fn gpu_count(engine: &Engine) -> usize {
    let devices = engine.schedulers().devices();
    devices.iter().filter(|device| device.is_gpu).count()
}

/// Loads the models that a lost device held. Each stage takes the first of its backends that works
/// now, which may be the same device.
///
/// After some of CUDA's errors, only a new process can use the GPU again. So `auto` does not settle
/// for the CPU, where the server would look healthy and stay slow for good.
fn recover(survivors: &Engine, deploy: &Deploy, has_lost_a_gpu: bool) -> Result<Engine> {
    let registry = Registry {
        auto_needs_gpu: has_lost_a_gpu,
        ..registry()
    };
    for seconds in RECOVERY_WAIT_SECONDS {
        std::thread::sleep(Duration::from_secs(seconds));
        match reload(survivors, deploy, &registry) {
            Ok(engine) => return Ok(engine),
            Err(error) => tracing::error!("cannot recover: {error}"),
        }
    }
    bail!("a device is lost, and its models have no other backend; start the server again")
}
