//! Downloads `http:` and `https:` URLs, from public addresses and listed hosts only.

use std::io::ErrorKind;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Error};

use super::address::is_public;
use super::limits::{excerpt, read_limited, too_large};
use super::policy::Policy;

const MAX_REDIRECTS: u32 = 5;

pub fn download(url: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    let request = guarded_agent(policy).get(url);
    let response = request.call().map_err(|error| explain(error, policy))?;
    let status = response.status();
    if !status.is_success() {
        return Err(explain(Error::StatusCode(status.as_u16()), policy));
    }
    let body = response.into_body();
    if let Some(length) = body.content_length()
        && length > policy.max_bytes as u64
    {
        return Err(too_large(policy.max_bytes));
    }
    read_limited(body.into_reader(), policy.max_bytes, |error| {
        explain(error.into(), policy)
    })
}

fn guarded_agent(policy: &Policy) -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .build();
    let config = Agent::config_builder()
        // A proxy would resolve names itself, so the addresses could not be checked.
        .proxy(None)
        .tls_config(tls)
        .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
        .max_redirects(MAX_REDIRECTS)
        .timeout_global(Some(policy.timeout))
        .build();
    let resolver = GuardedResolver {
        allowed_hosts: policy.allowed_hosts.clone(),
    };
    Agent::with_parts(config, DefaultConnector::new(), resolver)
}

fn explain(error: Error, policy: &Policy) -> String {
    let cause = match error {
        Error::Other(refusal) if refusal.is::<HostNotAllowed>() => return refusal.to_string(),
        Error::Http(_) | Error::BadUri(_) => {
            "the URL, or one that it redirects to, is not valid".into()
        }
        Error::StatusCode(status) => format!("the host answered with status {status}"),
        Error::Timeout(_) => {
            let seconds = policy.timeout.as_secs_f32();
            format!("it took longer than the limit of {seconds} s")
        }
        Error::TooManyRedirects => format!("it redirects more than {MAX_REDIRECTS} times"),
        Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
            "the host closed the connection early".into()
        }
        other => excerpt(&other.to_string()),
    };
    format!("cannot be downloaded: {cause}")
}

/// Resolves a name, and refuses it unless every address is public or the host is listed.
///
/// Ureq asks the resolver at every redirect, and connects only to the addresses that the resolver
/// returns. So a name cannot change its address between the check and the connection.
#[derive(Debug)]
struct GuardedResolver {
    allowed_hosts: Vec<String>,
}

impl Resolver for GuardedResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        let host = uri.host().unwrap_or_default();
        for address in addresses.iter() {
            if !is_public(address.ip()) && !is_listed(&self.allowed_hosts, host, address.port()) {
                let refusal = HostNotAllowed {
                    host: excerpt(host),
                };
                return Err(Error::Other(Box::new(refusal)));
            }
        }
        Ok(addresses)
    }
}

/// Whether the list names the host, alone or with this port. An IPv6 address alone needs no
/// brackets.
pub fn is_listed(allowed_hosts: &[String], host: &str, port: u16) -> bool {
    let without_brackets = host.trim_matches(['[', ']']);
    let with_port = format!("{host}:{port}");
    allowed_hosts.iter().any(|allowed| {
        allowed.eq_ignore_ascii_case(host)
            || allowed.eq_ignore_ascii_case(without_brackets)
            || allowed.eq_ignore_ascii_case(&with_port)
    })
}

#[derive(Debug)]
struct HostNotAllowed {
    host: String,
}

impl std::fmt::Display for HostNotAllowed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "leads to `{}`, which is not a public address and not in the server's \
             `allowed_media_hosts`",
            self.host
        )
    }
}

impl std::error::Error for HostNotAllowed {}
