//! Changes the speed and keeps the pitch, by WSOLA: each hop of output fades from where the last one left off to the
//! piece of input that is most like it, among those near where the speed says that we should be.

use std::f32::consts::PI;

use crate::signal::{Recent, dot};

const HOP_SECONDS: f64 = 0.015;
/// Each way, so that the search spans one period of a 62 Hz voice.
const SEARCH_SECONDS: f64 = 0.008;

/// Gives `round(n / speed)` samples in all, the same ones however the input is cut into chunks.
pub struct Stretcher {
    speed: f64,
    search: u64,
    /// Rises from 0 to 1 over one hop.
    fade: Vec<f32>,
    input: Recent,
    /// The position in the input that follows the last sample made.
    sequel: u64,
    made: u64,
}

impl Stretcher {
    /// The speed is held to between 0.25 and 4.
    pub fn new(rate: u32, speed: f32) -> Self {
        let samples = |seconds: f64| (f64::from(rate) * seconds).round().max(1.0) as u64;
        let hop = samples(HOP_SECONDS);
        Self {
            speed: if speed.is_nan() {
                1.0
            } else {
                speed.clamp(0.25, 4.0).into()
            },
            search: samples(SEARCH_SECONDS),
            fade: (0..hop)
                .map(|index| 0.5 - 0.5 * (PI * (index as f32 + 0.5) / hop as f32).cos())
                .collect(),
            input: Recent::default(),
            sequel: 0,
            made: 0,
        }
    }

    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        if self.speed == 1.0 {
            return samples.to_vec();
        }
        self.input.extend(samples);
        let (hop, end) = (self.hop(), self.input.end());
        let mut output = Vec::new();
        while self.due() + self.search + 2 * hop <= end && self.made + hop <= self.output_length() {
            self.add_hop(self.due() + self.search, &mut output);
        }
        // `finish` may search this far back.
        let earliest = self.due().min(end).saturating_sub(2 * (self.search + hop));
        self.input.forget_before(earliest.min(self.sequel));
        output
    }

    pub fn finish(mut self) -> Vec<f32> {
        let (hop, end, length) = (self.hop(), self.input.end(), self.output_length());
        let missing = (length - self.made) as usize;
        self.input.add_silence(2 * hop as usize);
        let mut output = Vec::new();
        while self.made < length {
            // A piece must not run off the end of the input while it is heard.
            let heard = (length - self.made).min(2 * hop);
            self.add_hop(
                (self.due() + self.search).min(end.saturating_sub(heard)),
                &mut output,
            );
        }
        output.truncate(missing);
        output
    }

    fn hop(&self) -> u64 {
        self.fade.len() as u64
    }

    /// Where in the input the next hop should start.
    fn due(&self) -> u64 {
        (self.made as f64 * self.speed).round() as u64
    }

    fn output_length(&self) -> u64 {
        (self.input.end() as f64 / self.speed).round() as u64
    }

    fn add_hop(&mut self, latest: u64, output: &mut Vec<f32>) {
        let piece = |start| self.input.at(start, self.fade.len());
        let old = piece(self.sequel);
        let likeness = |start| {
            let new = piece(start);
            dot(old, new) / (dot(new, new) + 1e-12).sqrt()
        };
        // A tie, as in silence, keeps to the due position.
        let mut start = self.due().min(latest);
        let mut best = likeness(start);
        for candidate in latest.saturating_sub(2 * self.search)..=latest {
            let likeness = likeness(candidate);
            if likeness > best && self.made > 0 {
                (start, best) = (candidate, likeness);
            }
        }
        output.extend(
            old.iter()
                .zip(piece(start))
                .zip(&self.fade)
                .map(|((old, new), fade)| old + (new - old) * fade),
        );
        self.sequel = start + self.hop();
        self.made += self.hop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{power, tone, voice};

    const SPEEDS: [f32; 7] = [0.25, 0.5, 0.75, 0.99, 1.1, 1.5, 4.0];

    fn stretch(samples: &[f32], rate: u32, speed: f32, chunk: usize) -> Vec<f32> {
        let mut stretcher = Stretcher::new(rate, speed);
        let output: Vec<f32> = samples
            .chunks(chunk)
            .flat_map(|chunk| stretcher.push(chunk))
            .collect();
        [output, stretcher.finish()].concat()
    }

    #[test]
    fn the_length_is_exact_and_chunks_do_not_matter() {
        for speed in SPEEDS {
            for length in [0, 1, 2, 100, 119, 120, 303, 304, 305, 479, 480, 1000, 4001] {
                let input = voice(8000, length);
                let output = stretch(&input, 8000, speed, usize::MAX);
                assert_eq!(
                    output.len(),
                    (length as f64 / f64::from(speed)).round() as usize
                );
                for chunk in [1, 333] {
                    assert_eq!(
                        stretch(&input, 8000, speed, chunk),
                        output,
                        "{length} samples at {speed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_tone_keeps_its_pitch_and_level_to_the_end() {
        for speed in SPEEDS {
            for hertz in [80.0, 220.0] {
                let input = tone(hertz, 16_000, (16_000.0 * speed) as usize);
                let output = stretch(&input, 16_000, speed, 1000);
                let cycles = output
                    .windows(2)
                    .filter(|pair| pair[0] <= 0.0 && pair[1] > 0.0)
                    .count();
                assert!(
                    cycles.abs_diff(hertz as usize) <= 1,
                    "{hertz} Hz at {speed}: {cycles}"
                );
                for part in output.rchunks_exact(800) {
                    assert!(
                        (power(part) / power(&input) - 1.0).abs() < 0.02,
                        "{hertz} Hz at {speed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_sound_lands_where_the_speed_puts_it() {
        let input = [vec![0.0; 8000], tone(200.0, 8000, 4000)].concat();
        for speed in SPEEDS {
            let onset = stretch(&input, 8000, speed, 500)
                .iter()
                .position(|sample| sample.abs() > 0.1)
                .unwrap();
            assert!(
                (onset as f32 * speed - 8000.0).abs() < 400.0,
                "at {speed}: {onset}"
            );
        }
    }

    #[test]
    fn output_starts_within_sixty_milliseconds_of_input() {
        for speed in SPEEDS {
            assert!(
                !Stretcher::new(24_000, speed)
                    .push(&voice(24_000, 1440))
                    .is_empty()
            );
        }
    }

    #[test]
    fn speed_one_changes_nothing() {
        let (mut stretcher, input) = (Stretcher::new(24_000, 1.0), voice(24_000, 100));
        assert_eq!(stretcher.push(&input), input);
        assert!(stretcher.finish().is_empty());
    }
}
