//! Decodes Opus packets, for which symphonia has no decoder.
//!
//! `fuzz/targets/opus.rs` includes this file by path, with the two modules that it imports.

use opus_rs::OpusDecoder;
use opus_rs::multistream::{ChannelMappingTable, MultistreamDecoder};

use super::bytes::array_at;
use super::error::undecodable;

/// Opus is decoded at this rate, whatever rate it was made from.
pub const RATE: u32 = 48_000;
/// A packet lasts at most 120 ms.
const MAX_PACKET_FRAMES: usize = 5760;
/// A few bytes can declare 255 channels, and each channel costs a decoder's time.
const MAX_CHANNELS: u8 = 32;
/// In a channel mapping, the source of a channel that is silent.
const SILENT_CHANNEL: u8 = 255;

// The layout of an `OpusHead` (RFC 7845, section 5.1).
const CHANNELS_OFFSET: usize = 9;
const PRE_SKIP_OFFSET: usize = 10;
const GAIN_OFFSET: usize = 16;
const MAPPING_FAMILY_OFFSET: usize = 18;
const FIXED_HEADER_BYTES: usize = 19;

/// How a container stores the numbers of an `OpusHead`. Only MP4 has them big-endian.
#[derive(Clone, Copy)]
pub enum ByteOrder {
    LittleEndian,
    BigEndian,
}

impl ByteOrder {
    fn u16_at(self, header: &[u8; FIXED_HEADER_BYTES], offset: usize) -> u16 {
        let bytes = [header[offset], header[offset + 1]];
        match self {
            Self::LittleEndian => u16::from_le_bytes(bytes),
            Self::BigEndian => u16::from_be_bytes(bytes),
        }
    }
}

enum Decoder {
    SingleStream(Box<OpusDecoder>),
    Multistream(MultistreamDecoder),
}

pub struct Opus {
    decoder: Decoder,
    buffer: Vec<f32>,
    gain: f64,
    pub channels: usize,
    /// How many frames to drop from the start.
    pub pre_skip: usize,
}

impl Opus {
    /// `header` is an `OpusHead`.
    pub fn new(header: &[u8], byte_order: ByteOrder) -> Result<Self, String> {
        let damaged = || undecodable("its Opus header is damaged");
        let fixed: [u8; FIXED_HEADER_BYTES] = array_at(header, 0).ok_or_else(damaged)?;
        let channels = fixed[CHANNELS_OFFSET];
        if !(1..=MAX_CHANNELS).contains(&channels) {
            return Err(undecodable(format!(
                "it has {channels} Opus channels, not 1 to {MAX_CHANNELS}"
            )));
        }
        let mapping_family = fixed[MAPPING_FAMILY_OFFSET];
        let decoder = if mapping_family == 0 {
            let decoder = OpusDecoder::new(RATE as i32, channels.into()).map_err(undecodable)?;
            Decoder::SingleStream(Box::new(decoder))
        } else {
            let mapping = &header[FIXED_HEADER_BYTES..];
            let table = ChannelMappingTable::parse(mapping_family, channels, mapping)
                .filter(is_valid_mapping)
                .ok_or_else(damaged)?;
            Decoder::Multistream(MultistreamDecoder::new(RATE as i32, table).map_err(undecodable)?)
        };
        // The gain is stored in 256ths of a decibel.
        let decibels = f64::from(byte_order.u16_at(&fixed, GAIN_OFFSET).cast_signed()) / 256.0;
        Ok(Self {
            decoder,
            buffer: vec![0.0; MAX_PACKET_FRAMES * usize::from(channels)],
            gain: 10f64.powf(decibels / 20.0),
            channels: channels.into(),
            pre_skip: byte_order.u16_at(&fixed, PRE_SKIP_OFFSET).into(),
        })
    }

    /// Replaces `interleaved` with the packet's samples.
    pub fn decode(
        &mut self,
        packet: &[u8],
        interleaved: &mut Vec<f64>,
    ) -> Result<(), &'static str> {
        let declared = frames_in_packet(packet).ok_or("an Opus packet is damaged")?;
        let buffer = &mut self.buffer[..declared * self.channels];
        let decoded = match &mut self.decoder {
            Decoder::SingleStream(decoder) => decoder.decode(packet, declared, buffer)?,
            Decoder::Multistream(decoder) => decoder.decode(packet, declared, buffer)?,
        };
        let samples = buffer.iter().take(decoded * self.channels);
        interleaved.clear();
        interleaved.extend(samples.map(|&sample| f64::from(sample) * self.gain));
        Ok(())
    }
}

/// `opus-rs` does not check that each output channel comes from a channel that is decoded, as RFC
/// 7845 requires in section 5.1.1. It would panic instead.
fn is_valid_mapping(table: &ChannelMappingTable) -> bool {
    let decoded_channels = usize::from(table.stream_count) + usize::from(table.coupled_count);
    let is_valid =
        |&source: &u8| source == SILENT_CHANNEL || usize::from(source) < decoded_channels;
    (1..=MAX_CHANNELS).contains(&table.stream_count)
        && table.coupled_count <= table.stream_count
        && table.mapping.iter().all(is_valid)
}

/// How many samples of each channel a packet holds, by its table of contents (RFC 6716, section
/// 3.1).
fn frames_in_packet(packet: &[u8]) -> Option<usize> {
    let table_of_contents = usize::from(*packet.first()?);
    let configuration = table_of_contents >> 3;
    let opus_frame_length = match configuration {
        silk @ 0..12 => [480, 960, 1920, 2880][silk % 4],
        hybrid @ 12..16 => 480 << (hybrid % 2),
        celt => 120 << (celt % 4),
    };
    let opus_frame_count = match table_of_contents & 0b11 {
        0 => 1,
        1 | 2 => 2,
        _ => usize::from(packet.get(1)? & 0x3F),
    };
    let frames = opus_frame_length * opus_frame_count;
    (1..=MAX_PACKET_FRAMES).contains(&frames).then_some(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_that_is_mapped_to_no_stream_is_refused() {
        // Three channels, from two streams of which one is stereo.
        let opens = |mapping: [u8; 3]| {
            let fixed = b"OpusHead\x01\x03\x78\x00\x80\xbb\x00\x00\x00\x00\x01";
            let header = [fixed.as_slice(), &[2, 1], &mapping].concat();
            Opus::new(&header, ByteOrder::LittleEndian).is_ok()
        };
        assert!(opens([0, 2, 1]));
        assert!(opens([0, SILENT_CHANNEL, 1]));
        assert!(!opens([0, 2, 5]));
    }
}
