//! The bytes that a request refers to: inline, in a file, or on the web.

mod address;
mod file;
mod inline;
#[cfg(test)]
mod tests;
mod web;

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Policy {
    /// Files are read only under these.
    pub allowed_dirs: Vec<PathBuf>,
    /// Each a `host` or `host:port` that may be reached although its address is not public.
    pub allowed_hosts: Vec<String>,
    pub max_bytes: usize,
    /// For a whole download, with its redirects.
    pub timeout: Duration,
}

/// Blocks. An error continues a sentence that starts with the name of a field.
pub fn fetch(reference: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    let reference = reference.trim();
    let bytes = match reference
        .split_once(':')
        .filter(|(scheme, _)| is_scheme(scheme))
    {
        None => inline::bare_base64(reference, policy.max_bytes),
        Some((scheme, rest)) => match scheme.to_ascii_lowercase().as_str() {
            "data" => inline::data_url(rest, policy.max_bytes),
            "file" => file::read(rest, policy),
            scheme @ ("http" | "https") => web::download(&format!("{scheme}:{rest}"), policy),
            _ => Err(format!(
                "has the URL scheme `{}`; use data:, http:, https: or file:",
                excerpt(scheme)
            )),
        },
    }?;
    if bytes.is_empty() {
        Err("is empty".into())
    } else {
        Ok(bytes)
    }
}

/// One letter is a Windows drive.
fn is_scheme(text: &str) -> bool {
    text.len() > 1
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn excerpt(text: &str) -> String {
    text.char_indices()
        .nth(60)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn too_large(max_bytes: usize) -> String {
    format!("is larger than the limit of {max_bytes} bytes")
}

fn read_limited(
    source: impl Read,
    max_bytes: usize,
    explain: impl FnOnce(std::io::Error) -> String,
) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    source
        .take((max_bytes as u64).saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(explain)?;
    if bytes.len() > max_bytes {
        Err(too_large(max_bytes))
    } else {
        Ok(bytes)
    }
}
