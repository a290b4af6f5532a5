//! The trait that each format's codec implements, and what several codecs share.

pub type Error = Box<dyn std::error::Error>;

pub const BYTES_PER_KILOBIT: u32 = 125;

/// Whether the start of the output can be rewritten when the length is known.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Stream,
    File,
}

/// What remains to be written when an encoder finishes.
#[derive(Debug, Default)]
pub struct Ending {
    /// The last bytes of the output.
    pub tail: Vec<u8>,
    /// A header with the true lengths, which overwrites the first bytes of the output once the tail
    /// is written. Empty for a stream.
    pub head: Vec<u8>,
}

/// Encodes samples within [-1, 1], at a rate that the format can carry.
pub trait Codec: Send {
    /// Gives the bytes that are ready. The first call gives the header too.
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error>;

    /// Ends the output. At least one `push` comes first, so the header has been given.
    fn finish(&mut self) -> Result<Ending, Error> {
        Ok(Ending::default())
    }
}

/// Adds `samples` to `pending`, and takes out as many samples as fill whole frames.
pub fn take_whole_frames(pending: &mut Vec<f32>, samples: &[f32], frame_length: usize) -> Vec<f32> {
    pending.extend_from_slice(samples);
    let partial_frame = pending.split_off(pending.len() / frame_length * frame_length);
    std::mem::replace(pending, partial_frame)
}

/// A bit rate that is ample for one voice, in MP3 or AAC.
pub fn kilobits_per_second(rate: u32) -> u32 {
    match rate {
        ..16_000 => 32,
        16_000..22_050 => 48,
        22_050..32_000 => 64,
        32_000.. => 96,
    }
}
