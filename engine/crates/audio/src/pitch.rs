//! The pitch of a speaking voice.

/// In Hz.
const LOWEST: u32 = 60;
const HIGHEST: u32 = 400;
/// Frames are 40 ms long, which is over two periods of the lowest pitch.
const FRAMES_A_SECOND: u32 = 25;
/// A frame is voiced if it correlates this well with itself one period later.
const VOICED: f32 = 0.7;
const FEWEST_VOICED_FRAMES: usize = 5;

/// The median over the voiced frames, in Hz. `None` if there are too few of those, as in noise or silence.
pub fn median_pitch(samples: &[f32], rate: u32) -> Option<f32> {
    let frame = (rate / FRAMES_A_SECOND).max(1) as usize;
    let longest_period = (rate / LOWEST) as usize;
    let windows = samples.windows(frame + longest_period + 1).step_by(frame);
    let mut periods = Vec::from_iter(windows.filter_map(|window| period(window, frame, rate)));
    periods.sort_unstable();
    (periods.len() >= FEWEST_VOICED_FRAMES).then(|| rate as f32 / periods[periods.len() / 2] as f32)
}

/// The period of the frame at the start of `window`, in samples.
fn period(window: &[f32], frame: usize, rate: u32) -> Option<usize> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let start = &window[..frame];
    let energy = dot(start, start);
    let correlation = |lag: usize| {
        let later = &window[lag..lag + frame];
        dot(start, later) / (energy * dot(later, later)).sqrt().max(1e-6)
    };
    let shortest = (rate / HIGHEST) as usize;
    let scores = Vec::from_iter((shortest..=(rate / LOWEST) as usize).map(correlation));
    let best = scores.iter().copied().fold(0.0, f32::max);
    // Each multiple of the period scores about as well, so the first good peak is the true one.
    let is_good_peak = |around: &[f32]| {
        around[1] >= VOICED.max(0.9 * best) && around[1] >= around[0].max(around[2])
    };
    scores
        .windows(3)
        .position(is_good_peak)
        .map(|at| shortest + at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_with_harmonics_has_its_fundamental_and_silence_has_none() {
        for pitch in [85.0, 120.0, 210.0, 300.0] {
            let sample = |at: usize| {
                let phase = std::f32::consts::TAU * pitch * at as f32 / 24_000.0;
                0.2 * phase.sin() + 0.3 * (2.0 * phase).sin() + 0.1 * (3.0 * phase).sin()
            };
            let found = median_pitch(&Vec::from_iter((0..24_000).map(sample)), 24_000).unwrap();
            assert!((found / pitch - 1.0).abs() < 0.02, "{found} for {pitch}");
        }
        assert_eq!(median_pitch(&[0.0; 24_000], 24_000), None);
    }
}
