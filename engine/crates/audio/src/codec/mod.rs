//! One encoder for each format. Each takes samples within [-1, 1], at a rate that its format can carry.

mod aac;
mod flac;
mod g711;
mod mp3;
mod opus;
pub mod wav;

use crate::{Ending, Format};

pub type Error = Box<dyn std::error::Error>;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Stream,
    File,
}

pub trait Codec: Send {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error>;

    /// Follows at least one `push`, so the header is out.
    fn finish(&mut self) -> Result<Ending, Error> {
        Ok(Ending {
            tail: Vec::new(),
            head: Vec::new(),
        })
    }
}

pub fn open(format: Format, rate: u32, delivery: Delivery) -> Result<Box<dyn Codec>, Error> {
    Ok(match format {
        Format::Wav => Box::new(wav::Wav::new(rate, delivery)),
        Format::Pcm => Box::new(wav::Pcm),
        Format::Mp3 => Box::new(mp3::Mp3::new(rate, delivery)?),
        Format::Opus => Box::new(opus::Opus::new(rate, delivery)?),
        Format::Aac => Box::new(aac::Aac::new(rate)),
        Format::Flac => Box::new(flac::Flac::new(rate, delivery)?),
        Format::Mulaw => Box::new(g711::G711::mu_law()),
        Format::Alaw => Box::new(g711::G711::a_law()),
    })
}

/// Adds the samples to those pending, and takes out as many as fill whole frames.
fn whole_frames(pending: &mut Vec<f32>, samples: &[f32], frame: usize) -> Vec<f32> {
    pending.extend_from_slice(samples);
    let rest = pending.split_off(pending.len() / frame * frame);
    std::mem::replace(pending, rest)
}

/// Ample for one voice, in MP3 or AAC.
fn kilobits_per_second(rate: u32) -> u32 {
    match rate {
        ..16_000 => 32,
        16_000..22_050 => 48,
        22_050..32_000 => 64,
        32_000.. => 96,
    }
}
