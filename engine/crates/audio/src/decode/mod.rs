//! Decodes untrusted audio files to mono samples.
//!
//! An error from this module continues a sentence that starts with the name of a field.

mod bytes;
mod codec;
mod compressed;
mod error;
mod mono;
mod mp4;
mod ogg;
mod opus;
#[cfg(test)]
mod tests;
mod trim;
mod wav;
mod webm;

use std::panic::UnwindSafe;

use error::undecodable;
pub use mono::Decoded;

pub use crate::resample::resample;

/// Decodes a WAV, FLAC, MP3, M4A, AAC, Ogg or WebM file, which is told by its content.
///
/// Decoding stops with an error as soon as the audio is longer than `max_seconds`.
pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    if bytes.is_empty() {
        return Err("is empty".into());
    }
    let decoded = catch_panic(|| decode_by_content(bytes, max_seconds))?;
    if decoded.samples.is_empty() {
        return Err("is empty: it holds no samples".into());
    }
    if !decoded.samples.iter().all(|sample| sample.is_finite()) {
        return Err("holds samples that are not finite numbers".into());
    }
    Ok(decoded)
}

fn decode_by_content(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    if bytes.starts_with(b"RIFF") {
        wav::decode(bytes, max_seconds)
    } else {
        compressed::decode(bytes, max_seconds)
    }
}

/// Third-party decoders can panic on damaged input, and such a panic must fail only one request.
fn catch_panic(
    decode: impl FnOnce() -> Result<Decoded, String> + UnwindSafe,
) -> Result<Decoded, String> {
    match std::panic::catch_unwind(decode) {
        Ok(result) => result,
        Err(_) => Err(undecodable("the file is damaged")),
    }
}
