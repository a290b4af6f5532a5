//! Changes the speed and keeps the pitch, by WSOLA (waveform similarity overlap-add).
//!
//! The output is made one hop at a time. Each hop fades from the input that follows the previous
//! hop to the most similar piece of input near the position that the speed calls for.

use std::f32::consts::PI;

const HOP_SECONDS: f64 = 0.015;
/// How far the search goes each way. The whole search spans one period of a 62 Hz voice.
const SEARCH_SECONDS: f64 = 0.008;
const MIN_SPEED: f32 = 0.25;
const MAX_SPEED: f32 = 4.0;

/// Speeds up or slows down audio that arrives in chunks.
///
/// Gives `round(n / speed)` samples in all, the same ones however the input is cut into chunks.
pub struct Stretcher {
    speed: f64,
    search_radius: u64,
    /// Rises from 0 to 1 over one hop.
    fade: Vec<f32>,
    input: SlidingBuffer,
    /// The position in the input that follows the last sample of output.
    continuation: u64,
    output_length: u64,
}

impl Stretcher {
    /// Starts a stream at `rate` Hz. The speed is clamped to between 0.25 and 4, and NaN means 1.
    pub fn new(rate: u32, speed: f32) -> Self {
        let samples_in = |seconds: f64| (f64::from(rate) * seconds).round().max(1.0) as u64;
        let hop = samples_in(HOP_SECONDS);
        let fade = (0..hop)
            .map(|index| 0.5 - 0.5 * (PI * (index as f32 + 0.5) / hop as f32).cos())
            .collect();
        let speed = if speed.is_nan() {
            1.0
        } else {
            speed.clamp(MIN_SPEED, MAX_SPEED)
        };
        Self {
            speed: speed.into(),
            search_radius: samples_in(SEARCH_SECONDS),
            fade,
            input: SlidingBuffer::default(),
            continuation: 0,
            output_length: 0,
        }
    }

    /// Takes the next chunk, and gives the output that is ready, which may be none.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        if self.speed == 1.0 {
            return samples.to_vec();
        }
        self.input.extend(samples);
        let mut output = Vec::new();
        while self.has_input_for_hop() {
            self.add_hop(self.nominal_position() + self.search_radius, &mut output);
        }
        // `finish` may search this far back.
        let look_back = 2 * (self.search_radius + self.hop());
        let position = self.nominal_position().min(self.input.end());
        let earliest = position.saturating_sub(look_back).min(self.continuation);
        self.input.discard_before(earliest);
        output
    }

    /// Ends the stream, and gives the output that was held back.
    pub fn finish(mut self) -> Vec<f32> {
        let input_end = self.input.end();
        let target_length = self.target_length();
        let missing = (target_length - self.output_length) as usize;
        self.input.add_silence(2 * self.hop() as usize);
        let mut output = Vec::new();
        while self.output_length < target_length {
            // A piece must not run off the end of the input while it is audible.
            let audible = (target_length - self.output_length).min(2 * self.hop());
            let search_end = self.nominal_position() + self.search_radius;
            self.add_hop(
                search_end.min(input_end.saturating_sub(audible)),
                &mut output,
            );
        }
        output.truncate(missing);
        output
    }

    fn hop(&self) -> u64 {
        self.fade.len() as u64
    }

    /// Where in the input the speed says that the next hop starts.
    fn nominal_position(&self) -> u64 {
        (self.output_length as f64 * self.speed).round() as u64
    }

    /// The length of the output, if the input were to end now.
    fn target_length(&self) -> u64 {
        (self.input.end() as f64 / self.speed).round() as u64
    }

    fn has_input_for_hop(&self) -> bool {
        let input_needed = self.nominal_position() + self.search_radius + 2 * self.hop();
        input_needed <= self.input.end() && self.output_length + self.hop() <= self.target_length()
    }

    /// One hop of the input.
    fn piece(&self, start: u64) -> &[f32] {
        self.input.slice(start, self.fade.len())
    }

    fn add_hop(&mut self, latest_start: u64, output: &mut Vec<f32>) {
        let start = self.most_similar_start(latest_start);
        let old_and_new = self.piece(self.continuation).iter().zip(self.piece(start));
        let crossfade = old_and_new
            .zip(&self.fade)
            .map(|((old, new), fade)| old + (new - old) * fade);
        output.extend(crossfade);
        self.continuation = start + self.hop();
        self.output_length += self.hop();
    }

    /// The start of the piece that is most like the continuation. The first hop keeps to the
    /// nominal position, and so does a tie, as in silence.
    fn most_similar_start(&self, latest_start: u64) -> u64 {
        let mut best_start = self.nominal_position().min(latest_start);
        if self.output_length == 0 {
            return best_start;
        }
        let continuation = self.piece(self.continuation);
        let mut best_similarity = similarity(continuation, self.piece(best_start));
        for start in latest_start.saturating_sub(2 * self.search_radius)..=latest_start {
            let similarity = similarity(continuation, self.piece(start));
            if similarity > best_similarity {
                best_start = start;
                best_similarity = similarity;
            }
        }
        best_start
    }
}

/// The cross-correlation, normalised by the candidate's level.
fn similarity(target: &[f32], candidate: &[f32]) -> f32 {
    dot(target, candidate) / (dot(candidate, candidate) + 1e-12).sqrt()
}

/// Sums in eight lanes, so that the loop compiles to vector code.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_chunks, a_rest) = a.as_chunks::<8>();
    let (b_chunks, b_rest) = b.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    lanes.iter().sum::<f32>() + rest
}

/// The recent part of a signal, addressed by position in the whole signal.
#[derive(Default)]
struct SlidingBuffer {
    start: u64,
    samples: Vec<f32>,
}

impl SlidingBuffer {
    fn extend(&mut self, samples: &[f32]) {
        self.samples.extend_from_slice(samples);
    }

    fn add_silence(&mut self, length: usize) {
        self.samples.resize(self.samples.len() + length, 0.0);
    }

    fn end(&self) -> u64 {
        self.start + self.samples.len() as u64
    }

    fn slice(&self, position: u64, length: usize) -> &[f32] {
        &self.samples[(position - self.start) as usize..][..length]
    }

    fn discard_before(&mut self, position: u64) {
        let position = position.clamp(self.start, self.end());
        self.samples.drain(..(position - self.start) as usize);
        self.start = position;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_signals::{power, tone, voice};

    const SPEEDS: [f32; 7] = [0.25, 0.5, 0.75, 0.99, 1.1, 1.5, 4.0];

    fn stretch(samples: &[f32], rate: u32, speed: f32, chunk_length: usize) -> Vec<f32> {
        let mut stretcher = Stretcher::new(rate, speed);
        let mut output = Vec::new();
        for chunk in samples.chunks(chunk_length) {
            output.extend(stretcher.push(chunk));
        }
        output.extend(stretcher.finish());
        output
    }

    #[test]
    fn the_length_is_exact_and_chunks_do_not_matter() {
        for speed in SPEEDS {
            for length in [0, 1, 2, 100, 119, 120, 303, 304, 305, 479, 480, 1000, 4001] {
                let input = voice(8000, length);
                let output = stretch(&input, 8000, speed, usize::MAX);
                let expected_length = (length as f64 / f64::from(speed)).round() as usize;
                assert_eq!(output.len(), expected_length);
                for chunk_length in [1, 333] {
                    let chunked = stretch(&input, 8000, speed, chunk_length);
                    assert_eq!(chunked, output, "{length} samples at {speed}");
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
                    let gain = power(part) / power(&input);
                    assert!((gain - 1.0).abs() < 0.02, "{hertz} Hz at {speed}");
                }
            }
        }
    }

    #[test]
    fn a_sound_lands_where_the_speed_puts_it() {
        let input = [vec![0.0; 8000], tone(200.0, 8000, 4000)].concat();
        for speed in SPEEDS {
            let output = stretch(&input, 8000, speed, 500);
            let onset = output.iter().position(|sample| sample.abs() > 0.1).unwrap();
            let onset_in_input = onset as f32 * speed;
            assert!(
                (onset_in_input - 8000.0).abs() < 400.0,
                "at {speed}: {onset}"
            );
        }
    }

    #[test]
    fn output_starts_within_sixty_milliseconds_of_input() {
        for speed in SPEEDS {
            let output = Stretcher::new(24_000, speed).push(&voice(24_000, 1440));
            assert!(!output.is_empty(), "at {speed}");
        }
    }

    #[test]
    fn speed_one_changes_nothing() {
        let input = voice(24_000, 100);
        let mut stretcher = Stretcher::new(24_000, 1.0);
        assert_eq!(stretcher.push(&input), input);
        assert!(stretcher.finish().is_empty());
    }
}
