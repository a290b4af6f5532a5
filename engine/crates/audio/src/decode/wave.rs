//! WAV. Read here because symphonia takes neither streamed files nor every number of channels.

use super::mono::Mono;
use super::{Decoded, array_at, compressed, cut_short, undecodable};

const INTEGER: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;
/// Writers that cannot seek back declare about 2 GiB (sox, arecord) or 4 GiB (ffmpeg).
const SMALLEST_PLACEHOLDER_SIZE: usize = 0x7FFF_0000;

struct Format {
    encoding: u16,
    channels: usize,
    rate: u32,
    bits: u16,
}

impl Format {
    fn parse(chunk: &[u8]) -> Option<Self> {
        let u16_at = |offset| array_at(chunk, offset).map(u16::from_le_bytes);
        Some(Self {
            encoding: if u16_at(0)? == EXTENSIBLE {
                u16_at(24)?
            } else {
                u16_at(0)?
            },
            channels: u16_at(2).filter(|&channels| channels > 0)?.into(),
            rate: u32::from_le_bytes(array_at(chunk, 4)?),
            bits: u16_at(14)?,
        })
    }
}

pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    let (format, data) = format_and_data(bytes)?;
    let width = usize::from(format.bits.div_ceil(8));
    let read_sample: fn(&[u8]) -> f64 = match (format.encoding, width) {
        (INTEGER, 1) => |bytes| (f64::from(bytes[0]) - 128.0) / 128.0,
        (INTEGER, 2..=4) => signed_sample,
        (FLOAT, 4) => |bytes| {
            array_at(bytes, 0)
                .map_or(f32::NAN, f32::from_le_bytes)
                .into()
        },
        (FLOAT, 8) => |bytes| array_at(bytes, 0).map_or(f64::NAN, f64::from_le_bytes),
        (INTEGER | FLOAT, _) => {
            return Err(undecodable(format!(
                "its samples have {} bits",
                format.bits
            )));
        }
        // A-law, µ-law and ADPCM.
        _ => return compressed::decode(bytes, max_seconds),
    };
    let mut mono = Mono::new(format.rate, max_seconds, 0, 0)?;
    for frame in data.chunks_exact(width * format.channels) {
        mono.push(frame.chunks_exact(width).map(read_sample))?;
    }
    Ok(mono.finish("audio/wav"))
}

fn signed_sample(bytes: &[u8]) -> f64 {
    let left_aligned = bytes
        .iter()
        .fold(0, |lower, &byte| lower >> 8 | u32::from(byte) << 24);
    f64::from(left_aligned.cast_signed()) / 2_147_483_648.0
}

fn format_and_data(bytes: &[u8]) -> Result<(Format, &[u8]), String> {
    if array_at(bytes, 8).is_some_and(|form| &form != b"WAVE") {
        return Err(undecodable("it is a RIFF file but not a WAV file"));
    }
    let (mut format, mut data) = (None, None);
    let mut rest = bytes.get(12..).unwrap_or_default();
    loop {
        if let (Some(format), Some(data)) = (format, data) {
            return Ok((
                Format::parse(format).ok_or_else(|| undecodable("its WAV header is damaged"))?,
                data,
            ));
        }
        let (Some(name), Some(size)) = (array_at(rest, 0), array_at(rest, 4)) else {
            return Err(cut_short("it ends before its WAV format and samples"));
        };
        let (mut size, body) = (u32::from_le_bytes(size) as usize, &rest[8..]);
        let only_tags_follow = body.starts_with(b"LIST") || body.starts_with(b"id3 ");
        let is_placeholder = (size == 0 && !only_tags_follow) || size >= SMALLEST_PLACEHOLDER_SIZE;
        if &name == b"data" && is_placeholder {
            size = body.len();
        }
        let chunk = body.get(..size).ok_or_else(|| {
            cut_short(format!(
                "a WAV chunk declares {size} bytes but holds {}",
                body.len()
            ))
        })?;
        match &name {
            b"fmt " => format = Some(chunk),
            b"data" => data = Some(chunk),
            _ => {}
        }
        rest = body.get(size.next_multiple_of(2)..).unwrap_or_default();
    }
}
