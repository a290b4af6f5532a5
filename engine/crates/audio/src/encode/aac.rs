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
/// The bits of a frame that belong to no section and no band.
const FIXED_FRAME_BITS: usize = 32;
/// About how many bits a line that is not zero saves when the gain rises by one.
const BITS_PER_LINE_AND_GAIN: f32 = 0.24;

pub struct Aac {
    rate: u32,
    window: Vec<f32>,
    band_widths: Vec<usize>,
    previous_block: [f32; FRAME_LEN],
    previous_gain: u32,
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
            previous_gain: GAINS.start,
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
        let companded: Vec<f32> = spectrum.iter().map(|&line| compand(line)).collect();
        let quantised = self.finest_that_fits(&companded);
        self.previous_gain = quantised.gain;
        write_frame(&quantised)
    }

    /// Searches for the smallest gain whose frame fits the budget. Each guess follows from how far
    /// the last one was off, which takes about three guesses where bisection takes eight.
    fn finest_that_fits(&self, companded: &[f32]) -> Quantised {
        let budget = 8 * self.frame_budget();
        let mut untried = lowest_gain_in_range(companded)..GAINS.end;
        let mut best = None;
        let mut guess = self.previous_gain;
        while !untried.is_empty() {
            let gain = guess.clamp(untried.start, untried.end - 1);
            let quantised = Quantised::new(companded, gain, &self.band_widths);
            let bits = quantised.frame_bits();
            let coded_lines = quantised.levels.iter().filter(|&&level| level != 0).count();
            let bits_per_gain = BITS_PER_LINE_AND_GAIN * coded_lines.max(1) as f32;
            let steps = (bits as f32 - budget as f32) / bits_per_gain;
            guess = gain.saturating_add_signed(steps.ceil() as i32);
            if bits <= budget {
                untried.end = gain;
                best = Some(quantised);
            } else {
                untried.start = gain + 1;
            }
        }
        best.expect("the largest step makes every level zero")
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

/// The frames in whole ADTS output of this encoder, without their headers.
pub fn adts_payloads(mut adts: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let header: &[u8; HEADER_BYTES] = adts.first_chunk()?;
        // The frame's length is in bits 30 to 42 of its header.
        let bits = u32::from_be_bytes([0, header[3], header[4], header[5]]);
        let length = (bits >> 5 & 0x1fff) as usize;
        adts.split_off(..length)?.get(HEADER_BYTES..)
    })
}

/// A spectrum in whole steps of one size.
struct Quantised {
    gain: u32,
    levels: Vec<i32>,
    bands: Vec<Band>,
}

/// One scale factor band of a quantised spectrum.
struct Band {
    lines: Range<usize>,
    codebook: usize,
    /// The length of the Huffman codes of the band's levels.
    bits: usize,
}

impl Quantised {
    /// `gain` must be at least that of [`lowest_gain_in_range`].
    fn new(companded: &[f32], gain: u32, band_widths: &[usize]) -> Self {
        let scale = scale_of(gain);
        let level = |line: &f32| (line * scale + ROUNDING_OFFSET.copysign(*line)) as i32;
        let levels: Vec<i32> = companded.iter().map(level).collect();
        let mut bands = Vec::with_capacity(band_widths.len());
        let mut start = 0;
        for width in band_widths {
            let lines = start..start + width;
            start = lines.end;
            let (codebook, bits) = best_codebook(&levels[lines.clone()]);
            bands.push(Band {
                lines,
                codebook,
                bits,
            });
        }
        Self {
            gain,
            levels,
            bands,
        }
    }

    /// The runs of bands that have the same codebook.
    fn sections(&self) -> impl Iterator<Item = &[Band]> {
        self.bands.chunk_by(|a, b| a.codebook == b.codebook)
    }

    fn coded_bands(&self) -> impl Iterator<Item = &Band> {
        self.bands
            .iter()
            .filter(|band| band.codebook != ZERO_CODEBOOK)
    }

    /// The bits that [`write_frame`] writes.
    fn frame_bits(&self) -> usize {
        let section_bits = |section: &[Band]| 4 + 5 * (1 + section.len() / SECTION_ESCAPE);
        let sections: usize = self.sections().map(section_bits).sum();
        let bands: usize = self.coded_bands().map(|band| 1 + band.bits).sum();
        FIXED_FRAME_BITS + sections + bands
    }
}

/// Raises a line's magnitude to the power 3/4. Two square roots are much faster than `powf`.
fn compand(line: f32) -> f32 {
    let magnitude = line.abs();
    (magnitude * magnitude.sqrt()).sqrt().copysign(line)
}

/// The factor from a companded line to its level.
fn scale_of(gain: u32) -> f32 {
    // The spectrum was raised to the power 3/4, so the step's exponent of 1/4 becomes 3/16.
    (-0.1875 * (gain - UNIT_GAIN) as f32).exp2()
}

/// The lowest gain at which no level is beyond the format's range.
fn lowest_gain_in_range(companded: &[f32]) -> u32 {
    let largest = companded.iter().map(|line| line.abs()).fold(0.0, f32::max);
    GAINS
        .into_iter()
        .find(|&gain| largest * scale_of(gain) + ROUNDING_OFFSET < MAX_LEVEL)
        .expect("the largest step takes any sample in range")
}

fn write_frame(quantised: &Quantised) -> Vec<u8> {
    let mut bits = BitWriter::new();
    bits.write(SINGLE_CHANNEL_ELEMENT, 3);
    bits.write(0, 4); // The element's instance.
    bits.write(quantised.gain, 8);
    bits.write(0, 4); // A long sine window.
    bits.write(quantised.bands.len() as u32, 6);
    bits.write(0, 1); // No prediction.

    for section in quantised.sections() {
        bits.write(section[0].codebook as u32, 4);
        for _ in 0..section.len() / SECTION_ESCAPE {
            bits.write(SECTION_ESCAPE as u32, 5);
        }
        bits.write((section.len() % SECTION_ESCAPE) as u32, 5);
    }

    for _ in quantised.coded_bands() {
        bits.write(0, 1); // The scale factor is the same as the one before.
    }
    bits.write(0, 3); // No pulses, noise shaping or gain control.
    for band in quantised.coded_bands() {
        for tuple in tuples(band.codebook, &quantised.levels[band.lines.clone()]) {
            spectral_emit(band.codebook, tuple, &mut bits);
        }
    }
    bits.write(END_ELEMENT, 3);
    debug_assert_eq!(bits.bit_len(), quantised.frame_bits());
    bits.into_bytes()
}

/// The groups of levels that each get one Huffman code.
fn tuples(codebook: usize, levels: &[i32]) -> impl Iterator<Item = &[i32]> {
    levels.chunks_exact(if codebook <= 4 { 4 } else { 2 })
}

/// Codebooks come in pairs with the same range. This gives the cheaper one of the smallest pair
/// that holds the levels, and its cost in bits.
fn best_codebook(levels: &[i32]) -> (usize, usize) {
    let candidates: &[usize] = match levels.iter().map(|level| level.abs()).max() {
        None | Some(0) => return (ZERO_CODEBOOK, 0),
        Some(1) => &[1, 2],
        Some(2) => &[3, 4],
        Some(3..=4) => &[5, 6],
        Some(5..=7) => &[7, 8],
        Some(8..=12) => &[9, 10],
        Some(_) => &[ESCAPE_CODEBOOK],
    };
    candidates
        .iter()
        .map(|&codebook| (codebook, cost_in_bits(codebook, levels)))
        .min_by_key(|&(_, bits)| bits)
        .expect("there is a candidate")
}

fn cost_in_bits(codebook: usize, levels: &[i32]) -> usize {
    tuples(codebook, levels)
        .map(|tuple| spectral_bits(codebook, tuple).expect("the codebook holds the levels"))
        .sum()
}
