//! Decodes `data:` URLs and bare base64.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use percent_encoding::percent_decode_str;

use super::limits::within_limit;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    NO_PAD.with_decode_allow_trailing_bits(true),
);
/// A longer text is taken for data, whatever it starts with.
const MAX_LIKELY_PATH_BYTES: usize = 256;
const LOOKS_LIKE_PATH: &str =
    "looks like a file path; use a `file:` URL, such as file:///voices/anna.wav";

/// `url` is what follows `data:`.
pub fn decode_data_url(url: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    let (media_type, payload) =
        split_data_url(url).ok_or("is a data: URL without a comma before its data")?;
    let payload = percent_decode_str(payload);
    let bytes = if declares_base64(media_type) {
        decode_base64(payload, max_bytes).ok_or("is a data: URL whose base64 is not valid")?
    } else {
        payload.take(max_bytes.saturating_add(1)).collect()
    };
    within_limit(bytes, max_bytes)
}

/// Gives the media type and the payload.
fn split_data_url(url: &str) -> Option<(&str, &str)> {
    let at_first_comma = url.split_once(',')?;
    // A browser's `codecs=a,b` parameter has a comma of its own, but base64 never has one.
    let at_last_comma = url.rsplit_once(',')?;
    if !declares_base64(at_first_comma.0) && declares_base64(at_last_comma.0) {
        Some(at_last_comma)
    } else {
        Some(at_first_comma)
    }
}

fn declares_base64(media_type: &str) -> bool {
    media_type
        .rsplit_once(';')
        .is_some_and(|(_, last)| last.trim().eq_ignore_ascii_case("base64"))
}

pub fn decode_bare_base64(text: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    let is_short = text.len() <= MAX_LIKELY_PATH_BYTES;
    // `/tmp/voice` is valid base64, and the base64 of an MP3 or AAC frame starts with `//` or `/+`.
    let starts_like_frame = text.starts_with("//") || text.starts_with("/+");
    if is_short && text.starts_with('/') && !starts_like_frame {
        return Err(LOOKS_LIKE_PATH.into());
    }
    match decode_base64(text.bytes(), max_bytes) {
        Some(bytes) => within_limit(bytes, max_bytes),
        None if is_short && text.contains(['.', '\\', '~']) => Err(LOOKS_LIKE_PATH.into()),
        None => Err("is neither valid base64 nor a data:, http:, https: or file: URL".into()),
    }
}

/// Takes either alphabet, with or without padding and whitespace. Decoding stops a few bytes after
/// `max_bytes`.
fn decode_base64(text: impl Iterator<Item = u8>, max_bytes: usize) -> Option<Vec<u8>> {
    let max_symbols = (max_bytes / 3 + 2).saturating_mul(4);
    let mut symbols: Vec<u8> = text
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(to_standard_alphabet)
        .take(max_symbols)
        .collect();
    while symbols.ends_with(b"=") {
        symbols.pop();
    }
    BASE64.decode(symbols).ok()
}

fn to_standard_alphabet(symbol: u8) -> u8 {
    match symbol {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    }
}
