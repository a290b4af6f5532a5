//! Where a recording is quiet, from the level of each 10 ms frame.

use std::ops::Range;

use crate::config::FRAME_SAMPLES;

/// Nothing below this level, in dBFS, can be speech: it is a few steps of 16-bit audio.
const INAUDIBLE_DB: f32 = -75.0;
/// A pause is this far below the loud frames around it.
const PAUSE_DEPTH_DB: f32 = 30.0;
/// In a noisy recording, a pause is no more than this above the quietest frames.
const NOISE_MARGIN_DB: f32 = 6.0;
/// A shorter gap may be the closure of a consonant.
const MIN_PAUSE_FRAMES: usize = 10;
/// The stretch whose level is compared when a recording is cut.
const CUT_FRAMES: usize = 24;

/// The level of each frame, in dBFS. A constant offset is not sound, so it does not count.
fn levels(samples: &[f32]) -> Vec<f32> {
    const FLOOR: f32 = 1e-10;
    let mut levels = Vec::new();
    for frame in samples.chunks(FRAME_SAMPLES) {
        let count = frame.len() as f32;
        let mean = frame.iter().sum::<f32>() / count;
        let energy: f32 = frame.iter().map(|sample| (sample - mean).powi(2)).sum();
        levels.push(10.0 * (energy / count + FLOOR).log10());
    }
    levels
}

/// Whether any frame is loud enough to be speech.
pub fn is_audible(samples: &[f32]) -> bool {
    samples
        .chunks(FRAME_SAMPLES)
        .any(|frame| levels(frame)[0] > INAUDIBLE_DB)
}

/// The ranges of samples in which the speaker pauses. Any quiet at either end counts.
pub fn pauses(samples: &[f32]) -> Vec<Range<usize>> {
    let levels = levels(samples);
    if levels.is_empty() {
        return Vec::new();
    }
    let mut sorted = levels.clone();
    sorted.sort_by(f32::total_cmp);
    let quiet = sorted[sorted.len() / 20];
    let loud = sorted[sorted.len() * 19 / 20];
    let threshold = (loud - PAUSE_DEPTH_DB).max(quiet + NOISE_MARGIN_DB);

    let mut pauses = Vec::new();
    let mut start = 0;
    for run in levels.chunk_by(|a, b| (*a < threshold) == (*b < threshold)) {
        let end = start + run.len();
        let is_at_edge = start == 0 || end == levels.len();
        if run[0] < threshold && (run.len() >= MIN_PAUSE_FRAMES || is_at_edge) {
            pauses.push(start * FRAME_SAMPLES..samples.len().min(end * FRAME_SAMPLES));
        }
        start = end;
    }
    pauses
}

/// The middle of the quietest stretch of the samples. Of equally quiet ones, the last wins.
pub fn quietest_point(samples: &[f32]) -> usize {
    let mut point = samples.len();
    let mut lowest = f32::INFINITY;
    for (first, stretch) in levels(samples).windows(CUT_FRAMES).enumerate() {
        let level: f32 = stretch.iter().sum();
        if level <= lowest {
            lowest = level;
            point = (first + CUT_FRAMES / 2) * FRAME_SAMPLES;
        }
    }
    point
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second of tone, with silence in some of its frames.
    fn tone_with_gaps(gaps: &[Range<usize>]) -> Vec<f32> {
        let mut samples: Vec<_> = (0..16_000)
            .map(|at| 0.3 * (at as f32 * 0.2).sin())
            .collect();
        for gap in gaps {
            samples[gap.start * FRAME_SAMPLES..gap.end * FRAME_SAMPLES].fill(0.0);
        }
        samples
    }

    #[test]
    fn a_short_gap_is_no_pause_unless_it_is_at_an_edge() {
        let samples = tone_with_gaps(&[0..3, 20..25, 50..80]);
        assert_eq!(pauses(&samples), [0..480, 8_000..12_800]);
    }

    #[test]
    fn a_cut_falls_in_the_longest_gap() {
        let samples = tone_with_gaps(&[10..34, 70..80]);
        assert_eq!(quietest_point(&samples), 22 * FRAME_SAMPLES);
    }

    #[test]
    fn a_constant_offset_is_not_audible() {
        assert!(!is_audible(&[0.2; 1_000]));
        assert!(is_audible(&tone_with_gaps(&[0..50, 51..100])));
    }
}
