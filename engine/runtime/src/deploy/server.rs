//! `[server]`.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use super::{Bytes, Listen, Source, Threads};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    pub listen: Listen,
    pub wyoming_listen: Option<Listen>,
    pub threads: Option<Threads>,
    pub weight_cache: Option<Bytes>,
    pub plugin_dirs: Vec<PathBuf>,
    pub voices_dir: Option<PathBuf>,
    pub custom_voice_dir: Option<PathBuf>,
    pub allowed_media_dirs: Vec<PathBuf>,
    pub allowed_media_hosts: Vec<String>,
    pub max_media_size: Option<Bytes>,
    pub media_timeout_seconds: Option<NonZeroU16>,
    pub chat_shape: ChatShape,
    pub voice_list: VoiceList,
    pub api_keys: Vec<String>,
    /// Paths that anyone may GET.
    pub public_routes: Vec<String>,
    pub cors_origins: Vec<String>,
    pub admission: Admission,
    pub max_connections: Option<NonZeroUsize>,
    pub max_text_characters: Option<NonZeroUsize>,
    pub buffer_memory: Option<Bytes>,
    pub client_timeout_seconds: Option<NonZeroU16>,
    pub reply_timeout_seconds: Option<NonZeroU16>,
    pub drain_delay_seconds: u16,
    pub drain_seconds: Option<u16>,
}

/// Whose layout a chat reply has. Their streams of audio cannot be merged.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum ChatShape {
    /// OpenAI's for a request with `audio.voice`.
    #[default]
    #[serde(rename = "auto")]
    Auto,
    #[serde(rename = "openai")]
    OpenAi,
    #[serde(rename = "vllm-omni")]
    VllmOmni,
}

/// What `voices` lists: names as at vLLM-Omni, or the objects that Open WebUI needs.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VoiceList {
    #[default]
    Names,
    Objects,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Admission {
    /// Only full queues refuse a request.
    #[default]
    Queue,
    Realtime,
}

impl Server {
    /// A value that can never match would lock clients out with no word of why.
    pub(super) fn check(&self, source: &Source) -> Result<()> {
        let is_key = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        let is_origin = |origin: &String| {
            origin == "*"
                || origin.split_once("://").is_some_and(|(_, host)| !host.trim_end_matches('/').contains(['/', '*']))
        };
        let (key, problem) = if !self.api_keys.iter().all(is_key) {
            ("api_keys", "a key is one or more ASCII characters, with no spaces")
        } else if !self.public_routes.iter().all(|route| route.starts_with('/')) {
            ("public_routes", "a route is a path, such as \"/metrics\"")
        } else if !self.cors_origins.iter().all(is_origin) {
            ("cors_origins", "an origin is \"*\", or a scheme and a host, such as \"https://example.com\"")
        } else {
            return Ok(());
        };
        Err(source.at(&["server", key], problem))
    }
}
