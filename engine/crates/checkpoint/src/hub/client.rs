//! An HTTP client for the hub's `resolve` route, which serves one file of one revision.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode, utf8_percent_encode};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::names::is_plain_name;
use super::retry::{Backoff, Failure};
use super::settings::Settings;

const MAX_REDIRECTS: usize = 8;
/// A mirror may redirect a client to these origins, which get the token as the mirror does.
const HUB_ORIGINS: [&str; 2] = ["https://huggingface.co", "https://hf.co"];
/// The characters to escape in one segment of a URL's path.
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const TRANSIENT_STATUSES: [StatusCode; 6] = [
    StatusCode::REQUEST_TIMEOUT,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

pub(super) struct Client {
    agent: Agent,
    /// `owner/model`.
    pub model_id: String,
    settings: Settings,
}

/// What the hub says about a file in answer to a `HEAD` request.
pub(super) struct FileMetadata {
    pub commit: String,
    /// The SHA-256 of a large file, or the git hash of a small one.
    pub etag: String,
    pub size: Option<u64>,
    /// The address that gave this metadata, and that the file is downloaded from.
    pub url: String,
}

impl Client {
    pub fn new(model_id: &str, settings: &Settings) -> Result<Self> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let read_timeout = settings.download_timeout.max(settings.look_up_timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(settings.proxy()?)
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(settings.look_up_timeout))
            .timeout_connect(Some(settings.look_up_timeout))
            .timeout_per_read(Some(read_timeout));
        Ok(Self {
            agent: config.build().new_agent(),
            model_id: model_id.into(),
            settings: settings.clone(),
        })
    }

    /// Asks for a file's metadata. `None` if the model exists but the file does not.
    pub fn look_up(
        &self,
        revision: &str,
        name: &str,
        retry_period: Duration,
    ) -> Result<Option<FileMetadata>> {
        let url = self.file_url(revision, name);
        let mut backoff = Backoff::new(retry_period);
        loop {
            match self.look_up_once(url.clone()) {
                Ok(metadata) => return Ok(metadata),
                Err(failure) => backoff.wait(failure)?,
            }
        }
    }

    /// Requests a file, whole or from the byte `start` on. The caller checks the status.
    pub fn get(&self, url: &str, start: Option<u64>) -> Result<Response<Body>, Failure> {
        let mut request = self.agent.get(url);
        if let Some(start) = start {
            request = request.header("Range", format!("bytes={start}-"));
        }
        self.send(url, request)
    }

    /// The failure that a response with an unwanted status stands for.
    pub fn status_failure(&self, response: &Response<Body>) -> Failure {
        let status = response.status();
        let mut message = format!("{} answered {status}", self.settings.endpoint);
        if let Some(detail) = header(response, "x-error-message") {
            message += &format!(" ({detail})");
        }
        let retry_seconds = header(response, "retry-after").and_then(|text| text.parse().ok());
        Failure {
            error: anyhow!(message),
            is_transient: TRANSIENT_STATUSES.contains(&status),
            retry_after: retry_seconds.map(Duration::from_secs),
        }
    }

    fn file_url(&self, revision: &str, name: &str) -> String {
        let mut url = format!("{}/{}/resolve", self.settings.endpoint, self.model_id);
        for segment in std::iter::once(revision).chain(name.split('/')) {
            url.push('/');
            url.extend(utf8_percent_encode(segment, ESCAPED_IN_PATH));
        }
        url
    }

    fn look_up_once(&self, mut url: String) -> Result<Option<FileMetadata>, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let request = self
                .agent
                .head(&url)
                .config()
                .max_redirects(0)
                .timeout_global(Some(self.settings.look_up_timeout))
                .build();
            let response = self.send(&url, request)?;
            if let Some(target) = redirect_target(&url, &response)
                && !self.redirect_has_metadata(&response, &target)
            {
                url = target;
                continue;
            }
            if is_missing_file(&response) {
                return Ok(None);
            }
            let status = response.status();
            if !status.is_success() && !status.is_redirection() {
                return Err(self.status_failure(&response));
            }
            return Ok(Some(self.read_metadata(&response, url)?));
        }
        Err(anyhow!("{} redirects without end", self.settings.endpoint).into())
    }

    /// A redirect to storage carries the file's metadata itself. Other redirects must be followed.
    fn redirect_has_metadata(&self, response: &Response<Body>, target: &str) -> bool {
        if header(response, "x-linked-etag").is_some() {
            return true;
        }
        !self.is_hub(target) && header(response, "etag").is_some()
    }

    fn read_metadata(&self, response: &Response<Body>, url: String) -> Result<FileMetadata> {
        let commit = header(response, "x-repo-commit");
        let etag = header(response, "x-linked-etag").or(header(response, "etag"));
        let mut size = header(response, "x-linked-size");
        // The length of a redirect is not the length of the file.
        if size.is_none() && response.status().is_success() {
            size = header(response, "content-length");
        }
        let unusable = |what: &str| format!("{} sent no usable {what}", self.settings.endpoint);
        Ok(FileMetadata {
            commit: as_file_name(commit).with_context(|| unusable("commit"))?,
            etag: as_file_name(etag).with_context(|| unusable("ETag"))?,
            size: size.and_then(|size| size.parse().ok()),
            url,
        })
    }

    fn is_hub(&self, url: &str) -> bool {
        let url_origin = origin(url);
        url_origin == origin(&self.settings.endpoint) || HUB_ORIGINS.contains(&url_origin.as_str())
    }

    /// Sends a request. Only the hub gets the token.
    fn send(
        &self,
        url: &str,
        mut request: RequestBuilder<WithoutBody>,
    ) -> Result<Response<Body>, Failure> {
        if let Some(token) = &self.settings.token
            && self.is_hub(url)
        {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request.call().map_err(|error| Failure {
            error: anyhow!("cannot reach {}: {error}", self.settings.endpoint),
            is_transient: is_transient(&error),
            retry_after: None,
        })
    }
}

/// Only timeouts and broken connections are retried: a machine with no network should fail at once.
fn is_transient(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Timeout(_) => true,
        ureq::Error::Io(error) => matches!(
            error.kind(),
            ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::TimedOut
        ),
        _ => false,
    }
}

/// Whether the response says that the file is missing, and not the model or the revision.
fn is_missing_file(response: &Response<Body>) -> bool {
    response.status() == StatusCode::NOT_FOUND
        && header(response, "x-error-code").is_none_or(|code| code == "EntryNotFound")
}

/// A commit or an ETag without its quotes, if it is safe as the name of a file in the cache.
fn as_file_name(header_value: Option<&str>) -> Option<String> {
    let name = header_value?.trim_start_matches("W/").trim_matches('"');
    is_plain_name(name).then(|| name.to_owned())
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, the host and the port of a URL, in lower case.
fn origin(url: &str) -> String {
    let parts: Vec<&str> = url.split('/').take(3).collect();
    parts.join("/").to_lowercase()
}

/// Where the response to a request for `url` redirects to. `None` if it is no redirect.
fn redirect_target(url: &str, response: &Response<Body>) -> Option<String> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get("location")?;
    let location = percent_encode(location.as_bytes(), CONTROLS).to_string();
    if location.starts_with("//") {
        let (scheme, _) = url.split_once(':')?;
        Some(format!("{scheme}:{location}"))
    } else if location.starts_with('/') {
        Some(origin(url) + &location)
    } else {
        Some(location)
    }
}
