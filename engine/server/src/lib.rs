//! The HTTP API, the same for every model. It sees requests, text and audio, and no graphs.

mod chat;
mod error;
mod info;
mod speech;
mod voices;
mod wire;

use std::sync::{Arc, PoisonError, RwLock};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use descant_runtime::Engine;
use descant_runtime::deploy::ChatShape;
use descant_runtime::deploy::Deploy;
use error::ApiError;

/// Apart from any clips.
const MAX_BODY_BYTES: usize = 2 << 20;

/// Empty while the models load, so that the server can already say so.
#[derive(Clone, Default)]
pub struct EngineSlot(Arc<RwLock<Option<Arc<Engine>>>>);

impl EngineSlot {
    /// New requests go to this engine. Those that are under way stay where they are.
    pub fn fill(&self, engine: Arc<Engine>) {
        let old = self.0.write().unwrap_or_else(PoisonError::into_inner).replace(engine);
        // Freeing its weights takes a while, so not under the lock.
        drop(old);
    }

    fn get(&self) -> Result<Arc<Engine>, ApiError> {
        let engine = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        engine.ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the models are still loading"))
    }

    /// For work that fetches, decodes or uses the disk, which must stay off the network's threads.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let slot = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&*slot.get()?)).await;
        done.unwrap_or_else(|_| Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the request's handler panicked")))
    }
}

pub struct Settings {
    max_media_bytes: usize,
    chat_shape: ChatShape,
}

impl Settings {
    pub fn of(deploy: &Deploy) -> Self {
        Self { max_media_bytes: deploy.max_media_bytes(), chat_shape: deploy.server.chat_shape }
    }
}

/// Serves until the process ends.
pub fn serve(listener: std::net::TcpListener, engine: EngineSlot, settings: Settings) -> std::io::Result<()> {
    let chats = Arc::new(chat::Chats::new(settings.chat_shape));
    let routes = Router::new()
        .route("/health", get(info::health))
        .route("/v1/models", get(info::models))
        .route("/v1/audio/voices", get(voices::list).post(voices::add))
        .route("/v1/audio/voices/{name}", delete(voices::remove))
        .route("/v1/audio/speech", post(speech::speech))
        .route("/v1/chat/completions", post(move |engine, body| chat::completions(engine, chats.clone(), body)))
        .fallback(|uri: Uri| async move {
            ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
        })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .layer(DefaultBodyLimit::max(settings.max_media_bytes.saturating_add(2 * MAX_BODY_BYTES)))
        .with_state(engine);
    // These threads only move bytes. The cores are for the kernels.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build()?;
    runtime.block_on(async {
        listener.set_nonblocking(true)?;
        // Without this a small first chunk can wait for an acknowledgement.
        let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(listener, routes).await
    })
}
