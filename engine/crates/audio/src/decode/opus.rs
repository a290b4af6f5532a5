//! Opus packets, for which symphonia has no decoder.

use opus_rs::OpusDecoder;
use opus_rs::multistream::{ChannelMappingTable, MultistreamDecoder};

use super::{array_at, undecodable};

pub const RATE: u32 = 48_000;
/// 120 ms.
const MAX_PACKET_FRAMES: usize = 5760;
/// A few bytes can declare 255 channels, and each costs a decoder's time.
const MAX_CHANNELS: u8 = 32;

enum Streams {
    One(Box<OpusDecoder>),
    Many(MultistreamDecoder),
}

pub struct Opus {
    streams: Streams,
    buffer: Vec<f32>,
    gain: f64,
    pub channels: usize,
    pub pre_skip: usize,
}

impl Opus {
    /// `head` is an `OpusHead`. MP4 stores its numbers big-endian.
    pub fn new(head: &[u8], big_endian: bool) -> Result<Self, String> {
        let damaged = || undecodable("its Opus header is damaged");
        let fixed: [u8; 19] = array_at(head, 0).ok_or_else(damaged)?;
        let number = if big_endian {
            u16::from_be_bytes
        } else {
            u16::from_le_bytes
        };
        let (channels, mapping_family) = (fixed[9], fixed[18]);
        if !(1..=MAX_CHANNELS).contains(&channels) {
            return Err(undecodable(format!(
                "it has {channels} Opus channels, not 1 to {MAX_CHANNELS}"
            )));
        }
        let streams = if mapping_family == 0 {
            Streams::One(Box::new(
                OpusDecoder::new(RATE as i32, channels.into()).map_err(undecodable)?,
            ))
        } else {
            let table = ChannelMappingTable::parse(mapping_family, channels, &head[fixed.len()..])
                .filter(|table| (1..=MAX_CHANNELS).contains(&table.stream_count))
                .ok_or_else(damaged)?;
            Streams::Many(MultistreamDecoder::new(RATE as i32, table).map_err(undecodable)?)
        };
        let decibels = f64::from(number([fixed[16], fixed[17]]).cast_signed()) / 256.0;
        Ok(Self {
            streams,
            buffer: vec![0.0; MAX_PACKET_FRAMES * usize::from(channels)],
            gain: 10f64.powf(decibels / 20.0),
            channels: channels.into(),
            pre_skip: number([fixed[10], fixed[11]]).into(),
        })
    }

    pub fn decode(
        &mut self,
        packet: &[u8],
        interleaved: &mut Vec<f64>,
    ) -> Result<(), &'static str> {
        let frames = packet_frames(packet).ok_or("an Opus packet is damaged")?;
        let buffer = &mut self.buffer[..frames * self.channels];
        let frames = match &mut self.streams {
            Streams::One(decoder) => decoder.decode(packet, frames, buffer),
            Streams::Many(decoder) => decoder.decode(packet, frames, buffer),
        }?;
        interleaved.clear();
        interleaved.extend(
            buffer
                .iter()
                .take(frames * self.channels)
                .map(|&sample| f64::from(sample) * self.gain),
        );
        Ok(())
    }
}

/// RFC 6716, section 3.1.
fn packet_frames(packet: &[u8]) -> Option<usize> {
    let first = usize::from(*packet.first()?);
    let each = match first >> 3 {
        silk @ 0..12 => [480, 960, 1920, 2880][silk % 4],
        hybrid @ 12..16 => 480 << (hybrid % 2),
        celt => 120 << (celt % 4),
    };
    let count = match first & 3 {
        0 => 1,
        1 | 2 => 2,
        _ => usize::from(packet.get(1)? & 0x3F),
    };
    Some(each * count).filter(|frames| (1..=MAX_PACKET_FRAMES).contains(frames))
}
