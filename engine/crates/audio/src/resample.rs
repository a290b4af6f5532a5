//! Changes the sample rate of a stream with a windowed sinc, whose latency is small for any pair of rates.

use std::cell::OnceCell;
use std::f64::consts::PI;

use crate::signal::{Recent, dot};

/// How far the filter reaches each way, counted at the lower rate. This is the latency.
const REACH: u64 = 48;
/// With that reach, these stop about 90 dB from half the lower rate upwards, and are flat to 0.44 of it.
const CUTOFF: f64 = 0.47;
const KAISER_BETA: f64 = 9.0;
/// Rates that need more phases than this interpolate between them.
const MOST_PHASES: u64 = 512;

/// Gives `ceil(n * to / from)` samples in all, with no delay.
pub struct Resampler {
    from: u64,
    to: u64,
    /// In input samples.
    reach: usize,
    /// The filter for each fraction of an input sample from 0 to 1 inclusive, made when first needed.
    phases: Vec<OnceCell<Vec<f32>>>,
    /// After `reach - 1` zeros, so that the taps around sample `i` start at position `i`.
    input: Recent,
    made: u64,
}

impl Resampler {
    pub fn new(from: u32, to: u32) -> Self {
        let divisor = greatest_common_divisor(from, to);
        let (from, to) = (u64::from(from / divisor), u64::from(to / divisor));
        let reach = (REACH * from).div_ceil(from.min(to)) as usize;
        let mut input = Recent::default();
        input.add_silence(reach - 1);
        Self {
            from,
            to,
            reach,
            phases: vec![OnceCell::new(); to.min(MOST_PHASES) as usize + 1],
            input,
            made: 0,
        }
    }

    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.input.extend(samples);
        let centres = (self.input.end() + 1).saturating_sub(2 * self.reach as u64);
        let ready = (centres * self.to).div_ceil(self.from);
        let output = (self.made..ready).map(|index| self.sample(index)).collect();
        self.made = ready;
        self.input.forget_before(ready * self.from / self.to);
        output
    }

    pub fn finish(mut self) -> Vec<f32> {
        self.input.add_silence(self.reach);
        self.push(&[])
    }

    fn sample(&self, index: u64) -> f32 {
        let time = index * self.from;
        let taps = self.input.at(time / self.to, 2 * self.reach);
        let fraction = time % self.to * (self.phases.len() as u64 - 1);
        let (phase, beyond) = ((fraction / self.to) as usize, fraction % self.to);
        let filtered =
            |phase: usize| dot(taps, self.phases[phase].get_or_init(|| self.filter(phase)));
        let before = filtered(phase);
        if beyond == 0 {
            before
        } else {
            before + (filtered(phase + 1) - before) * (beyond as f32 / self.to as f32)
        }
    }

    fn filter(&self, phase: usize) -> Vec<f32> {
        let reach = self.reach as f64;
        let centre = reach - 1.0 + phase as f64 / (self.phases.len() - 1) as f64;
        let cutoff = CUTOFF * self.from.min(self.to) as f64 / self.from as f64;
        let weight = |tap: usize| {
            let distance = tap as f64 - centre;
            let angle = 2.0 * PI * cutoff * distance;
            let sinc = if angle == 0.0 {
                1.0
            } else {
                angle.sin() / angle
            };
            sinc * bessel_i0(KAISER_BETA * (1.0 - (distance / reach).powi(2)).max(0.0).sqrt())
        };
        let weights: Vec<f64> = (0..2 * self.reach).map(weight).collect();
        let sum: f64 = weights.iter().sum();
        weights.iter().map(|weight| (weight / sum) as f32).collect()
    }
}

fn bessel_i0(x: f64) -> f64 {
    (1..20)
        .rev()
        .fold(1.0, |sum, k| 1.0 + sum * (x / f64::from(2 * k)).powi(2))
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{power, snr, tone};

    const PAIRS: [(u32, u32); 6] = [
        (24_000, 8000),
        (22_050, 24_000),
        (8000, 48_000),
        (48_000, 44_100),
        (24_000, 44_101),
        (44_100, 8001),
    ];

    fn resample(samples: &[f32], from: u32, to: u32, chunk: usize) -> Vec<f32> {
        let mut resampler = Resampler::new(from, to);
        let output: Vec<f32> = samples
            .chunks(chunk)
            .flat_map(|chunk| resampler.push(chunk))
            .collect();
        [output, resampler.finish()].concat()
    }

    #[test]
    fn the_length_is_exact_and_chunks_do_not_matter() {
        for (from, to) in PAIRS {
            for length in [0, 1, 2, 100, 3001] {
                let input = tone(440.0, from, length);
                let output = resample(&input, from, to, usize::MAX);
                assert_eq!(output.len(), (length * to as usize).div_ceil(from as usize));
                for chunk in [1, 77] {
                    assert_eq!(resample(&input, from, to, chunk), output);
                }
            }
        }
    }

    #[test]
    fn a_tone_comes_out_undelayed() {
        for (from, to) in PAIRS {
            let output = resample(&tone(3400.0, from, 8000), from, to, 500);
            let middle = 400..output.len() - 400;
            let snr = snr(
                &tone(3400.0, to, output.len())[middle.clone()],
                &output[middle],
            );
            assert!(snr > 80.0, "{from} to {to}: {snr} dB");
        }
    }

    #[test]
    fn what_the_lower_rate_cannot_carry_is_removed() {
        for hertz in [4010.0, 4500.0, 7000.0, 11_000.0] {
            let input = tone(hertz, 24_000, 6000);
            let left = power(&resample(&input, 24_000, 8000, 500)[100..1900]) / power(&input);
            assert!(left < 1e-8, "{hertz} Hz: {left}");
        }
    }

    #[test]
    fn six_milliseconds_are_held_back_at_the_lowest_rate() {
        assert_eq!(
            Resampler::new(24_000, 8000).push(&[0.0; 2400]).len(),
            800 - 48
        );
    }
}
