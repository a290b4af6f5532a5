//! A WebSocket that carries JSON objects, and pings its client to notice when that is gone.

use std::sync::Arc;

use axum::extract::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::response::Response;
use plugin_api::Error;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use crate::app::App;
use crate::error::ApiError;
use crate::json::{Object, parse_object};
use crate::memory::Buffer;
use crate::net::LINGER;

/// The limit on one message from a client.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;

/// A request to upgrade, which a plain HTTP request to the same route is not.
pub type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

/// The connection is over, or must be closed now.
pub struct Closed;

/// A JSON object that a client has sent.
pub struct ClientMessage {
    /// The object's `type`.
    pub kind: String,
    /// The object's other fields, without those that are null.
    pub fields: Object,
}

/// The server's end of a WebSocket.
pub struct JsonSocket {
    app: Arc<App>,
    inner: WebSocket,
    /// When a message last passed in either direction, including a ping.
    active_at: Instant,
    awaits_pong: bool,
    /// What the client is told when the socket is closed.
    close_frame: CloseFrame,
}

/// Accepts the upgrade, and runs `serve` on the socket. `serve` gives the socket back to be closed.
pub fn accept<F>(
    app: Arc<App>,
    upgrade: Upgrade,
    serve: impl FnOnce(JsonSocket) -> F + Send + 'static,
) -> Result<Response, ApiError>
where
    F: Future<Output = JsonSocket> + Send + 'static,
{
    let upgrade = upgrade.map_err(|_| ApiError::bad_request("this route is a WebSocket"))?;
    // Without an engine, the client gets a 503 instead of a socket that can do nothing.
    app.engine()?;
    let upgrade = upgrade
        .protocols(["realtime"])
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES)
        .read_buffer_size(READ_BUFFER_BYTES);
    let span = tracing::Span::current();
    Ok(upgrade.on_upgrade(move |inner| {
        let socket = JsonSocket {
            app,
            inner,
            active_at: Instant::now(),
            awaits_pong: false,
            close_frame: CloseFrame {
                code: close_code::NORMAL,
                reason: "".into(),
            },
        };
        let connection = async move {
            let socket = serve(socket).await;
            socket.close().await;
        };
        connection.instrument(span)
    }))
}

impl JsonSocket {
    /// The next message, or the error to answer a malformed one with. This is cancel safe.
    pub async fn receive(&mut self) -> Result<Result<ClientMessage, ApiError>, Closed> {
        loop {
            let ping_at = self.active_at + self.app.settings.client_timeout / 2;
            let message = tokio::select! {
                biased;
                message = self.inner.recv() => message,
                () = sleep_until(ping_at) => {
                    self.ping().await?;
                    continue;
                }
            };
            self.mark_active();
            match message.ok_or(Closed)? {
                Ok(Message::Text(text)) => return Ok(self.parse(text.as_bytes())),
                Ok(Message::Binary(_)) => {
                    let error = ApiError::bad_request("a message must be JSON in a text frame");
                    return Ok(Err(error));
                }
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(Message::Close(_)) => return Err(Closed),
                Err(_) => {
                    // After either fault, the library cannot find where the next message starts.
                    let reason = "a message is over 4 MiB, or its frames are malformed";
                    return Err(self.close_with(close_code::SIZE, reason));
                }
            }
        }
    }

    /// Sends a text frame for a string, and a binary frame for bytes.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Closed> {
        self.inner.send(message.into()).await.map_err(|_| Closed)?;
        self.mark_active();
        Ok(())
    }

    /// Makes the close frame say that the server is shutting down.
    pub fn close_for_shutdown(&mut self) -> Closed {
        self.close_with(close_code::AWAY, "the server is shutting down")
    }

    fn close_with(&mut self, code: u16, reason: &'static str) -> Closed {
        self.close_frame = CloseFrame {
            code,
            reason: reason.into(),
        };
        Closed
    }

    fn mark_active(&mut self) {
        self.active_at = Instant::now();
        self.awaits_pong = false;
    }

    /// Pings the client, or gives up if the last ping has had no answer.
    async fn ping(&mut self) -> Result<(), Closed> {
        if self.awaits_pong {
            return Err(self.close_with(close_code::POLICY, "the client does not answer pings"));
        }
        self.active_at = Instant::now();
        self.awaits_pong = true;
        let ping = Message::Ping(Default::default());
        self.inner.send(ping).await.map_err(|_| Closed)
    }

    fn parse(&self, bytes: &[u8]) -> Result<ClientMessage, ApiError> {
        let mut buffer = Buffer::new(&self.app);
        buffer.extend(bytes)?;
        let (mut fields, _) = parse_object(buffer)?;
        match fields.remove("type") {
            Some(Value::String(kind)) => Ok(ClientMessage { kind, fields }),
            _ => Err(Error::invalid("type", "is missing, or is not a string").into()),
        }
    }

    async fn close(self) {
        let mut inner = self.inner;
        let _ = inner.send(Message::Close(Some(self.close_frame))).await;
        // Waiting for the client's close frame lets it read ours before the connection ends.
        let discard_input = async { while let Some(Ok(_)) = inner.recv().await {} };
        let _ = timeout(LINGER, discard_input).await;
    }
}
