//! Makes a clip that a model can clone out of a recording as people have it: too long, too quiet,
//! or with silence at its ends. A clip that is fit already stays as it is, sample for sample.
//!
//! An error from this module continues a sentence that starts with the name of a field.

mod phrases;
mod stretch;
#[cfg(test)]
mod tests;

use std::ops::Range;

use phrases::{FRAMES_PER_SECOND, Powers};

use crate::decode::{Decoded, Decoder, FileBytes};

/// The longest recording that a clip is taken from.
pub const MAX_RECORDING_SECONDS: f32 = 1800.0;
/// A clip whose RMS is below this, which is -40 dBFS, is raised.
const QUIET_RMS: f32 = 0.01;
/// The RMS that such a clip is raised to, which is -26 dBFS, if its peak allows.
const RAISED_RMS: f32 = 0.05;
const MAX_RAISED_PEAK: f32 = 0.9;
/// The samples that are decoded at a time.
const PIECE_SAMPLES: usize = 1 << 16;

/// The lengths of clip that a model takes.
#[derive(Clone, Copy, Debug)]
pub struct ClipLength {
    /// A clip is not trimmed to less than this.
    pub min_seconds: f32,
    /// A longer recording is cut.
    pub max_seconds: f32,
}

/// The part of a recording that a user asks for, in seconds. `None` is the recording's own end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WantedPart {
    /// Where the part starts.
    pub start: Option<f64>,
    /// Where it ends. An end after the recording's is the recording's.
    pub end: Option<f64>,
}

/// Which part of a recording has become the clip.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// The clip's place in the recording, in seconds.
    pub span: Range<f64>,
    /// The length of the whole recording.
    pub recording_seconds: f64,
    /// Why the clip is not all that was asked for.
    pub change: Option<Change>,
}

/// A way in which a clip differs from the part that was asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Only silence is left out, so the words are the same.
    Trimmed,
    /// Speech is left out.
    Cut,
}

/// Decodes the best clip of at most `length` in the `wanted` part of an audio file. Only the clip is
/// ever held in memory.
pub fn select_clip(
    file: &[u8],
    wanted: WantedPart,
    length: ClipLength,
) -> Result<(Decoded, Selection), String> {
    let mut decoder = Decoder::of_file(FileBytes::new(file), MAX_RECORDING_SECONDS)?;
    let rate = decoder.rate();
    let mut powers = Powers::new(rate);
    while !decoder.has_ended() {
        powers.push(&decoder.read(PIECE_SAMPLES)?);
    }
    let seconds_of = |samples: usize| samples as f64 / f64::from(rate);
    let sample_at = |seconds: f64| (seconds * f64::from(rate)).round() as usize;

    let total = powers.sample_count();
    let start = wanted.start.map_or(0, sample_at);
    let end = wanted.end.map_or(total, sample_at).min(total);
    if start >= end {
        return Err(format!(
            "lasts {:.1} s, and has nothing between the start and the end that were asked for",
            seconds_of(total)
        ));
    }
    let is_too_long = end - start > sample_at(length.max_seconds.into());
    let mut samples = start..end;
    let mut change = None;
    // A part that the user has chosen is changed only if the model would refuse it.
    if is_too_long || wanted == WantedPart::default() {
        let frame_at = |sample: usize| sample * FRAMES_PER_SECOND / rate as usize;
        let frames = frame_at(start)..frame_at(end);
        let powers = powers.finish();
        if let Some((kept, how)) = stretch::choose(&powers[frames.clone()], length, is_too_long) {
            let sample_of =
                |frame: usize| (frames.start + frame) * rate as usize / FRAMES_PER_SECOND;
            samples = sample_of(kept.start).max(start)..sample_of(kept.end);
            change = Some(how);
        }
    }

    let selection = Selection {
        span: seconds_of(samples.start)..seconds_of(samples.end),
        recording_seconds: seconds_of(total),
        change,
    };
    Ok((decode_part(file, samples)?, selection))
}

fn decode_part(file: &[u8], part: Range<usize>) -> Result<Decoded, String> {
    let mut decoder = Decoder::of_file(FileBytes::new(file), MAX_RECORDING_SECONDS)?;
    let mut samples = Vec::with_capacity(part.len());
    let mut position = 0;
    while position < part.end && !decoder.has_ended() {
        let piece = decoder.read(PIECE_SAMPLES)?;
        let in_piece = |sample: usize| sample.saturating_sub(position).min(piece.len());
        samples.extend(&piece[in_piece(part.start)..in_piece(part.end)]);
        position += piece.len();
    }
    Ok(Decoded {
        samples,
        rate: decoder.rate(),
        media_type: decoder.media_type(),
    })
}

/// Raises a clip that is too quiet to clone well. Returns the gain in dB, if there is one.
pub fn raise_if_quiet(samples: &mut [f32]) -> Option<f32> {
    let energy: f64 = samples
        .iter()
        .map(|&sample| f64::from(sample).powi(2))
        .sum();
    let rms = (energy / samples.len() as f64).sqrt() as f32;
    let peak = samples
        .iter()
        .fold(0.0, |peak, sample| sample.abs().max(peak));
    let gain = (RAISED_RMS / rms).min(MAX_RAISED_PEAK / peak);
    if rms >= QUIET_RMS || !gain.is_finite() || gain <= 1.0 {
        return None;
    }
    for sample in samples {
        *sample *= gain;
    }
    Some(20.0 * gain.log10())
}
