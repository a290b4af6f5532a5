//! Brings speech to a target loudness, as ITU-R BS.1770 measures it.
//!
//! [`Loudness::gain_for`] finds the gain of a voice. That gain may push peaks past the limit, so an
//! [`Encoder`](crate::Encoder) then lowers them with a limiter.

use ebur128::{EbuR128, Mode};

use crate::encode::Format;
use crate::limiter::{Limiter, amplitude};
use crate::resample::StreamResampler;

/// BS.1770 measures blocks of this length, so a shorter clip has no loudness.
const BLOCK_SECONDS: f32 = 0.4;
/// Audio that needs more gain than this is noise, and not speech.
const MAX_GAIN_DB: f32 = 40.0;
/// The most gain that is added to make up for what the limiter takes off. More would only distort.
const MAX_MAKE_UP_DB: f32 = 9.0;
const MAX_MAKE_UP_ROUNDS: usize = 6;
/// The search for a gain ends when the loudness is this near to its target.
const TOLERANCE_LU: f32 = 0.2;

/// How loud audio is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loudness {
    /// The integrated loudness, in LUFS.
    pub lufs: f32,
    /// The highest true peak, in dBTP.
    pub true_peak: f32,
    /// The format in which the audio is to be this loud. A lossy one is limited harder.
    pub format: Format,
    /// The sample rate that the encoder is asked for. A low one takes the treble's loudness away.
    pub asked_rate: Option<u32>,
}

impl Loudness {
    /// The factor that gives `samples` this loudness once they are encoded. `None` for silence.
    pub fn gain_for(self, samples: &[f32], rate: u32) -> Option<f32> {
        match self.format.output_rate(rate, self.asked_rate) {
            Ok(lower) if lower < rate => self.search_gain(&resampled(samples, rate, lower)?, lower),
            _ => self.search_gain(samples, rate),
        }
    }

    fn search_gain(self, samples: &[f32], rate: u32) -> Option<f32> {
        let plain_gain_db = (self.lufs - integrated_loudness(samples, rate)?).min(MAX_GAIN_DB);
        let highest_gain_db = (plain_gain_db + MAX_MAKE_UP_DB).min(MAX_GAIN_DB);
        let mut gain_db = plain_gain_db;
        for _ in 0..MAX_MAKE_UP_ROUNDS {
            let shortfall = self.lufs - self.after_limiting(samples, rate, gain_db)?;
            gain_db = (gain_db + shortfall).min(highest_gain_db);
            if shortfall.abs() < TOLERANCE_LU || gain_db == highest_gain_db {
                break;
            }
        }
        Some(amplitude(gain_db))
    }

    /// The loudness of `samples` after a gain and the limiter.
    fn after_limiting(self, samples: &[f32], rate: u32, gain_db: f32) -> Option<f32> {
        let gain = amplitude(gain_db);
        let mut limiter = Limiter::new(rate, self.true_peak - self.format.peak_headroom_db());
        let mut meter = Meter::new(rate)?;
        for second in samples.chunks(rate as usize) {
            let amplified: Vec<f32> = second.iter().map(|sample| sample * gain).collect();
            meter.add(&limiter.push(&amplified));
        }
        meter.add(&limiter.finish());
        meter.finish()
    }
}

/// The integrated loudness of mono samples, in LUFS. `None` for silence.
pub fn integrated_loudness(samples: &[f32], rate: u32) -> Option<f32> {
    let mut meter = Meter::new(rate)?;
    meter.add(samples);
    meter.finish()
}

/// Measures integrated loudness. A clip that is shorter than one block is measured as if it were
/// repeated.
struct Meter {
    state: EbuR128,
    first_block: Vec<f32>,
    block_length: usize,
}

impl Meter {
    /// `None` for a rate that is too low or too high to be audio.
    fn new(rate: u32) -> Option<Self> {
        // The meter rounds its own block length, so this one is a little longer.
        let block_length = (1.1 * BLOCK_SECONDS * rate as f32) as usize;
        Some(Self {
            state: EbuR128::new(1, rate, Mode::I).ok()?,
            first_block: Vec::new(),
            block_length,
        })
    }

    fn add(&mut self, samples: &[f32]) {
        let room = self.block_length - self.first_block.len();
        self.first_block.extend(samples.iter().take(room));
        self.state
            .add_frames_f32(samples)
            .expect("any number of samples makes whole mono frames");
    }

    fn finish(mut self) -> Option<f32> {
        let missing = self.block_length - self.first_block.len();
        let repeats = self.first_block.iter().copied().cycle();
        self.add(&Vec::from_iter(repeats.take(missing)));
        let lufs = self.state.loudness_global().ok()? as f32;
        lufs.is_finite().then_some(lufs)
    }
}

fn resampled(samples: &[f32], from: u32, to: u32) -> Option<Vec<f32>> {
    let mut resampler = StreamResampler::new(from, to).ok()?;
    let mut output = resampler.push(samples).ok()?;
    output.extend(resampler.finish().ok()?);
    Some(output)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_signals::{tone, voice};

    const RATE: u32 = 22_050;
    const BOOK: Loudness = Loudness {
        lufs: -19.0,
        true_peak: -1.0,
        format: Format::Wav,
        asked_rate: None,
    };

    #[test]
    fn treble_that_the_output_cannot_carry_does_not_count() {
        let bass = tone(500.0, RATE, 20_000);
        let treble = tone(8000.0, RATE, 20_000);
        let both: Vec<f32> = bass.iter().zip(treble).map(|(a, b)| a + b).collect();
        let telephone = Loudness {
            format: Format::Mulaw,
            ..BOOK
        };
        let ratio = telephone.gain_for(&both, RATE).unwrap() / BOOK.gain_for(&bass, RATE).unwrap();
        assert!((ratio - 1.0).abs() < 0.05, "{ratio}");
    }

    #[test]
    fn a_tone_has_the_loudness_that_the_standard_gives_it() {
        // A full-scale sine of 997 Hz is -3.01 LUFS, and this one is 6.02 dB lower.
        for length in [48_000, 4800] {
            let lufs = integrated_loudness(&tone(997.0, 48_000, length), 48_000).unwrap();
            assert!((lufs + 9.03).abs() < 0.05, "{lufs}");
        }
    }

    #[test]
    fn silence_has_no_gain() {
        assert_eq!(BOOK.gain_for(&[0.0; 30_000], RATE), None);
        assert_eq!(BOOK.gain_for(&[], RATE), None);
    }

    #[test]
    fn the_gain_makes_up_for_what_the_limiter_takes_off() {
        let samples = voice(RATE, 3 * RATE as usize);
        let target = Loudness {
            lufs: -16.0,
            true_peak: -3.0,
            ..BOOK
        };
        let reached = |gain_db| target.after_limiting(&samples, RATE, gain_db).unwrap();
        let plain_gain_db = target.lufs - integrated_loudness(&samples, RATE).unwrap();
        assert!(reached(plain_gain_db) < target.lufs - 1.0);
        let gain_db = 20.0 * target.gain_for(&samples, RATE).unwrap().log10();
        assert!((reached(gain_db) - target.lufs).abs() < 0.5);
    }
}
