//! Downloads one file into the cache: resumes it, retries it, and checks it.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::http::StatusCode;

use super::cache::create_parent;
use super::client::{Client, FileMetadata};
use super::retry::{Backoff, Failure, RETRY_PERIOD};

const DOWNLOAD_BUFFER_BYTES: usize = 1 << 18;
const HASH_BUFFER_BYTES: usize = 1 << 20;
const SHA256_HEX_DIGITS: usize = 64;
const PROGRESS_TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
const CANNOT_WRITE: &str = "cannot write to the cache";

/// Downloads the file `name` to `blob`, which appears only when it is whole and checked. The bytes
/// that have arrived survive a failure, and the next call resumes after them.
pub(super) fn download(
    client: &Client,
    name: &str,
    metadata: &FileMetadata,
    blob: &Path,
) -> Result<()> {
    let partial = blob.with_added_extension("incomplete");
    create_parent(&partial)?;
    let mut file = File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(&partial)?;
    tracing::info!("downloading {name} of {}", client.model_id);
    let progress = ProgressBar::new(metadata.size.unwrap_or(0))
        .with_style(ProgressStyle::with_template(PROGRESS_TEMPLATE)?)
        .with_message(name.to_owned());

    let mut backoff = Backoff::new(RETRY_PERIOD);
    let mut furthest = file.metadata()?.len();
    while let Err(failure) = fetch_remainder(client, metadata, &mut file, &progress) {
        let reached = file.metadata()?.len();
        // An attempt that made progress starts the retry period again.
        if reached > furthest {
            furthest = reached;
            backoff = Backoff::new(RETRY_PERIOD);
        }
        if let Err(error) = backoff.wait(failure) {
            bail!("{error:#}; the next start resumes from byte {reached}");
        }
    }
    progress.finish_and_clear();

    if is_sha256(&metadata.etag) && !sha256(&mut file)?.eq_ignore_ascii_case(&metadata.etag) {
        fs::remove_file(&partial)?;
        bail!("it does not match its checksum, and was deleted; try again");
    }
    file.sync_all()?;
    Ok(fs::rename(partial, blob)?)
}

/// Makes one attempt to append the bytes that `file` still lacks.
fn fetch_remainder(
    client: &Client,
    metadata: &FileMetadata,
    file: &mut File,
    progress: &ProgressBar,
) -> Result<(), Failure> {
    let mut received = file.metadata().context(CANNOT_WRITE)?.len();
    if metadata.size == Some(received) {
        return Ok(());
    }
    let can_resume = received > 0 && metadata.size.is_some_and(|size| received < size);
    // The look-up has just worked, so a network that is gone now may well come back.
    let response = client
        .get(&metadata.url, can_resume.then_some(received))
        .map_err(|failure| Failure::transient(failure.error))?;
    match response.status() {
        StatusCode::PARTIAL_CONTENT if can_resume => {}
        StatusCode::OK => {
            file.set_len(0).context(CANNOT_WRITE)?;
            received = 0;
        }
        _ => return Err(client.status_failure(&response)),
    }
    progress.set_position(received);
    progress.reset_eta();

    let mut body = response.into_body().into_reader();
    let mut buffer = vec![0; DOWNLOAD_BUFFER_BYTES];
    loop {
        let count = body
            .read(&mut buffer)
            .context("the connection broke")
            .map_err(Failure::transient)?;
        if count == 0 {
            break;
        }
        file.write_all(&buffer[..count]).context(CANNOT_WRITE)?;
        received += count as u64;
        progress.set_position(received);
    }
    if metadata.size.is_some_and(|size| size != received) {
        let error = anyhow!("the connection ended after {received} bytes");
        return Err(Failure::transient(error));
    }
    Ok(())
}

/// A small file's ETag is a git hash instead. Such a file is checked only by its length.
fn is_sha256(etag: &str) -> bool {
    etag.len() == SHA256_HEX_DIGITS && etag.chars().all(|c| c.is_ascii_hexdigit())
}

/// The SHA-256 of a whole file, in hexadecimal.
fn sha256(file: &mut File) -> Result<String> {
    file.rewind()?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; HASH_BUFFER_BYTES];
    loop {
        let count = file.read(&mut buffer)?;
        if count == 0 {
            break;
        }
        hasher.update(&buffer[..count]);
    }
    let hash = hasher.finalize();
    Ok(hash.iter().map(|byte| format!("{byte:02x}")).collect())
}
