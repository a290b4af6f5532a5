//! Estimates the pitch of a speaking voice, by autocorrelation.

const LOWEST_HERTZ: u32 = 60;
const HIGHEST_HERTZ: u32 = 400;
/// Frames are 40 ms long, which is over two periods of the lowest pitch.
const FRAMES_PER_SECOND: u32 = 25;
/// A frame is voiced if it correlates this well with itself one period later.
const VOICED_CORRELATION: f32 = 0.7;
/// A peak of the correlation may be the period if it reaches this fraction of the highest peak.
const PEAK_FRACTION: f32 = 0.9;
const MIN_VOICED_FRAMES: usize = 5;

/// The median pitch of the voiced frames, in Hz.
///
/// Gives `None` if too few frames are voiced, as in noise or silence.
pub fn median_pitch(samples: &[f32], rate: u32) -> Option<f32> {
    let frame_length = (rate / FRAMES_PER_SECOND).max(1) as usize;
    let longest_period = (rate / LOWEST_HERTZ) as usize;
    let mut periods: Vec<usize> = samples
        .windows(frame_length + longest_period + 1)
        .step_by(frame_length)
        .filter_map(|window| period(window, frame_length, rate))
        .collect();
    if periods.len() < MIN_VOICED_FRAMES {
        return None;
    }
    periods.sort_unstable();
    Some(rate as f32 / periods[periods.len() / 2] as f32)
}

/// The period in samples of the frame at the start of `window`, if that frame is voiced.
fn period(window: &[f32], frame_length: usize, rate: u32) -> Option<usize> {
    let shortest_period = (rate / HIGHEST_HERTZ) as usize;
    let longest_period = (rate / LOWEST_HERTZ) as usize;
    let frame = &window[..frame_length];
    let energy = dot(frame, frame);
    let mut correlations = Vec::with_capacity(longest_period - shortest_period + 1);
    for lag in shortest_period..=longest_period {
        let later = &window[lag..lag + frame_length];
        let norm = (energy * dot(later, later)).sqrt().max(1e-6);
        correlations.push(dot(frame, later) / norm);
    }

    // Each multiple of the period correlates about as well, so the first good peak is the true one.
    let highest = correlations.iter().copied().fold(0.0, f32::max);
    let threshold = VOICED_CORRELATION.max(PEAK_FRACTION * highest);
    let before_peak = correlations
        .windows(3)
        .position(|three| three[1] >= threshold && three[1] >= three[0].max(three[2]))?;
    Some(shortest_period + before_peak + 1)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_with_harmonics_has_the_pitch_of_its_fundamental() {
        for pitch in [85.0, 120.0, 210.0, 300.0] {
            let sample = |index: usize| {
                let phase = std::f32::consts::TAU * pitch * index as f32 / 24_000.0;
                0.2 * phase.sin() + 0.3 * (2.0 * phase).sin() + 0.1 * (3.0 * phase).sin()
            };
            let samples: Vec<f32> = (0..24_000).map(sample).collect();
            let found = median_pitch(&samples, 24_000).unwrap();
            assert!((found / pitch - 1.0).abs() < 0.02, "{found} for {pitch}");
        }
    }

    #[test]
    fn silence_has_no_pitch() {
        assert_eq!(median_pitch(&[0.0; 24_000], 24_000), None);
    }
}
