//! The hub's `resolve` route. The `hf-hub` crate is not used because it starts an interrupted download from zero.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode, utf8_percent_encode};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use crate::hub::retry::{Backoff, Failure};
use crate::hub::{Settings, is_name};

const MAX_REDIRECTS: usize = 8;
/// How long a request is tried again when nothing else can serve. A download starts this again at each new byte.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A mirror may send a client on to these, which get the token as the mirror does.
const HUB_ORIGINS: [&str; 2] = ["https://huggingface.co", "https://hf.co"];
/// What must be escaped in one part of a URL's path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Remote {
    agent: Agent,
    id: String,
    settings: Settings,
}

pub struct Entry {
    pub commit: String,
    /// For a large file, its SHA-256.
    pub etag: String,
    size: Option<u64>,
    /// The address that gave these facts.
    url: String,
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, the host and the port.
fn origin(url: &str) -> String {
    Vec::from_iter(url.splitn(4, '/').take(3))
        .join("/")
        .to_lowercase()
}

/// Where a redirect from `url` leads.
fn redirect_target(url: &str, response: &Response<Body>) -> Option<String> {
    let location = response
        .headers()
        .get("location")
        .filter(|_| response.status().is_redirection())?;
    let location = percent_encode(location.as_bytes(), CONTROLS).to_string();
    Some(match location.strip_prefix("//") {
        Some(rest) => format!("{}://{rest}", url.split_once(':')?.0),
        None if location.starts_with('/') => origin(url) + &location,
        None => location,
    })
}

impl Remote {
    pub fn new(id: &str, settings: &Settings) -> Result<Self> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(settings.proxy()?)
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(settings.look_up_timeout))
            .timeout_connect(Some(settings.look_up_timeout))
            .timeout_per_read(Some(
                settings.download_timeout.max(settings.look_up_timeout),
            ));
        Ok(Self {
            agent: config.build().new_agent(),
            id: id.into(),
            settings: settings.clone(),
        })
    }

    fn is_hub(&self, url: &str) -> bool {
        origin(url) == origin(&self.settings.endpoint) || HUB_ORIGINS.contains(&&*origin(url))
    }

    fn send(
        &self,
        url: &str,
        mut request: RequestBuilder<WithoutBody>,
    ) -> Result<Response<Body>, Failure> {
        if let Some(token) = self.settings.token.as_ref().filter(|_| self.is_hub(url)) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request.call().map_err(|error| {
            // A machine with no network should learn that at once.
            let may_pass = match &error {
                ureq::Error::Io(error) => [
                    ErrorKind::ConnectionReset,
                    ErrorKind::UnexpectedEof,
                    ErrorKind::TimedOut,
                ]
                .contains(&error.kind()),
                other => matches!(other, ureq::Error::Timeout(_)),
            };
            Failure {
                error: anyhow!("cannot reach {}: {error}", self.settings.endpoint),
                may_pass,
                asked_wait: None,
            }
        })
    }

    fn refusal(&self, response: &Response<Body>) -> Failure {
        let detail = header(response, "x-error-message")
            .map_or(String::new(), |message| format!(" ({message})"));
        Failure {
            error: anyhow!(
                "{} answered {}{detail}",
                self.settings.endpoint,
                response.status()
            ),
            may_pass: [408, 429, 500, 502, 503, 504].contains(&response.status().as_u16()),
            asked_wait: header(response, "retry-after")
                .and_then(|seconds| seconds.parse().ok())
                .map(Duration::from_secs),
        }
    }

    /// `None` if the model exists but the file does not.
    pub fn look_up(&self, revision: &str, name: &str, patience: Duration) -> Result<Option<Entry>> {
        let parts = [revision]
            .into_iter()
            .chain(name.split('/'))
            .map(|part| utf8_percent_encode(part, RESERVED).to_string());
        let url = format!(
            "{}/{}/resolve/{}",
            self.settings.endpoint,
            self.id,
            Vec::from_iter(parts).join("/")
        );
        let mut backoff = Backoff::new(patience);
        loop {
            match self.look_up_once(url.clone()) {
                Ok(entry) => return Ok(entry),
                Err(failure) => backoff.wait(failure)?,
            }
        }
    }

    fn look_up_once(&self, mut url: String) -> Result<Option<Entry>, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let request = self
                .agent
                .head(&url)
                .config()
                .max_redirects(0)
                .timeout_global(Some(self.settings.look_up_timeout));
            let response = self.send(&url, request.build())?;
            let status = response.status();
            // A redirect to storage carries the file's facts itself. Any other leads to them.
            let has_facts = |target: &str| {
                header(&response, "x-linked-etag").is_some()
                    || !self.is_hub(target) && header(&response, "etag").is_some()
            };
            if let Some(target) =
                redirect_target(&url, &response).filter(|target| !has_facts(target))
            {
                url = target;
                continue;
            }
            let only_the_file =
                header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound");
            if status == 404 && only_the_file {
                return Ok(None);
            }
            if !status.is_success() && !status.is_redirection() {
                return Err(self.refusal(&response));
            }
            // These two become file names.
            let name_in = |value: Option<&str>, what: &str| {
                let value =
                    value.map(|value| value.trim_start_matches("W/").trim_matches('"').to_owned());
                value
                    .filter(|value| is_name(value))
                    .with_context(|| format!("{} sent no usable {what}", self.settings.endpoint))
            };
            let own_length = header(&response, "content-length").filter(|_| status.is_success());
            return Ok(Some(Entry {
                commit: name_in(header(&response, "x-repo-commit"), "commit")?,
                etag: name_in(
                    header(&response, "x-linked-etag").or(header(&response, "etag")),
                    "ETag",
                )?,
                size: header(&response, "x-linked-size")
                    .or(own_length)
                    .and_then(|size| size.parse().ok()),
                url,
            }));
        }
        Err(anyhow!("{} redirects without end", self.settings.endpoint).into())
    }

    /// `blob` appears only when it is whole and checked. What has come so far survives a failure.
    pub fn download(&self, name: &str, entry: &Entry, blob: &Path) -> Result<()> {
        let partial = blob.with_added_extension("incomplete");
        crate::hub::create_parent(&partial)?;
        let mut file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(&partial)?;
        tracing::info!("downloading {name} of {}", self.id);
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
        )?;
        let bar = ProgressBar::new(entry.size.unwrap_or(0))
            .with_style(style)
            .with_message(name.to_owned());

        let mut backoff = Backoff::new(PATIENCE);
        let mut furthest = file.metadata()?.len();
        while let Err(failure) = self.fetch_rest(entry, &mut file, &bar) {
            let reached = file.metadata()?.len();
            if reached > furthest {
                furthest = reached;
                backoff = Backoff::new(PATIENCE);
            }
            if let Err(error) = backoff.wait(failure) {
                bail!("{error:#}; the next start resumes from byte {reached}");
            }
        }
        bar.finish_and_clear();

        if !matches_checksum(&mut file, &entry.etag)? {
            fs::remove_file(&partial)?;
            bail!("it does not match its checksum, and was deleted; try again");
        }
        file.sync_all()?;
        Ok(fs::rename(partial, blob)?)
    }

    fn fetch_rest(&self, entry: &Entry, file: &mut File, bar: &ProgressBar) -> Result<(), Failure> {
        const CANNOT_WRITE: &str = "cannot write to the cache";
        let mut have = file.metadata().context(CANNOT_WRITE)?.len();
        if entry.size == Some(have) {
            return Ok(());
        }
        let resumes = have > 0 && entry.size.is_some_and(|size| have < size);
        let mut request = self.agent.get(&entry.url);
        if resumes {
            request = request.header("Range", format!("bytes={have}-"));
        }
        // The look-up has just worked, so a network that is gone now may well come back.
        let response = self
            .send(&entry.url, request)
            .map_err(|failure| Failure::passing(failure.error))?;
        match response.status().as_u16() {
            206 if resumes => {}
            200 => {
                file.set_len(0).context(CANNOT_WRITE)?;
                have = 0;
            }
            _ => return Err(self.refusal(&response)),
        }
        bar.set_position(have);
        bar.reset_eta();
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        while let count @ 1.. = body
            .read(&mut buffer)
            .context("the connection broke")
            .map_err(Failure::passing)?
        {
            file.write_all(&buffer[..count]).context(CANNOT_WRITE)?;
            have += count as u64;
            bar.set_position(have);
        }
        if entry.size.is_some_and(|size| size != have) {
            return Err(Failure::passing(anyhow!(
                "the connection ended after {have} bytes"
            )));
        }
        Ok(())
    }
}

/// Small files have a git hash instead, and are checked only by their length.
fn matches_checksum(file: &mut File, etag: &str) -> Result<bool> {
    if etag.len() != 64 || !etag.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(true);
    }
    file.rewind()?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hash
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<String>()
        .eq_ignore_ascii_case(etag))
}
