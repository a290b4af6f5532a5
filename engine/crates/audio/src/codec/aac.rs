//! AAC-LC in ADTS: long sine windows, and for each frame the finest single scale factor that fits its bits.
//!
//! `rusty_aac` gives the transform and the Huffman codes. Its own encoder takes only whole clips, and leaves speech
//! 13 dB above its noise.

use std::f32::consts::PI;

use rusty_aac::encode::{BitWriter, FRAME_LEN, analyze_long, spectral_bits, spectral_emit};
use rusty_aac::{AdtsHeader, write_adts_header};

use super::{Codec, Error, kilobits_per_second, whole_frames};
use crate::Ending;

const LOW_COMPLEXITY: u8 = 2;
const HEADER_BYTES: usize = 7;
/// The gain whose step is 1. The step doubles with every four.
const UNIT_GAIN: u32 = 100;
/// A finer step would spend bits on what 16-bit samples do not hold.
const LEAST_GAIN: u32 = 108;
const LARGEST_LEVEL: f32 = 8191.0;
/// A section's length is a sum of 5-bit parts, of which all but the last are this.
const LONGER: usize = 31;

pub struct Aac {
    rate: u32,
    window: Vec<f32>,
    band_widths: Vec<usize>,
    last_block: [f32; FRAME_LEN],
    pending: Vec<f32>,
}

/// The scale factor bands of a long window in ISO 14496-3, as runs of so many bands of such a width.
#[rustfmt::skip]
fn band_runs(rate: u32) -> &'static [(usize, usize)] {
    match rate {
        ..11_025 => &[
            (13, 12), (7, 16), (4, 20), (3, 24), (2, 28), (1, 32), (2, 36), (1, 40), (1, 44), (1, 48), (1, 52), (1, 56),
            (1, 60), (1, 64), (1, 80),
        ],
        11_025..22_050 => &[
            (11, 8), (9, 12), (4, 16), (3, 20), (2, 24), (2, 28), (1, 32), (1, 36), (2, 40), (1, 44), (1, 48), (1, 52),
            (1, 56), (1, 60), (3, 64),
        ],
        22_050..32_000 => &[
            (11, 4), (10, 8), (4, 12), (3, 16), (2, 20), (2, 24), (2, 28), (1, 32), (2, 36), (1, 40), (1, 44), (1, 48),
            (2, 52), (5, 64),
        ],
        32_000 => &[(10, 4), (7, 8), (4, 12), (2, 16), (2, 20), (2, 24), (2, 28), (22, 32)],
        _ => &[(10, 4), (7, 8), (4, 12), (2, 16), (2, 20), (2, 24), (2, 28), (19, 32), (1, 96)],
    }
}

impl Aac {
    pub fn new(rate: u32) -> Self {
        let window = (0..2 * FRAME_LEN)
            .map(|at| (PI * (at as f32 + 0.5) / (2 * FRAME_LEN) as f32).sin())
            .collect();
        let band_widths = band_runs(rate)
            .iter()
            .flat_map(|&(count, width)| vec![width; count])
            .collect();
        Self {
            rate,
            window,
            band_widths,
            last_block: [0.0; FRAME_LEN],
            pending: Vec::new(),
        }
    }

    fn frame(&mut self, block: [f32; FRAME_LEN]) -> Vec<u8> {
        let spectrum = analyze_long(
            &std::mem::replace(&mut self.last_block, block),
            &block,
            &self.window,
        );
        let compressed = Vec::from_iter(
            spectrum
                .iter()
                .map(|line| line.abs().powf(0.75).copysign(*line)),
        );
        let bytes = kilobits_per_second(self.rate) as usize * 125 * FRAME_LEN / self.rate as usize
            - HEADER_BYTES;
        let gains = Vec::from_iter(LEAST_GAIN..255);
        let too_fine = gains.partition_point(|&gain| {
            self.code(&compressed, gain)
                .is_none_or(|it| it.len() > bytes)
        });
        self.code(&compressed, LEAST_GAIN + too_fine as u32)
            .expect("the largest step takes any sample in range")
    }

    /// `None` if a level is beyond the format's range.
    fn code(&self, compressed: &[f32], gain: u32) -> Option<Vec<u8>> {
        let scale = (-0.1875 * (gain - UNIT_GAIN) as f32).exp2();
        // The standard's rounding, which minimises the error after expansion.
        let level = |line: &f32| {
            let level = line.abs() * scale + 0.4054;
            (level < LARGEST_LEVEL).then(|| level.copysign(*line) as i32)
        };
        let levels: Vec<_> = compressed.iter().map(level).collect::<Option<_>>()?;
        let mut rest = &levels[..];
        let bands = self
            .band_widths
            .iter()
            .filter_map(|&width| rest.split_off(..width));
        let bands = Vec::from_iter(bands.map(|band| (codebook(band), band)));

        let mut bits = BitWriter::new();
        // One channel; then a long sine window over all the bands, with no prediction.
        [(0, 7), (gain, 8), (0, 4), (bands.len() as u32, 6), (0, 1)]
            .iter()
            .for_each(|&(it, len)| bits.write(it, len));
        for section in bands.chunk_by(|a, b| a.0 == b.0) {
            bits.write(section[0].0 as u32, 4);
            (0..section.len() / LONGER).for_each(|_| bits.write(LONGER as u32, 5));
            bits.write((section.len() % LONGER) as u32, 5);
        }
        let coded = || bands.iter().filter(|(book, _)| *book != 0);
        // Each scale factor is the same as the last, and there are no pulses, noise shaping or gain control.
        coded().for_each(|_| bits.write(0, 1));
        bits.write(0, 3);
        for &(book, band) in coded() {
            tuples(book, band).for_each(|tuple| spectral_emit(book, tuple, &mut bits));
        }
        // The end of the frame.
        bits.write(7, 3);
        Some(bits.into_bytes())
    }
}

fn tuples(codebook: usize, band: &[i32]) -> impl Iterator<Item = &[i32]> {
    band.chunks_exact(if codebook <= 4 { 4 } else { 2 })
}

/// The cheaper of the smallest that hold the band's levels.
fn codebook(band: &[i32]) -> usize {
    let first = match band.iter().map(|level| level.abs()).max() {
        None | Some(0) => return 0,
        Some(1) => 1,
        Some(2) => 3,
        Some(3..=4) => 5,
        Some(5..=7) => 7,
        Some(8..=12) => 9,
        Some(_) => return 11,
    };
    let cost = |book| {
        tuples(book, band)
            .map(|tuple| spectral_bits(book, tuple))
            .sum::<Option<usize>>()
    };
    first + usize::from(cost(first + 1) < cost(first))
}

impl Codec for Aac {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for block in whole_frames(&mut self.pending, samples, FRAME_LEN)
            .as_chunks()
            .0
        {
            let frame = self.frame(*block);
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
        // A block is decoded only with the frame after its own.
        let silence =
            self.pending.len().next_multiple_of(FRAME_LEN) - self.pending.len() + FRAME_LEN;
        Ok(Ending {
            tail: self.push(&vec![0.0; silence])?,
            head: Vec::new(),
        })
    }
}
