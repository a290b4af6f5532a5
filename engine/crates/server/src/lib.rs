//! Descant's HTTP, WebSocket and Wyoming APIs, which are the same for every model.
//!
//! Each protocol adapter turns what a client sends into a [`descant_session::Request`], runs it
//! through the `reply` module, and frames the events that come back. No graphs are visible here.

#![warn(missing_docs)]

mod api_keys;
mod app;
mod audio_json;
mod body;
mod capabilities;
mod chat;
mod convert;
mod counter;
mod error;
mod headers;
mod health;
mod hosts;
mod id;
mod json;
mod memory;
mod metrics;
mod middleware;
mod models;
mod net;
mod page;
mod protocols;
mod reply;
mod request_metrics;
mod routes;
mod scrape;
mod settings;
mod speech;
mod transcription;
mod transcripts;
mod voices;
pub mod wyoming_frames;

use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::sync::Arc;

use descant_session::Engine;
use descant_session::pool::{LONG_JOBS, SHORT_JOBS};
use tokio::runtime::{Builder, Handle};

use crate::app::{App, NotLoaded, Phase};
pub use crate::settings::Settings;

/// The network threads only move bytes. The cores are for the kernels.
const NETWORK_THREADS: usize = 2;
/// The threads that stretch and encode audio: one for each core, within this range.
const SESSION_THREADS: RangeInclusive<usize> = 2..=8;

/// A handle to a running server. Its threads serve until the process ends.
#[derive(Clone)]
pub struct Server {
    app: Arc<App>,
    runtime: Handle,
}

impl Server {
    /// Starts serving on the listeners. The server answers 503 until [`Self::fill`] gives it an
    /// engine. `on_fault` is called after each failure that is not a client's.
    pub fn start(
        http: TcpListener,
        wyoming: Option<TcpListener>,
        settings: Settings,
        on_fault: impl Fn() + Send + Sync + 'static,
    ) -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let session_count = cores.clamp(*SESSION_THREADS.start(), *SESSION_THREADS.end());
        let session_threads = start_threads("session", session_count)?;
        let runtime = start_threads("http", NETWORK_THREADS)?;
        SHORT_JOBS.start();
        LONG_JOBS.start();

        let app = Arc::new(App::new(settings, session_threads, Box::new(on_fault)));
        let _entered = runtime.enter();
        let routes = routes::router(&app);
        net::accept(&app, http, move |app, socket| {
            net::serve_http(app, socket, routes.clone())
        })?;
        if let Some(listener) = wyoming {
            net::accept(&app, listener, protocols::wyoming::serve)?;
        }
        Ok(Self {
            app,
            runtime: runtime.clone(),
        })
    }

    /// Sends new requests to `engine`. Running requests stay on the engine where they began.
    pub fn fill(&self, engine: Arc<Engine>) {
        self.app.set_engine(Ok(engine));
    }

    /// Takes the engine away after a device is lost. New requests are refused until the next
    /// [`Self::fill`].
    pub fn withdraw(&self) {
        self.app.set_engine(Err(NotLoaded::Recovering));
    }

    /// Shuts down gracefully. Returns whether all requests were answered within the drain time.
    pub fn drain(&self) -> bool {
        let app = &self.app;
        let settings = &app.settings;
        self.runtime.block_on(async {
            app.set_phase(Phase::Unready);
            tokio::time::sleep(settings.drain_delay).await;
            app.set_phase(Phase::Draining);
            let finish = async {
                app.work.wait_for_zero().await;
                app.set_phase(Phase::Closing);
                app.connections.wait_for_zero().await;
            };
            tokio::time::timeout(settings.drain_time, finish)
                .await
                .is_ok()
        })
    }
}

fn start_threads(name: &str, count: usize) -> std::io::Result<Handle> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(count)
        .thread_name(name)
        .enable_all()
        .build()?;
    // The threads serve until the process ends, and dropping the runtime would wait for them.
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}
