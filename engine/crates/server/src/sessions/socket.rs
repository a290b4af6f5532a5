//! A WebSocket that carries JSON objects, and notices when its client is gone.

use std::sync::Arc;

use axum::extract::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::response::Response;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use crate::app::App;
use crate::body::{Buffer, Object};
use crate::error::ApiError;

pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

/// The session is over.
pub struct Closed;

pub struct Socket {
    app: Arc<App>,
    inner: WebSocket,
    /// When the client last showed that it is there, or was asked to.
    active_at: Instant,
    is_pinged: bool,
    farewell: (u16, &'static str),
}

/// Runs the session, and then closes its socket.
pub fn open(
    app: Arc<App>,
    upgrade: Upgrade,
    session: impl FnOnce(Socket) -> futures_util::future::BoxFuture<'static, Socket> + Send + 'static,
) -> Result<Response, ApiError> {
    let upgrade = upgrade.map_err(|_| ApiError::bad("this route is a WebSocket"))?;
    app.engine()?;
    let upgrade = upgrade
        .protocols(["realtime"])
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES);
    let span = tracing::Span::current();
    Ok(upgrade.read_buffer_size(8 << 10).on_upgrade(move |inner| {
        let socket = Socket {
            app,
            inner,
            active_at: Instant::now(),
            is_pinged: false,
            farewell: (close_code::NORMAL, ""),
        };
        async { session(socket).await.close().await }.instrument(span)
    }))
}

impl Socket {
    /// A message's type and its other fields. It may be dropped before it is ready.
    pub async fn receive(&mut self) -> Result<Result<(String, Object), ApiError>, Closed> {
        loop {
            let message = tokio::select! {
                biased;
                message = self.inner.recv() => message,
                () = sleep_until(self.active_at + self.app.settings.client_timeout / 2) => {
                    self.active_at = Instant::now();
                    if std::mem::replace(&mut self.is_pinged, true) {
                        return Err(self.leave(close_code::POLICY, "the client does not answer pings"));
                    }
                    self.inner.send(Message::Ping(Default::default())).await.map_err(|_| Closed)?;
                    continue;
                }
            };
            (self.active_at, self.is_pinged) = (Instant::now(), false);
            match message.ok_or(Closed)? {
                Ok(Message::Text(text)) => return Ok(self.parse(text.as_bytes())),
                Ok(Message::Binary(_)) => {
                    return Ok(Err(ApiError::bad("a message must be JSON in a text frame")));
                }
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(Message::Close(_)) => return Err(Closed),
                // The library cannot find the next message after either.
                Err(_) => {
                    return Err(self.leave(
                        close_code::SIZE,
                        "a message is over 4 MiB, or its frames are malformed",
                    ));
                }
            }
        }
    }

    fn parse(&self, bytes: &[u8]) -> Result<(String, Object), ApiError> {
        let mut buffer = Buffer::new(&self.app);
        buffer.extend(bytes)?;
        let (mut fields, _) = buffer.into_object()?;
        match fields.remove("type") {
            Some(Value::String(kind)) => Ok((kind, fields)),
            _ => Err(plugin_api::Error::invalid("type", "is missing, or is not a string").into()),
        }
    }

    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Closed> {
        self.inner.send(message.into()).await.map_err(|_| Closed)?;
        (self.active_at, self.is_pinged) = (Instant::now(), false);
        Ok(())
    }

    pub fn shut_down(&mut self) -> Closed {
        self.leave(close_code::AWAY, "the server is shutting down")
    }

    fn leave(&mut self, code: u16, reason: &'static str) -> Closed {
        self.farewell = (code, reason);
        Closed
    }

    async fn close(mut self) {
        let (code, reason) = self.farewell;
        let _ = self
            .inner
            .send(Message::Close(Some(CloseFrame {
                code,
                reason: reason.into(),
            })))
            .await;
        // Until the client's own close, so that it reads ours before the connection ends.
        let rest = async { while let Some(Ok(_)) = self.inner.recv().await {} };
        let _ = tokio::time::timeout(crate::net::LINGER, rest).await;
    }
}
