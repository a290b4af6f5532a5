//! The network's side, the same for every model. It sees requests, text and audio, and no graphs.
//!
//! Every protocol starts a [`job::Reply`], and differs only in how it frames the job's pieces.

mod app;
mod audio_json;
mod body;
mod chat;
mod error;
mod gate;
mod hosts;
mod info;
mod metrics;
mod net;
mod page;
mod reply;
mod sessions;
mod settings;
mod speech;
mod transcripts;
mod voices;
pub mod wyoming_frames;

use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::sync::Arc;

use app::{App, Phase};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{delete, get, post};
use descant_session::Engine;
use descant_session::pool::{LONG_JOBS, SHORT_JOBS};
use error::ApiError;
pub use settings::Settings;
use tokio::runtime::{Builder, Handle};

/// The network threads only move bytes. The cores are for the kernels.
const NETWORK_THREADS: usize = 2;
/// The threads that stretch and encode audio: one for each core, within this range.
const SESSION_THREADS: RangeInclusive<usize> = 2..=8;

#[derive(Clone)]
pub struct Server {
    app: Arc<App>,
    runtime: Handle,
}

impl Server {
    /// It answers 503 until it is [filled](Self::fill). `on_fault` is called after each failure that is not a client's.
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
        let routes = routes(&app);
        net::accept(&app, http, move |app, socket| {
            net::serve_http(app, socket, routes.clone())
        })?;
        wyoming.map_or(Ok(()), |listener| {
            net::accept(&app, listener, sessions::wyoming::serve)
        })?;
        Ok(Self {
            app,
            runtime: runtime.clone(),
        })
    }

    /// New requests go to this engine. Those that are under way stay where they are.
    pub fn fill(&self, engine: Arc<Engine>) {
        self.app.set_engine(Ok(engine));
    }

    /// A device is lost. New requests are refused until it is filled again.
    pub fn withdraw(&self) {
        self.app.set_engine(Err(app::Absence::Recovering));
    }

    /// Returns when all requests are answered, or the time for that is up. Says which.
    pub fn drain(&self) -> bool {
        let (app, settings) = (&self.app, &self.app.settings);
        self.runtime.block_on(async {
            app.enter(Phase::Leaving);
            tokio::time::sleep(settings.drain_delay).await;
            app.enter(Phase::Draining);
            let finish = async {
                app.work.until_none().await;
                app.enter(Phase::Closing);
                app.connections.until_none().await;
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

fn routes(app: &Arc<App>) -> Router {
    Router::new()
        .route("/", get(page::index))
        .route("/page/{name}", get(page::file))
        .route("/openapi.json", get(page::openapi))
        .route("/health", get(info::readiness))
        .route("/readyz", get(info::readiness))
        .route("/livez", get(info::liveness))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/", get(info::readiness))
        .route("/v1/models", get(info::models))
        .route("/v1/audio/models", get(info::speakers))
        .route("/v1/audio/voices", get(voices::list).post(voices::add))
        .route("/v1/audio/voices/{name}", delete(voices::remove))
        .route("/v1/audio/speech", post(speech::speech))
        .route("/v1/audio/speech/batch", post(speech::batch))
        .route("/v1/audio/speech/stream", get(sessions::stream::upgrade))
        .route("/v1/realtime", get(sessions::realtime::upgrade))
        .route("/v1/chat/completions", post(chat::completions))
        .fallback(|uri: Uri| async move {
            ApiError::new(
                StatusCode::NOT_FOUND,
                format!("there is no route {:.200}", uri.path()),
            )
        })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("{:.200} does not take {method}", uri.path()),
            )
        })
        // `body::read` has the limits.
        .layer(DefaultBodyLimit::disable())
        .layer(axum::middleware::from_fn_with_state(
            app.clone(),
            gate::pass,
        ))
        .with_state(app.clone())
}
