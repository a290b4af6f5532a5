//! Bounds how much untrusted data is read, and how much is quoted in an error.

use std::io::Read;

const MAX_EXCERPT_CHARS: usize = 60;

/// The start of `text`, short enough to quote.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub fn too_large(max_bytes: usize) -> String {
    format!("is larger than the limit of {max_bytes} bytes")
}

pub fn within_limit(bytes: Vec<u8>, max_bytes: usize) -> Result<Vec<u8>, String> {
    if bytes.len() > max_bytes {
        return Err(too_large(max_bytes));
    }
    Ok(bytes)
}

/// Reads `source` to its end, but never more than one byte beyond the limit. `explain` puts an
/// error from `source` into words.
pub fn read_limited(
    source: impl Read,
    max_bytes: usize,
    explain: impl FnOnce(std::io::Error) -> String,
) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut limited = source.take((max_bytes as u64).saturating_add(1));
    limited.read_to_end(&mut bytes).map_err(explain)?;
    within_limit(bytes, max_bytes)
}
