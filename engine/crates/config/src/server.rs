//! `[server]`.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use ipnet::IpNet;
use serde::Deserialize;

use super::{Bytes, Listen, Source, Threads};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    pub listen: Listen,
    pub wyoming_listen: Option<Listen>,
    pub wyoming_peers: Option<Vec<Peers>>,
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
    pub allowed_hosts: Vec<String>,
    pub admission: Admission,
    pub max_connections: Option<NonZeroUsize>,
    pub max_text_characters: Option<NonZeroUsize>,
    pub buffer_memory: Option<Bytes>,
    pub client_timeout_seconds: Option<NonZeroU16>,
    pub reply_timeout_seconds: Option<NonZeroU16>,
    pub drain_delay_seconds: u16,
    pub drain_seconds: Option<u16>,
}

/// One IP address, or a network of them.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Peers(IpNet);

impl TryFrom<String> for Peers {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| "a peer is an IP address or a network, such as \"192.168.1.0/24\"")
    }
}

impl Peers {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

/// Checks an entry of `allowed_hosts`.
pub fn parse_host(host: &str) -> Result<String, &'static str> {
    let name = host.strip_prefix("*.").unwrap_or(host);
    let is_name = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_name || host == "*" {
        return Ok(host.into());
    }
    Err(
        "a host is a name with no scheme or port, such as \"tts.example.com\", \"*.example.com\" or \"*\"",
    )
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
        let is_key =
            |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        let is_origin = |origin: &String| {
            origin == "*"
                || origin
                    .split_once("://")
                    .is_some_and(|(_, host)| !host.trim_end_matches('/').contains(['/', '*']))
        };
        let (key, problem) = if !self.api_keys.iter().all(is_key) {
            (
                "api_keys",
                "a key is one or more ASCII characters, with no spaces",
            )
        } else if !self
            .public_routes
            .iter()
            .all(|route| route.starts_with('/'))
        {
            ("public_routes", "a route is a path, such as \"/metrics\"")
        } else if !self.cors_origins.iter().all(is_origin) {
            (
                "cors_origins",
                "an origin is \"*\", or a scheme and a host, such as \"https://example.com\"",
            )
        } else if let Some(problem) = self
            .allowed_hosts
            .iter()
            .find_map(|host| parse_host(host).err())
        {
            ("allowed_hosts", problem)
        } else {
            return Ok(());
        };
        Err(source.at(&["server", key], problem))
    }
}
