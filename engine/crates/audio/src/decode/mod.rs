//! Decodes untrusted audio files to mono samples: a clip whole, or a long recording in pieces.
//!
//! An error from this module continues a sentence that starts with the name of a field.

mod bytes;
mod codec;
mod compressed;
mod container;
mod decoder;
mod error;
mod mono;
mod mp4;
mod ogg;
mod opus;
mod pcm;
mod recording;
#[cfg(test)]
mod tests;
mod trim;
mod wav;
mod webm;

pub use bytes::FileBytes;
pub(crate) use decoder::Decoder;
pub use pcm::{PcmLayout, SampleType};
pub use recording::RecordingReader;

pub use crate::resample::resample;

/// The audio of a file, as one channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    /// The mean of the channels. Never empty, and all finite.
    pub samples: Vec<f32>,
    /// The file's sample rate, in Hz.
    pub rate: u32,
    /// The media type of the container that was found, such as `audio/ogg`.
    pub media_type: &'static str,
}

/// Decodes a WAV, FLAC, MP3, M4A, AAC, Ogg or WebM file, which is told by its content.
///
/// Decoding stops with an error as soon as the audio is longer than `max_seconds`.
pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    let mut decoder = Decoder::of_file(FileBytes::new(bytes), max_seconds)?;
    Ok(Decoded {
        samples: decoder.read(usize::MAX)?,
        rate: decoder.rate(),
        media_type: decoder.media_type(),
    })
}
