//! OpenAI's `/v1/realtime`. A session holds a spoken conversation, only transcribes, or reads texts
//! aloud. Its model decides which.
//!
//! ```text
//! audio --> AudioInput --turn--> Transcriptions --text--> History --> RealtimeResponse --> events
//!               |                                                            ^
//!               +----------------------- interrupts -------------------------+
//! ```
//!
//! This file moves messages. `connection` holds a session's state, and acts on the messages.

mod connection;
mod events;
mod history;
mod input;
mod item;
mod requests;
mod response;
mod role;
mod settings;
mod timeline;
mod transcriptions;

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use serde_json::Value;

use self::connection::Connection;
use self::events::ServerEvent;
use super::websocket::{self, ClientMessage, Closed, JsonSocket, Upgrade};
use crate::app::{App, Phase};
use crate::error::ApiError;
use crate::id::random_id;

/// Upgrades the request to a WebSocket, and serves the protocol on it.
pub async fn upgrade(
    State(app): State<Arc<App>>,
    Query(query): Query<HashMap<String, String>>,
    upgrade: Upgrade,
) -> Result<Response, ApiError> {
    let model_name = query.get("model").map(String::as_str);
    let only_transcribes = query.get("intent").is_some_and(|it| it == "transcription");
    let connection = Connection::open(&app, model_name, only_transcribes)?;
    websocket::accept(app.clone(), upgrade, |mut socket| async move {
        let _closed = serve(&app, connection, &mut socket).await;
        socket
    })
}

async fn serve(
    app: &App,
    mut connection: Connection,
    socket: &mut JsonSocket,
) -> Result<(), Closed> {
    loop {
        connection.start_due_responses();
        for ServerEvent { kind, mut fields } in connection.take_events() {
            fields["type"] = kind.into();
            fields["event_id"] = random_id("event_").into();
            socket.send(fields.to_string()).await?;
        }

        let is_idle = connection.is_idle();
        let message = tokio::select! {
            // A cancel or an interruption goes before any audio that is ready.
            biased;
            message = socket.receive() => message?,
            () = poll_fn(|context| connection.poll_progress(context)) => continue,
            () = app.wait_for_phase(Phase::Draining), if is_idle => {
                return Err(socket.close_for_shutdown());
            }
        };
        match message {
            Ok(message) => handle(&mut connection, message).await,
            Err(error) => connection.report(&error, None),
        }
    }
}

async fn handle(connection: &mut Connection, message: ClientMessage) {
    let event_id = message.fields.get("event_id").and_then(Value::as_str);
    let event_id = event_id.map(String::from);
    let fields = Value::Object(message.fields);
    if let Err(error) = connection.handle(&message.kind, &fields).await {
        connection.report(&error, event_id);
    }
}
