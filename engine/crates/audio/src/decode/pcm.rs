//! Reads uncompressed samples, which are a WAV file's data or come with no container.

use std::ops::Range;

use super::bytes::FileBytes;
use super::mono::Downmix;

/// The frames that are decoded in one step.
const BLOCK_FRAMES: usize = 4096;

/// How uncompressed audio is laid out. The channels' samples are interleaved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PcmLayout {
    /// The frames in a second.
    pub rate: u32,
    /// The samples in a frame.
    pub channels: usize,
    /// How each sample is stored.
    pub sample_type: SampleType,
}

/// How a sample is stored. Every type is little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleType {
    /// A byte, with silence at 128.
    U8,
    /// A signed byte.
    I8,
    /// A signed integer of two bytes.
    I16,
    /// A signed integer of three bytes.
    I24,
    /// A signed integer of four bytes.
    I32,
    /// A float of four bytes, with full scale at 1.
    F32,
    /// A float of eight bytes, with full scale at 1.
    F64,
}

impl PcmLayout {
    /// The size of one sample of every channel.
    pub fn frame_bytes(&self) -> usize {
        let sample_bytes = match self.sample_type {
            SampleType::U8 | SampleType::I8 => 1,
            SampleType::I16 => 2,
            SampleType::I24 => 3,
            SampleType::I32 | SampleType::F32 => 4,
            SampleType::F64 => 8,
        };
        self.channels.saturating_mul(sample_bytes)
    }
}

pub struct Pcm<'a> {
    file: FileBytes<'a>,
    /// Where in the file the samples are that have not been read.
    unread: Range<usize>,
    layout: PcmLayout,
}

impl<'a> Pcm<'a> {
    /// `layout` has at least one channel.
    pub fn new(file: FileBytes<'a>, unread: Range<usize>, layout: PcmLayout) -> Self {
        Self {
            file,
            unread,
            layout,
        }
    }

    pub fn rate(&self) -> u32 {
        self.layout.rate
    }

    pub fn frames_left(&self) -> usize {
        self.unread.len() / self.layout.frame_bytes()
    }

    /// Adds the next frames to `downmix`, and returns whether there are more.
    pub fn decode_block(&mut self, downmix: &mut Downmix) -> Result<bool, String> {
        let length = self.frames_left().min(BLOCK_FRAMES) * self.layout.frame_bytes();
        let block = &self.file.as_ref()[self.unread.start..][..length];
        self.unread.start += length;

        let channels = self.layout.channels;
        match self.layout.sample_type {
            SampleType::U8 => downmix.extend(block, channels, unsigned_level),
            SampleType::I8 => downmix.extend(block.as_chunks().0, channels, signed_level::<1>),
            SampleType::I16 => downmix.extend(block.as_chunks().0, channels, signed_level::<2>),
            SampleType::I24 => downmix.extend(block.as_chunks().0, channels, signed_level::<3>),
            SampleType::I32 => downmix.extend(block.as_chunks().0, channels, signed_level::<4>),
            SampleType::F32 => downmix.extend(block.as_chunks().0, channels, float_level),
            SampleType::F64 => downmix.extend(block.as_chunks().0, channels, f64::from_le_bytes),
        }?;
        Ok(self.frames_left() > 0)
    }
}

fn unsigned_level(byte: u8) -> f64 {
    (f64::from(byte) - 128.0) / 128.0
}

/// Reads an integer of up to four bytes, as a fraction of full scale.
fn signed_level<const N: usize>(bytes: [u8; N]) -> f64 {
    let mut left_aligned = [0; 4];
    left_aligned[4 - N..].copy_from_slice(&bytes);
    f64::from(i32::from_le_bytes(left_aligned)) / 2_147_483_648.0
}

fn float_level(bytes: [u8; 4]) -> f64 {
    f32::from_le_bytes(bytes).into()
}
