//! The host names under which the server may be reached with no key.
//!
//! A web page can point its own public name at a private address, which is called DNS rebinding.
//! The browser then lets the page use the server, and only the `Host` header shows it. So a name
//! must be one that no stranger can register.

use std::net::IpAddr;

use axum::http::uri::Authority;
use descant_config::Server;

/// The suffixes that local networks, containers and Kubernetes use, and the public DNS lacks.
const PRIVATE_SUFFIXES: [&str; 12] = [
    ".localhost",
    ".local",
    ".localdomain",
    ".internal",
    ".lan",
    ".home",
    ".home.arpa",
    ".corp",
    ".consul",
    ".docker",
    ".svc",
    ".default",
];

/// The public names that are allowed, beside all addresses and private names.
pub struct AllowedHosts {
    /// `allowed_hosts` in lower case. Each entry is a name, `*.` and a domain, or `*`.
    listed: Vec<String>,
    /// The names that other settings show to be the deployment's own.
    implied: Vec<String>,
}

impl AllowedHosts {
    /// Reads `allowed_hosts`, and the names in `cors_origins` and `listen`.
    pub fn new(server: &Server) -> Self {
        let listed = server
            .allowed_hosts
            .iter()
            .map(|host| host.to_lowercase())
            .collect();
        let origin_hosts = server
            .cors_origins
            .iter()
            .filter_map(|origin| origin.split_once("://"))
            .map(|(_scheme, host)| host.trim_end_matches('/'));
        let implied = origin_hosts
            .chain([server.listen.0.as_str()])
            .filter_map(host_name)
            .collect();
        Self { listed, implied }
    }

    /// Whether the value of a `Host` header is allowed. An empty one is, since only a program can
    /// leave the header out.
    pub fn allows(&self, host: &str) -> bool {
        let Some(name) = host_name(host) else {
            return host.is_empty();
        };
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let is_private =
            !name.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let matches = |listed: &String| match listed.strip_prefix('*') {
            Some(suffix) => name.ends_with(suffix),
            None => *listed == name,
        };
        is_address || is_private || self.implied.contains(&name) || self.listed.iter().any(matches)
    }

    /// Whether `allowed_hosts` has exactly this name. Wildcards do not count, since they may also
    /// cover other people's sites.
    pub fn is_own_name(&self, host: &str) -> bool {
        host_name(host).is_some_and(|name| self.listed.contains(&name))
    }
}

/// The name in `host`, in lower case and without its port.
fn host_name(host: &str) -> Option<String> {
    let authority: Authority = host.parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_private_names_and_listed_names_pass() {
        let allowed_hosts = vec!["TTS.example.com".into(), "*.speech.example".into()];
        let hosts = AllowedHosts::new(&Server {
            allowed_hosts,
            ..Server::default()
        });
        let own = [
            "",
            "127.0.0.1:8000",
            "[::1]:8000",
            "192.0.2.7",
            "localhost:8000",
            "descant",
            "my_service:8000",
            "pi.local.",
            "host.docker.internal",
            "descant.speech.svc.cluster.local",
            "tts.example.com:443",
            "a.speech.example",
        ];
        for host in own {
            assert!(hosts.allows(host), "{host}");
        }
        for host in [
            "evil.example:8000",
            "127.0.0.1.evil.example",
            "localhost.evil.example",
            "xspeech.example",
            "a b",
        ] {
            assert!(!hosts.allows(host), "{host}");
        }
    }
}
