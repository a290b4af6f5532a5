//! AAC-LC in ADTS.
//!
//! `rusty_aac` encodes only whole clips. But its frame depends on nothing except two blocks of samples and the choice
//! of window, so clips that overlap by a block join exactly if every window is a long one. It has no setting for that,
//! but it never picks short windows for a very quiet signal. So it gets one, and each frame's gain is then put back.

use rusty_aac::{AacEncoder, AacEncoderConfig, AdtsHeader, write_adts_header};

use super::{Codec, Error, kilobits_per_second, whole_frames};
use crate::Ending;

const BLOCK: usize = 1024;
/// The encoder starts threads for a longer clip.
const BLOCKS_PER_CLIP: usize = 13;
/// Enough to bring full scale under the floor of the encoder's transient detector.
const HALVINGS: u16 = 9;
const GAIN_STEPS_PER_HALVING: u16 = 4;
const LOW_COMPLEXITY: u8 = 2;
const HEADER_BYTES: usize = 7;

pub struct Aac {
    rate: u32,
    last_block: Vec<f32>,
    pending: Vec<f32>,
}

impl Aac {
    pub fn new(rate: u32) -> Self {
        Self { rate, last_block: vec![0.0; BLOCK], pending: Vec::new() }
    }

    /// Gives a frame for each block.
    fn encode(&mut self, blocks: &[f32], bytes: &mut Vec<u8>) -> Result<(), Error> {
        let mut encoder = AacEncoder::new(AacEncoderConfig {
            bitrate_bps: 1000 * kilobits_per_second(self.rate),
            relative_transients: false,
            ..AacEncoderConfig::default()
        });
        let quiet: Vec<f32> =
            self.last_block.iter().chain(blocks).map(|sample| sample / f32::from(1u16 << HALVINGS)).collect();
        self.last_block.copy_from_slice(&blocks[blocks.len() - BLOCK..]);
        encoder.push_pcm(&quiet, 1, self.rate)?;
        encoder.finish();
        // The last clip gave the frame that ends with the shared block.
        encoder.next_packet()?;
        for _ in 0..blocks.len() / BLOCK {
            let mut frame = encoder.next_packet()?.data;
            restore_gain(&mut frame);
            bytes.extend(write_adts_header(&AdtsHeader {
                object_type: LOW_COMPLEXITY,
                sample_rate: self.rate,
                channels: 1,
                frame_length: HEADER_BYTES + frame.len(),
                header_len: HEADER_BYTES,
            }));
            bytes.extend(frame);
        }
        Ok(())
    }
}

/// A frame starts with 7 bits that name its element, then the 8 of `global_gain`, from which every band's scale counts.
fn restore_gain(frame: &mut [u8]) {
    let bits = u16::from_be_bytes([frame[0], frame[1]]);
    let gain = ((bits >> 1 & 0xFF) + HALVINGS * GAIN_STEPS_PER_HALVING).min(0xFF);
    frame[..2].copy_from_slice(&(bits & !(0xFF << 1) | gain << 1).to_be_bytes());
}

impl Codec for Aac {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for blocks in whole_frames(&mut self.pending, samples, BLOCK).chunks(BLOCKS_PER_CLIP * BLOCK) {
            self.encode(blocks, &mut bytes)?;
        }
        Ok(bytes)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        // A block is decoded only with the frame after its own.
        let silence = self.pending.len().next_multiple_of(BLOCK) - self.pending.len() + BLOCK;
        Ok(Ending { tail: self.push(&vec![0.0; silence])?, head: Vec::new() })
    }
}
