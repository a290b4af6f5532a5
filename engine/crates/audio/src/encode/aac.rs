//! AAC-LC in ADTS. Every frame has a long sine window, and the finest single scale factor that fits
//! its bits.
//!
//! `rusty_aac` gives the transform and the Huffman codes. Its own encoder takes only whole clips,
//! and leaves speech only 13 dB above its noise.

use std::f32::consts::PI;
use std::ops::Range;

use rusty_aac::encode::{BitWriter, FRAME_LEN, analyze_long, spectral_bits, spectral_emit};
use rusty_aac::{AdtsHeader, write_adts_header};

use super::codec::{
    BYTES_PER_KILOBIT, Codec, Ending, Error, kilobits_per_second, take_whole_frames,
};

const LOW_COMPLEXITY: u8 = 2;
const HEADER_BYTES: usize = 7;
const SINGLE_CHANNEL_ELEMENT: u32 = 0;
const END_ELEMENT: u32 = 7;
/// The gain whose quantiser step is 1. The step doubles with every four.
const UNIT_GAIN: u32 = 100;
/// The gains to choose from. A finer step would spend bits on what 16-bit samples do not hold.
const GAINS: Range<u32> = 108..255;
/// The standard's offset for rounding, which minimises the error after expansion.
const ROUNDING_OFFSET: f32 = 0.4054;
const MAX_LEVEL: f32 = 8191.0;
/// A section's length is a sum of 5-bit parts, of which all but the last have this value.
const SECTION_ESCAPE: usize = 31;
/// The codebook of a band that is all zeros, for which nothing more is written.
const ZERO_CODEBOOK: usize = 0;
const ESCAPE_CODEBOOK: usize = 11;

pub struct Aac {
    rate: u32,
    window: Vec<f32>,
    band_widths: Vec<usize>,
    previous_block: [f32; FRAME_LEN],
    pending: Vec<f32>,
}

/// The scale factor bands of a long window in ISO 14496-3, as runs of `(count, width)`.
#[rustfmt::skip]
fn band_runs(rate: u32) -> &'static [(usize, usize)] {
    match rate {
        ..11_025 => &[
            (13, 12), (7, 16), (4, 20), (3, 24), (2, 28), (1, 32), (2, 36), (1, 40), (1, 44),
            (1, 48), (1, 52), (1, 56), (1, 60), (1, 64), (1, 80),
        ],
        11_025..22_050 => &[
            (11, 8), (9, 12), (4, 16), (3, 20), (2, 24), (2, 28), (1, 32), (1, 36), (2, 40),
            (1, 44), (1, 48), (1, 52), (1, 56), (1, 60), (3, 64),
        ],
        22_050..32_000 => &[
            (11, 4), (10, 8), (4, 12), (3, 16), (2, 20), (2, 24), (2, 28), (1, 32), (2, 36),
            (1, 40), (1, 44), (1, 48), (2, 52), (5, 64),
        ],
        32_000 => &[(10, 4), (7, 8), (4, 12), (2, 16), (2, 20), (2, 24), (2, 28), (22, 32)],
        _ => &[(10, 4), (7, 8), (4, 12), (2, 16), (2, 20), (2, 24), (2, 28), (19, 32), (1, 96)],
    }
}

impl Aac {
    pub fn new(rate: u32) -> Self {
        let window = (0..2 * FRAME_LEN)
            .map(|index| (PI * (index as f32 + 0.5) / (2 * FRAME_LEN) as f32).sin())
            .collect();
        let band_widths = band_runs(rate)
            .iter()
            .flat_map(|&(count, width)| std::iter::repeat_n(width, count))
            .collect();
        Self {
            rate,
            window,
            band_widths,
            previous_block: [0.0; FRAME_LEN],
            pending: Vec::new(),
        }
    }

    /// The most bytes that a frame may have after its header.
    fn frame_budget(&self) -> usize {
        let bytes_per_second = (kilobits_per_second(self.rate) * BYTES_PER_KILOBIT) as usize;
        bytes_per_second * FRAME_LEN / self.rate as usize - HEADER_BYTES
    }

    fn encode_block(&mut self, block: &[f32; FRAME_LEN]) -> Vec<u8> {
        let spectrum = analyze_long(&self.previous_block, block, &self.window);
        self.previous_block = *block;
        let companded: Vec<f32> = spectrum
            .iter()
            .map(|line| line.abs().powf(0.75).copysign(*line))
            .collect();

        let budget = self.frame_budget();
        let gains: Vec<u32> = GAINS.collect();
        let too_fine = gains.partition_point(|&gain| {
            let frame = self.encode_with_gain(&companded, gain);
            frame.is_none_or(|frame| frame.len() > budget)
        });
        self.encode_with_gain(&companded, GAINS.start + too_fine as u32)
            .expect("the largest step takes any sample in range")
    }

    /// Gives `None` if a level is beyond the format's range.
    fn encode_with_gain(&self, companded: &[f32], gain: u32) -> Option<Vec<u8>> {
        let levels = quantise(companded, gain)?;
        let mut rest = levels.as_slice();
        let mut bands = Vec::with_capacity(self.band_widths.len());
        for &width in &self.band_widths {
            let (levels, after) = rest.split_at(width);
            bands.push(Band {
                codebook: best_codebook(levels),
                levels,
            });
            rest = after;
        }
        Some(write_frame(gain, &bands))
    }
}

impl Codec for Aac {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let samples = take_whole_frames(&mut self.pending, samples, FRAME_LEN);
        let (blocks, _) = samples.as_chunks();
        let mut bytes = Vec::new();
        for block in blocks {
            let frame = self.encode_block(block);
            bytes.extend(write_adts_header(&AdtsHeader {
                object_type: LOW_COMPLEXITY,
                sample_rate: self.rate,
                channels: 1,
                frame_length: HEADER_BYTES + frame.len(),
                header_len: HEADER_BYTES,
            }));
            bytes.extend(frame);
        }
        Ok(bytes)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let padding = self.pending.len().next_multiple_of(FRAME_LEN) - self.pending.len();
        // A block is decoded only with the frame after its own, so one more frame follows.
        let tail = self.push(&vec![0.0; padding + FRAME_LEN])?;
        Ok(Ending {
            tail,
            head: Vec::new(),
        })
    }
}

/// One scale factor band of a quantised spectrum.
struct Band<'a> {
    codebook: usize,
    levels: &'a [i32],
}

/// Gives `None` if a level is beyond the format's range.
fn quantise(companded: &[f32], gain: u32) -> Option<Vec<i32>> {
    // The spectrum was raised to the power 3/4, so the step's exponent of 1/4 becomes 3/16.
    let scale = (-0.1875 * (gain - UNIT_GAIN) as f32).exp2();
    let level = |line: &f32| {
        let magnitude = line.abs() * scale + ROUNDING_OFFSET;
        (magnitude < MAX_LEVEL).then(|| magnitude.copysign(*line) as i32)
    };
    companded.iter().map(level).collect()
}

fn write_frame(gain: u32, bands: &[Band]) -> Vec<u8> {
    let mut bits = BitWriter::new();
    bits.write(SINGLE_CHANNEL_ELEMENT, 3);
    bits.write(0, 4); // The element's instance.
    bits.write(gain, 8);
    bits.write(0, 4); // A long sine window.
    bits.write(bands.len() as u32, 6);
    bits.write(0, 1); // No prediction.

    for section in bands.chunk_by(|a, b| a.codebook == b.codebook) {
        bits.write(section[0].codebook as u32, 4);
        for _ in 0..section.len() / SECTION_ESCAPE {
            bits.write(SECTION_ESCAPE as u32, 5);
        }
        bits.write((section.len() % SECTION_ESCAPE) as u32, 5);
    }

    let coded_bands = bands.iter().filter(|band| band.codebook != ZERO_CODEBOOK);
    for _ in coded_bands.clone() {
        bits.write(0, 1); // The scale factor is the same as the one before.
    }
    bits.write(0, 3); // No pulses, noise shaping or gain control.
    for band in coded_bands {
        for tuple in tuples(band.codebook, band.levels) {
            spectral_emit(band.codebook, tuple, &mut bits);
        }
    }
    bits.write(END_ELEMENT, 3);
    bits.into_bytes()
}

/// The groups of levels that each get one Huffman code.
fn tuples(codebook: usize, levels: &[i32]) -> impl Iterator<Item = &[i32]> {
    levels.chunks_exact(if codebook <= 4 { 4 } else { 2 })
}

/// Codebooks come in pairs with the same range. This picks the cheaper one of the smallest pair
/// that holds the levels.
fn best_codebook(levels: &[i32]) -> usize {
    let first = match levels.iter().map(|level| level.abs()).max() {
        None | Some(0) => return ZERO_CODEBOOK,
        Some(1) => 1,
        Some(2) => 3,
        Some(3..=4) => 5,
        Some(5..=7) => 7,
        Some(8..=12) => 9,
        Some(_) => return ESCAPE_CODEBOOK,
    };
    let second = first + 1;
    if cost_in_bits(second, levels) < cost_in_bits(first, levels) {
        second
    } else {
        first
    }
}

fn cost_in_bits(codebook: usize, levels: &[i32]) -> Option<usize> {
    tuples(codebook, levels)
        .map(|tuple| spectral_bits(codebook, tuple))
        .sum()
}
