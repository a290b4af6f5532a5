//! The hub's `resolve` route. The `hf-hub` crate is not used because it starts an interrupted download from zero.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use crate::{Settings, is_name};

const MAX_REDIRECTS: usize = 5;
/// An attempt that brings new bytes does not count.
const FRUITLESS_ATTEMPTS: u32 = 3;

pub struct Remote {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
}

pub struct Entry {
    pub commit: String,
    /// For a large file, its SHA-256.
    pub etag: String,
    size: Option<u64>,
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Remote {
    pub fn new(id: &str, settings: &Settings) -> Self {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(Duration::from_secs(10)))
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_per_read(Some(Duration::from_secs(120)));
        Self {
            agent: config.build().new_agent(),
            endpoint: settings.endpoint.clone(),
            id: id.into(),
            token: settings.token.clone(),
        }
    }

    fn url(&self, revision: &str, name: &str) -> String {
        format!("{}/{}/resolve/{}/{name}", self.endpoint, self.id, revision.replace('/', "%2F"))
    }

    fn send(&self, mut request: RequestBuilder<WithoutBody>) -> Result<Response<Body>> {
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request.call().map_err(|error| anyhow!("cannot reach {}: {error}", self.endpoint))
    }

    fn refusal(&self, response: &Response<Body>) -> anyhow::Error {
        let detail = header(response, "x-error-message").map_or(String::new(), |message| format!(" ({message})"));
        anyhow!("{} answered {}{detail}", self.endpoint, response.status())
    }

    /// `None` if the model exists but the file does not.
    pub fn look_up(&self, revision: &str, name: &str) -> Result<Option<Entry>> {
        let mut url = self.url(revision, name);
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(self.agent.head(&url).config().max_redirects(0).build())?;
            let status = response.status();
            // A redirect within the hub leads to the facts. One to a storage host carries them itself.
            if let Some(path) =
                header(&response, "location").filter(|to| status.is_redirection() && to.starts_with('/'))
            {
                let origin: Vec<_> = url.splitn(4, '/').take(3).collect();
                url = origin.join("/") + path;
                continue;
            }
            let only_the_file = header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound");
            if status == 404 && only_the_file {
                return Ok(None);
            }
            if !status.is_success() && !status.is_redirection() {
                return Err(self.refusal(&response));
            }
            // These two become file names.
            let name_in = |value: Option<&str>, what: &str| {
                let value = value.map(|value| value.trim_start_matches("W/").trim_matches('"').to_owned());
                value.filter(|value| is_name(value)).with_context(|| format!("{} sent no usable {what}", self.endpoint))
            };
            let own_length = header(&response, "content-length").filter(|_| status.is_success());
            return Ok(Some(Entry {
                commit: name_in(header(&response, "x-repo-commit"), "commit")?,
                etag: name_in(header(&response, "x-linked-etag").or(header(&response, "etag")), "ETag")?,
                size: header(&response, "x-linked-size").or(own_length).and_then(|size| size.parse().ok()),
            }));
        }
        bail!("{} redirects without end", self.endpoint)
    }

    /// `blob` appears only when it is whole and checked. What has come so far survives a failure.
    pub fn download(&self, commit: &str, name: &str, entry: &Entry, blob: &Path) -> Result<()> {
        let partial = blob.with_added_extension("incomplete");
        crate::create_parent(&partial)?;
        let mut file = File::options().create(true).read(true).append(true).open(&partial)?;
        tracing::info!("downloading {name} of {}", self.id);
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let bar = ProgressBar::new(entry.size.unwrap_or(0)).with_style(style).with_message(name.to_owned());

        let (mut failures, mut furthest) = (0, file.metadata()?.len());
        while let Err(error) = self.fetch_rest(&self.url(commit, name), entry, &mut file, &bar) {
            let reached = file.metadata()?.len();
            (failures, furthest) = if reached > furthest { (0, reached) } else { (failures + 1, furthest) };
            if failures >= FRUITLESS_ATTEMPTS {
                bail!("{error:#}; the next start resumes from byte {reached}");
            }
            std::thread::sleep(Duration::from_millis(250) * failures);
        }
        bar.finish_and_clear();

        if !matches_checksum(&mut file, &entry.etag)? {
            fs::remove_file(&partial)?;
            bail!("it does not match its checksum, and was deleted; try again");
        }
        file.sync_all()?;
        Ok(fs::rename(partial, blob)?)
    }

    fn fetch_rest(&self, url: &str, entry: &Entry, file: &mut File, bar: &ProgressBar) -> Result<()> {
        let mut have = file.metadata()?.len();
        if entry.size == Some(have) {
            return Ok(());
        }
        let resumes = have > 0 && entry.size.is_some_and(|size| have < size);
        let request = self.agent.get(url);
        let response = self.send(if resumes { request.header("Range", format!("bytes={have}-")) } else { request })?;
        match response.status().as_u16() {
            206 if resumes => {}
            200 => {
                file.set_len(0)?;
                have = 0;
            }
            _ => return Err(self.refusal(&response)),
        }
        bar.set_position(have);
        bar.reset_eta();
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        while let count @ 1.. = body.read(&mut buffer).context("the connection broke")? {
            file.write_all(&buffer[..count]).context("cannot write to the cache")?;
            have += count as u64;
            bar.set_position(have);
        }
        ensure!(entry.size.is_none_or(|size| size == have), "the connection ended after {have} bytes");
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
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>().eq_ignore_ascii_case(etag))
}
