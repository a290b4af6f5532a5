//! The network's side, the same for every model. It sees requests, text and audio, and no graphs.
//!
//! Every protocol that speaks a text starts a [`job::Job`], and differs only in how it frames the job's pieces.

mod app;
mod audio_json;
mod body;
mod chat;
mod error;
mod gate;
mod hosts;
mod info;
mod job;
mod metrics;
mod net;
mod page;
mod sessions;
mod settings;
mod speech;
mod voices;
pub mod wyoming_frames;

use std::net::TcpListener;
use std::sync::Arc;

use app::{App, Phase};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{delete, get, post};
use descant_runtime::Engine;
use error::ApiError;
pub use settings::Settings;
use tokio::runtime::{Builder, Handle};

/// Each request that speaks has one, which mostly sleeps. The limits on connections and queues are what bound them.
const MOST_BLOCKING_THREADS: usize = 16_384;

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
        let mut builder = Builder::new_multi_thread();
        // The workers only move bytes. The cores are for the kernels.
        builder
            .worker_threads(2)
            .max_blocking_threads(MOST_BLOCKING_THREADS)
            .thread_name("http")
            .enable_all();
        // It serves until the process ends, and dropping it would wait for its threads.
        let runtime = Box::leak(Box::new(builder.build()?)).handle().clone();
        let (app, _entered) = (
            Arc::new(App::new(settings, Box::new(on_fault))),
            runtime.enter(),
        );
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
