//! A pipeline's chat step that runs in another program, such as Ollama, llama.cpp or vLLM.
//!
//! - `body` writes the request, in the format of OpenAI's chat completions.
//! - `client` sends it, and reads the reply's events on a thread of its own.
//! - `chunks` turns those events into text and tool calls.

mod body;
mod chunks;
mod client;

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use descant_config::ChatServerConfig;
use plugin_api::chat::Chat;
use plugin_api::{Error, Result};
use tokio::sync::mpsc::{Receiver, Sender, channel};

pub(crate) use self::body::FORWARDED_FIELDS;
pub(crate) use self::chunks::ServerOutput;
use self::client::Client;
use crate::pool::CHAT_SERVER_JOBS;
use crate::request::Request;

/// Ollama's default, which is the smallest among the common servers.
const DEFAULT_CONTEXT: usize = 4096;
/// The pieces of a reply that are read before the session has taken the first.
const PIECES_AHEAD: usize = 64;

/// One of the deploy file's chat servers. Nothing is sent to it until a request needs it.
pub(crate) struct ChatServer {
    config: ChatServerConfig,
    client: Arc<Client>,
}

/// A chat server's reply. Its request is sent at the first poll. Once the reply is dropped, its
/// connection is closed as soon as the server sends anything more.
pub(crate) struct ServerReply {
    unsent: Option<UnsentRequest>,
    outputs: Receiver<Result<ServerOutput>>,
}

struct UnsentRequest {
    client: Arc<Client>,
    body: String,
    outputs: Sender<Result<ServerOutput>>,
}

impl ChatServer {
    /// Fails if the address is not valid, or if the key's variable is not set.
    pub fn new(name: &str, config: &ChatServerConfig) -> anyhow::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new(name, config)?),
            config: config.clone(),
        })
    }

    /// What the server is taken to accept, which is only text.
    pub fn offer(&self) -> Chat {
        Chat {
            context: self.config.context.map_or(DEFAULT_CONTEXT, usize::from),
            ..Chat::default()
        }
    }

    /// Moves the messages and the chat's fields out of `request`, which is left with what is for the
    /// speech model.
    pub fn prepare(&self, request: &mut Request) -> Result<ServerReply> {
        let (sender, outputs) = channel(PIECES_AHEAD);
        let unsent = UnsentRequest {
            client: self.client.clone(),
            body: body::take_from(request, &self.config)?.to_string(),
            outputs: sender,
        };
        Ok(ServerReply {
            unsent: Some(unsent),
            outputs,
        })
    }
}

impl ServerReply {
    /// Nothing follows an error or [`ServerOutput::Done`].
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<ServerOutput>> {
        if let Some(request) = self.unsent.take() {
            CHAT_SERVER_JOBS.spawn(move || request.client.ask(&request.body, &request.outputs));
        }
        let output = ready!(self.outputs.poll_recv(context));
        let panicked = || Err(Error::failed("the chat server's client panicked"));
        Poll::Ready(output.unwrap_or_else(panicked))
    }
}
