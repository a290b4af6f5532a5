//! Audio files from strangers, as mono samples.

mod compressed;
mod mono;
mod mp4;
mod ogg;
mod opus;
mod resample;
#[cfg(test)]
mod tests;
mod wave;
mod webm;

pub use resample::resample;

#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    /// The mean of the channels. Never empty, and all finite.
    pub samples: Vec<f32>,
    pub rate: u32,
    pub media_type: &'static str,
}

/// Goes by content. An error continues a sentence that starts with the name of a field.
pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    if bytes.is_empty() {
        return Err("is empty".into());
    }
    let read = if bytes.starts_with(b"RIFF") {
        wave::decode
    } else {
        compressed::decode
    };
    let decoded = std::panic::catch_unwind(|| read(bytes, max_seconds))
        .unwrap_or_else(|_| Err(undecodable("the file is damaged")))?;
    if decoded.samples.is_empty() {
        return Err("is empty: it holds no samples".into());
    }
    if !decoded.samples.iter().all(|sample| sample.is_finite()) {
        return Err("holds samples that are not finite numbers".into());
    }
    Ok(decoded)
}

fn undecodable(cause: impl std::fmt::Display) -> String {
    format!("cannot be decoded as audio: {cause}")
}

fn cut_short(detail: impl std::fmt::Display) -> String {
    format!("is cut short: {detail}")
}

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
