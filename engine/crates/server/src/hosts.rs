//! The host names under which the server may be reached with no key.
//!
//! A web page can point its own public name at a private address, which is called DNS rebinding. The browser then lets
//! the page use the server, and only the `Host` header shows it. So a name must be one that no stranger can register.

use std::net::IpAddr;

use axum::http::uri::Authority;
use descant_config::Server;

/// The endings that local networks, containers and Kubernetes use, and that the public DNS does not have.
#[rustfmt::skip]
const PRIVATE_SUFFIXES: [&str; 12] = [
    ".localhost", ".local", ".localdomain", ".internal", ".lan", ".home", ".home.arpa", ".corp", ".consul", ".docker",
    ".svc", ".default",
];

pub struct Hosts {
    /// In lower case. Each is a name, `*.` and a domain, or `*`.
    listed: Vec<String>,
    /// The names that other settings show to be the deployment's own.
    implied: Vec<String>,
}

impl Hosts {
    pub fn of(server: &Server) -> Self {
        let origins = server
            .cors_origins
            .iter()
            .filter_map(|origin| Some(origin.split_once("://")?.1.trim_end_matches('/')));
        Self {
            listed: server
                .allowed_hosts
                .iter()
                .map(|host| host.to_lowercase())
                .collect(),
            implied: origins
                .chain([server.listen.0.as_str()])
                .filter_map(name_in)
                .collect(),
        }
    }

    /// `host` is the value of a `Host` header. Only a program can leave that out.
    pub fn accept(&self, host: &str) -> bool {
        let Some(name) = name_in(host) else {
            return host.is_empty();
        };
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let is_private =
            !name.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let matches = |listed: &String| {
            listed
                .strip_prefix('*')
                .map_or(*listed == name, |ending| name.ends_with(ending))
        };
        is_address || is_private || self.implied.contains(&name) || self.listed.iter().any(matches)
    }

    /// Whether `allowed_hosts` has exactly this name. A wildcard may also cover other people's sites.
    pub fn is_own_name(&self, host: &str) -> bool {
        name_in(host).is_some_and(|name| self.listed.contains(&name))
    }
}

/// Without its port, and in lower case.
fn name_in(host: &str) -> Option<String> {
    Some(
        host.parse::<Authority>()
            .ok()?
            .host()
            .trim_end_matches('.')
            .to_lowercase(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_private_names_and_listed_names_pass() {
        let allowed_hosts = vec!["TTS.example.com".into(), "*.speech.example".into()];
        let hosts = Hosts::of(&Server {
            allowed_hosts,
            ..Server::default()
        });
        #[rustfmt::skip]
        let own = [
            "", "127.0.0.1:8000", "[::1]:8000", "192.0.2.7", "localhost:8000", "descant", "my_service:8000", "pi.local.",
            "host.docker.internal", "descant.speech.svc.cluster.local", "tts.example.com:443", "a.speech.example",
        ];
        for host in own {
            assert!(hosts.accept(host), "{host}");
        }
        for host in [
            "evil.example:8000",
            "127.0.0.1.evil.example",
            "localhost.evil.example",
            "xspeech.example",
            "a b",
        ] {
            assert!(!hosts.accept(host), "{host}");
        }
    }
}
