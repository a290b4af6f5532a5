//! The table `[chat_servers.NAME]`.

use std::num::{NonZeroU16, NonZeroUsize};

use serde::Deserialize;

/// Another program that answers OpenAI's chat completions. A pipeline may use it as a step.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChatServerConfig {
    /// The address that comes before `/chat/completions`.
    pub url: String,
    /// That server's name for its model.
    pub model: String,
    /// The environment variable that holds that server's API key.
    pub api_key_env: Option<String>,
    /// The size of the model's context, in tokens.
    pub context: Option<NonZeroUsize>,
    /// The longest wait for a connection, or for the next piece of a reply.
    pub timeout_seconds: Option<NonZeroU16>,
    /// Fields to add to every request.
    #[serde(default)]
    pub options: serde_json::Map<String, serde_json::Value>,
}
