//! `data:` URLs and bare base64.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use percent_encoding::percent_decode_str;

use super::too_large;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    NO_PAD.with_decode_allow_trailing_bits(true),
);
/// Text this long is data, whatever it starts with.
const LONGEST_LIKELY_PATH: usize = 256;

/// `url` is what follows `data:`.
pub fn data_url(url: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    let (media_type, payload) = url
        .split_once(',')
        .ok_or("is a data: URL without a comma before its data")?;
    let payload = percent_decode_str(payload);
    // A browser's `codecs=a,b` parameter has a comma of its own, but base64 never has.
    match url
        .rsplit_once(',')
        .filter(|(head, _)| says_base64(head) && !says_base64(media_type))
    {
        Some((_, payload)) => base64(percent_decode_str(payload), max_bytes),
        None if says_base64(media_type) => base64(payload, max_bytes),
        None => Some(
            payload
                .take(max_bytes.saturating_add(1))
                .collect::<Vec<_>>(),
        ),
    }
    .ok_or_else(|| "is a data: URL whose base64 is not valid".into())
    .and_then(|bytes| within(bytes, max_bytes))
}

pub fn bare_base64(text: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    let is_short = text.len() <= LONGEST_LIKELY_PATH;
    // `/tmp/voice` is valid base64, and base64 of an MP3 or AAC frame starts with `//` or `/+`.
    let is_absolute_path =
        is_short && text.starts_with('/') && !text.starts_with("//") && !text.starts_with("/+");
    match base64(text.bytes(), max_bytes) {
        Some(bytes) if !is_absolute_path => within(bytes, max_bytes),
        _ if is_absolute_path || (is_short && text.contains(['.', '\\', '~'])) => {
            Err("looks like a file path; use a `file:` URL, such as file:///voices/anna.wav".into())
        }
        _ => Err("is neither valid base64 nor a data:, http:, https: or file: URL".into()),
    }
}

fn says_base64(media_type: &str) -> bool {
    media_type
        .rsplit_once(';')
        .is_some_and(|(_, last)| last.trim().eq_ignore_ascii_case("base64"))
}

fn within(bytes: Vec<u8>, max_bytes: usize) -> Result<Vec<u8>, String> {
    if bytes.len() > max_bytes {
        Err(too_large(max_bytes))
    } else {
        Ok(bytes)
    }
}

/// Stops a few bytes after `max_bytes`.
fn base64(text: impl Iterator<Item = u8>, max_bytes: usize) -> Option<Vec<u8>> {
    let standard = |symbol| match symbol {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let max_symbols = (max_bytes / 3 + 2).saturating_mul(4);
    let mut symbols: Vec<u8> = text
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(standard)
        .take(max_symbols)
        .collect();
    while symbols.pop_if(|last| *last == b'=').is_some() {}
    BASE64.decode(symbols).ok()
}
