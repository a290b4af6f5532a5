//! The table `[server]`.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use ipnet::IpNet;
use serde::Deserialize;

use crate::source::Source;
use crate::values::{Bytes, Listen, Threads};

const INVALID_KEY: &str = "a key is one or more ASCII characters, with no spaces";
const INVALID_ROUTE: &str = "a route is a path, such as \"/metrics\"";
const INVALID_ORIGIN: &str =
    "an origin is \"*\", or a scheme and a host, such as \"https://example.com\"";
const INVALID_HOST: &str = "a host is a name with no scheme or port, such as \
    \"tts.example.com\", \"*.example.com\" or \"*\"";

/// The settings that belong to no one model. `None` means the default.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    /// The address for HTTP and WebSocket.
    pub listen: Listen,
    /// The address for the Wyoming protocol, which is off by default.
    pub wyoming_listen: Option<Listen>,
    /// Whether the Wyoming port is announced on its network, which is the default.
    pub wyoming_announce: Option<bool>,
    /// The addresses that may connect to the Wyoming port.
    pub wyoming_peers: Option<Vec<Peers>>,
    /// The size of the pool of compute threads that all models share.
    pub threads: Option<Threads>,
    /// The most disk space for packed weights. Zero turns that cache off.
    pub weight_cache: Option<Bytes>,
    /// The folders to search for plugins first.
    pub plugin_dirs: Vec<PathBuf>,
    /// The folder of stored voices.
    pub voices_dir: Option<PathBuf>,
    /// The folder of vLLM-Omni's precomputed voices.
    pub custom_voice_dir: Option<PathBuf>,
    /// The folders from which a request may name a clip, an image or a video.
    pub allowed_media_dirs: Vec<PathBuf>,
    /// The hosts from which a request may have a clip, an image or a video fetched.
    pub allowed_media_hosts: Vec<String>,
    /// The size limit for one clip, image or video.
    pub max_media_size: Option<Bytes>,
    /// The timeout for fetching one clip, image or video.
    pub media_timeout_seconds: Option<NonZeroU16>,
    /// The size limit for a recording that is uploaded to be transcribed.
    pub max_recording_size: Option<Bytes>,
    /// The longest recording that is transcribed.
    pub max_recording_seconds: Option<NonZeroU32>,
    /// Whose layout a chat reply has.
    pub chat_shape: ChatShape,
    /// How the list of voices is written.
    pub voice_list: VoiceList,
    /// The keys that clients may authenticate with.
    pub api_keys: Vec<String>,
    /// The paths that anyone may GET without a key.
    pub public_routes: Vec<String>,
    /// The origins of the web pages that may call the server.
    pub cors_origins: Vec<String>,
    /// The names that a request's `Host` header may have.
    pub allowed_hosts: Vec<String>,
    /// When a request is refused because the server is busy.
    pub admission: Admission,
    /// The most connections that are open at once.
    pub max_connections: Option<NonZeroUsize>,
    /// The longest text in a request or a batch, or that a connection has not yet spoken.
    pub max_text_characters: Option<NonZeroUsize>,
    /// The memory for all request bodies and whole replies together.
    pub buffer_memory: Option<Bytes>,
    /// How long the server waits for a client that has stalled.
    pub client_timeout_seconds: Option<NonZeroU16>,
    /// How long the server waits for a reply to make progress.
    pub reply_timeout_seconds: Option<NonZeroU16>,
    /// How long new requests are still accepted after SIGTERM, so that a load balancer can react.
    pub drain_delay_seconds: u16,
    /// How long running requests may take to finish when the server stops.
    pub drain_seconds: Option<u16>,
}

impl Server {
    /// Refuses values that can never match, which would lock clients out with no explanation.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let error_at = |key: &str, problem: &str| source.at(&["server", key], problem);
        if !self.api_keys.iter().all(|key| is_api_key(key)) {
            return Err(error_at("api_keys", INVALID_KEY));
        }
        if !self.public_routes.iter().all(|path| path.starts_with('/')) {
            return Err(error_at("public_routes", INVALID_ROUTE));
        }
        if !self.cors_origins.iter().all(|origin| is_origin(origin)) {
            return Err(error_at("cors_origins", INVALID_ORIGIN));
        }
        for host in &self.allowed_hosts {
            parse_host(host).map_err(|problem| error_at("allowed_hosts", problem))?;
        }
        Ok(())
    }

    /// Every path in the table.
    pub(crate) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.plugin_dirs
            .iter_mut()
            .chain(&mut self.allowed_media_dirs)
            .chain(&mut self.voices_dir)
            .chain(&mut self.custom_voice_dir)
    }
}

fn is_api_key(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_origin(origin: &str) -> bool {
    match origin.split_once("://") {
        Some((_scheme, host)) => !host.trim_end_matches('/').contains(['/', '*']),
        None => origin == "*",
    }
}

/// Checks an entry of `allowed_hosts`, and returns it unchanged.
pub fn parse_host(host: &str) -> Result<String, &'static str> {
    let name = host.strip_prefix("*.").unwrap_or(host);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_name = !name.is_empty() && name.chars().all(is_allowed);
    if is_name || host == "*" {
        Ok(host.into())
    } else {
        Err(INVALID_HOST)
    }
}

/// One IP address, or a network of addresses.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Peers(IpNet);

impl TryFrom<String> for Peers {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if let Ok(network) = text.parse::<IpNet>() {
            return Ok(Self(network));
        }
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self(address.into())),
            Err(_) => Err("a peer is an IP address or a network, such as \"192.168.1.0/24\""),
        }
    }
}

impl Peers {
    /// Whether `address` is this address, or lies in this network.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

/// Whose layout a chat reply has. The two layouts stream audio in ways that cannot be merged.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum ChatShape {
    /// OpenAI's layout for a request that has `audio.voice`, and otherwise vLLM-Omni's.
    #[default]
    #[serde(rename = "auto")]
    Auto,
    /// OpenAI's layout for every request.
    #[serde(rename = "openai")]
    OpenAi,
    /// vLLM-Omni's layout for every request.
    #[serde(rename = "vllm-omni")]
    VllmOmni,
}

/// What the `voices` array of the list of voices holds.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VoiceList {
    /// One string for each voice, as vLLM-Omni lists them.
    #[default]
    Names,
    /// One object for each voice, which Open WebUI needs.
    Objects,
}

/// When a busy server refuses a request.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Admission {
    /// A request is refused only if a queue is full.
    #[default]
    Queue,
    /// A stream is also refused if the model could not keep every stream in real time.
    Realtime,
}
