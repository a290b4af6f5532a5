//! Mono audio, from a client's file to a model and from a model to a client's bytes.
//!
//! - [`decode`] reads an uploaded file, and resamples it for a model.
//! - [`clip`] takes the part of a recording that a model clones.
//! - [`Stretcher`] changes the speed of a reply, and [`Encoder`] turns a reply into a [`Format`].
//! - [`Loudness`] finds the gain for a voice, and [`FileEncoder`] writes tags and chapter marks.
//! - [`TurnDetector`] finds where someone starts and stops speaking in live audio.
//! - [`median_pitch`] and [`playback`] measure a voice and a stream.

#![warn(missing_docs)]

pub mod clip;
pub mod decode;
mod encode;
mod limiter;
mod loudness;
mod pitch;
pub mod playback;
mod resample;
mod stretch;
mod tagged;
#[cfg(test)]
mod test_signals;
#[cfg(test)]
mod test_tools;
mod turns;

pub use encode::{
    Encoder, Ending, Format, a_law_level, mu_law_level, pcm16, round_to_16_bits, wav_file,
};
pub use loudness::{Loudness, integrated_loudness};
pub use pitch::median_pitch;
pub use resample::StreamResampler;
pub use stretch::Stretcher;
pub use tagged::{Cover, FileEncoder, FileFormat, Tags};
pub use turns::{TurnDetector, TurnEvent, TurnSettings};
