//! The deploy file's `[server]` table, with its defaults filled in.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use descant_config::{ChatShape, Deploy, Peers, VoiceList};

use crate::api_keys::ApiKeys;
use crate::hosts::AllowedHosts;

const DEFAULT_MAX_CONNECTIONS: usize = 2048;
const DEFAULT_MAX_TEXT_CHARACTERS: usize = 200_000;
const DEFAULT_BUFFER_BYTES: usize = 2 << 30;
/// Four hours of 16-bit stereo at 48 kHz take 2.6 GiB.
const DEFAULT_MAX_RECORDING_BYTES: usize = 3 << 30;
/// The largest recording fits, with room for other requests.
const DEFAULT_BUFFER_BYTES_WITH_RECOGNISER: usize = 4 << 30;
const DEFAULT_CLIENT_TIMEOUT_SECONDS: u16 = 60;
const DEFAULT_REPLY_TIMEOUT_SECONDS: u16 = 900;
const DEFAULT_DRAIN_SECONDS: u16 = 30;

/// Who may use the server, and its limits of size and time.
pub struct Settings {
    pub(crate) keys: ApiKeys,
    pub(crate) public_routes: Vec<String>,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) hosts: AllowedHosts,
    wyoming_peers: Option<Vec<Peers>>,
    pub(crate) chat_shape: ChatShape,
    pub(crate) voice_list: VoiceList,
    pub(crate) max_media_bytes: usize,
    pub(crate) max_recording_bytes: usize,
    pub(crate) max_recording_seconds: f32,
    pub(crate) max_connections: usize,
    pub(crate) max_text_characters: usize,
    buffer_bytes: Option<usize>,
    /// How long the server waits for a client to send or to read.
    pub(crate) client_timeout: Duration,
    /// How long a request may make no progress.
    pub(crate) reply_timeout: Duration,
    /// How long a shutdown still accepts requests after the readiness probe begins to fail.
    pub(crate) drain_delay: Duration,
    /// How long a shutdown waits for running requests.
    pub(crate) drain_time: Duration,
}

impl Settings {
    /// Reads the settings of `deploy`. `more_keys` is a comma-separated list of further API keys.
    pub fn of(deploy: &Deploy, more_keys: &str) -> Self {
        let server = &deploy.server;
        let seconds =
            |given: Option<u16>, default: u16| Duration::from_secs(given.unwrap_or(default).into());
        let more_keys = more_keys
            .split(',')
            .map(str::trim)
            .filter(|key| !key.is_empty());
        Self {
            keys: ApiKeys::new(server.api_keys.iter().map(String::as_str).chain(more_keys)),
            public_routes: server.public_routes.clone(),
            cors_origins: server
                .cors_origins
                .iter()
                .map(|origin| origin.trim_end_matches('/').into())
                .collect(),
            hosts: AllowedHosts::new(server),
            wyoming_peers: server.wyoming_peers.clone(),
            chat_shape: server.chat_shape,
            voice_list: server.voice_list,
            max_media_bytes: deploy.max_media_bytes(),
            max_recording_bytes: server
                .max_recording_size
                .map_or(DEFAULT_MAX_RECORDING_BYTES, |bytes| bytes.0),
            max_recording_seconds: deploy.max_recording_seconds(),
            max_connections: server
                .max_connections
                .map_or(DEFAULT_MAX_CONNECTIONS, usize::from),
            max_text_characters: server
                .max_text_characters
                .map_or(DEFAULT_MAX_TEXT_CHARACTERS, usize::from),
            buffer_bytes: server.buffer_memory.map(|bytes| bytes.0),
            client_timeout: seconds(
                server.client_timeout_seconds.map(NonZeroU16::get),
                DEFAULT_CLIENT_TIMEOUT_SECONDS,
            ),
            reply_timeout: seconds(
                server.reply_timeout_seconds.map(NonZeroU16::get),
                DEFAULT_REPLY_TIMEOUT_SECONDS,
            ),
            drain_delay: Duration::from_secs(server.drain_delay_seconds.into()),
            drain_time: seconds(server.drain_seconds, DEFAULT_DRAIN_SECONDS),
        }
    }

    /// Whether clients must give an API key.
    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Whether every client may use Wyoming.
    pub fn is_wyoming_open(&self) -> bool {
        self.wyoming_peers.is_none() && !self.has_keys()
    }

    /// The value of `buffer_memory`, whose default depends on whether recordings are uploaded.
    pub(crate) fn buffer_bytes(&self, has_recogniser: bool) -> usize {
        match self.buffer_bytes {
            Some(bytes) => bytes,
            None if has_recogniser => DEFAULT_BUFFER_BYTES_WITH_RECOGNISER,
            None => DEFAULT_BUFFER_BYTES,
        }
    }

    pub(crate) fn accepts_wyoming_peer(&self, address: IpAddr) -> bool {
        match &self.wyoming_peers {
            Some(listed) => listed.iter().any(|peers| peers.contains(address)),
            None => self.is_wyoming_open() || address.is_loopback(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_a_key_wyoming_accepts_only_loopback_or_the_listed_peers() {
        let accepted = |server: &str, keys: &str| {
            let deploy =
                Deploy::parse("test.toml".as_ref(), format!("[server]\n{server}")).unwrap();
            let settings = Settings::of(&deploy, keys);
            ["127.0.0.1", "::1", "192.0.2.7", "198.51.100.7"]
                .map(|peer| settings.accepts_wyoming_peer(peer.parse().unwrap()))
        };
        assert_eq!(accepted("", ""), [true; 4]);
        assert_eq!(accepted("", "secret"), [true, true, false, false]);
        assert_eq!(
            accepted("api_keys = ['secret']", ""),
            [true, true, false, false]
        );
        assert_eq!(
            accepted("wyoming_peers = ['192.0.2.0/24', '::1']", ""),
            [false, true, true, false]
        );
    }
}
