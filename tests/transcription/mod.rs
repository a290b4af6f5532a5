//! Speech to text, with the toy as the recogniser. It hears exactly what the toy speaks.

mod pipelines;
mod recogniser;

use crate::plugins::toy_audio;
use crate::support::wav;

/// The table of a toy recogniser, for a deploy file.
pub const EARS: &str = "[models.ears]\ncheckpoint = 'toy'\noptions.listens = true\n";
/// The rate at which the toy speaks and listens.
pub const TOY_RATE: u32 = 8000;

/// A WAV file in which the toy says `text`, at 2,000 characters a second.
pub fn toy_wav(text: &str) -> Vec<u8> {
    wav(TOY_RATE, &toy_audio(text))
}
