//! Sample rate conversion, with rubato.
//!
//! A clip or a recording goes through an FFT filter, which is long and sharp. A stream that is
//! being played cannot: an FFT block is a whole number of the two rates' common period, which is a
//! full second for coprime rates. So a stream goes through a short windowed sinc.
//!
//! Both give `ceil(n * to / from)` samples for `n`, and neither delays the signal.

mod clip;
mod rates;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use clip::BlockResampler;
pub use clip::resample;
pub(crate) use rates::check_clip_rate;
pub use stream::StreamResampler;
