//! Everything between a model's mono samples and the bytes that a client gets.

mod codec;
pub mod decode;
mod encoder;
mod format;
mod pitch;
pub mod playback;
mod resample;
mod signal;
mod stretch;
#[cfg(test)]
mod tests;

pub use codec::wav::{pcm16, wav_file};
pub use encoder::{Encoder, Ending};
pub use format::Format;
pub use pitch::median_pitch;
pub use stretch::Stretcher;
