//! `http:` and `https:` URLs.

use std::io::ErrorKind;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Error};

use super::address::is_public;
use super::{Policy, excerpt, read_limited, too_large};

const MAX_REDIRECTS: u32 = 5;

pub fn download(url: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    // A proxy would resolve names itself, out of the guard's sight.
    let config = Agent::config_builder()
        .proxy(None)
        .tls_config(
            TlsConfig::builder()
                .root_certs(RootCerts::PlatformVerifier)
                .build(),
        )
        .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
        .max_redirects(MAX_REDIRECTS)
        .timeout_global(Some(policy.timeout));
    let guard = Guard {
        allowed_hosts: policy.allowed_hosts.clone(),
    };
    let agent = Agent::with_parts(config.build(), DefaultConnector::new(), guard);
    let response = agent
        .get(url)
        .call()
        .map_err(|error| explain(error, policy))?;
    if !response.status().is_success() {
        return Err(explain(
            Error::StatusCode(response.status().as_u16()),
            policy,
        ));
    }
    let body = response.into_body();
    if body
        .content_length()
        .is_some_and(|length| length > policy.max_bytes as u64)
    {
        return Err(too_large(policy.max_bytes));
    }
    read_limited(body.into_reader(), policy.max_bytes, |error| {
        explain(error.into(), policy)
    })
}

fn explain(error: Error, policy: &Policy) -> String {
    let cause = match error {
        Error::Other(refusal) if refusal.is::<Refusal>() => return refusal.to_string(),
        Error::Http(_) | Error::BadUri(_) => {
            "the URL, or one that it redirects to, is not valid".into()
        }
        Error::StatusCode(status) => format!("the host answered with status {status}"),
        Error::Timeout(_) => format!(
            "it took longer than the limit of {} s",
            policy.timeout.as_secs_f32()
        ),
        Error::TooManyRedirects => format!("it redirects more than {MAX_REDIRECTS} times"),
        Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
            "the host closed the connection early".into()
        }
        other => excerpt(&other.to_string()),
    };
    format!("cannot be downloaded: {cause}")
}

/// Ureq asks it at every hop and connects to just what it returns, so a name cannot change between check and use.
#[derive(Debug)]
struct Guard {
    allowed_hosts: Vec<String>,
}

impl Resolver for Guard {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        let host = uri.host().unwrap_or_default();
        if addresses
            .iter()
            .all(|to| is_public(to.ip()) || is_listed(&self.allowed_hosts, host, to.port()))
        {
            Ok(addresses)
        } else {
            Err(Error::Other(Box::new(Refusal {
                host: excerpt(host),
            })))
        }
    }
}

pub fn is_listed(allowed_hosts: &[String], host: &str, port: u16) -> bool {
    let spellings = [
        host,
        host.trim_matches(['[', ']']),
        &format!("{host}:{port}"),
    ];
    allowed_hosts.iter().any(|allowed| {
        spellings
            .iter()
            .any(|spelling| allowed.eq_ignore_ascii_case(spelling))
    })
}

#[derive(Debug)]
struct Refusal {
    host: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "leads to `{}`, which is not a public address and not in the server's `allowed_media_hosts`",
            self.host
        )
    }
}

impl std::error::Error for Refusal {}
