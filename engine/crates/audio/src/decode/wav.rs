//! Reads the headers of WAV files of integer or floating-point samples.
//!
//! Symphonia is not used for these, because it takes neither streamed files nor every number of
//! channels.

use std::ops::Range;

use super::bytes::array_at;
use super::error::{cut_short, undecodable};
use super::pcm::{PcmLayout, SampleType};

// The format tags that name an encoding.
const INTEGER: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;

// The layout of the format chunk.
const TAG_OFFSET: usize = 0;
const CHANNELS_OFFSET: usize = 2;
const RATE_OFFSET: usize = 4;
const BITS_OFFSET: usize = 14;
const EXTENDED_TAG_OFFSET: usize = 24;

const RIFF_HEADER_BYTES: usize = 12;
const CHUNK_HEADER_BYTES: usize = 8;
/// Writers that cannot seek back declare about 2 GiB (sox, arecord) or 4 GiB (ffmpeg).
const MIN_PLACEHOLDER_SIZE: usize = 0x7FFF_0000;

struct SampleFormat {
    encoding: u16,
    channels: usize,
    rate: u32,
    bits: u16,
}

impl SampleFormat {
    fn parse(chunk: &[u8]) -> Option<Self> {
        let u16_at = |offset| array_at(chunk, offset).map(u16::from_le_bytes);
        let encoding = match u16_at(TAG_OFFSET)? {
            EXTENSIBLE => u16_at(EXTENDED_TAG_OFFSET)?,
            tag => tag,
        };
        let channels = u16_at(CHANNELS_OFFSET)?;
        if channels == 0 {
            return None;
        }
        Some(Self {
            encoding,
            channels: channels.into(),
            rate: u32::from_le_bytes(array_at(chunk, RATE_OFFSET)?),
            bits: u16_at(BITS_OFFSET)?,
        })
    }
}

pub fn is_riff(file: &[u8]) -> bool {
    file.starts_with(b"RIFF")
}

/// The layout of a WAV file's samples, and their place in the file. `None` if they are compressed,
/// as A-law, µ-law and ADPCM are.
pub fn plain_samples(file: &[u8]) -> Result<Option<(PcmLayout, Range<usize>)>, String> {
    let (format, data) = format_and_data(file)?;
    let sample_type = match (format.encoding, format.bits.div_ceil(8)) {
        (INTEGER, 1) => SampleType::U8,
        (INTEGER, 2) => SampleType::I16,
        (INTEGER, 3) => SampleType::I24,
        (INTEGER, 4) => SampleType::I32,
        (FLOAT, 4) => SampleType::F32,
        (FLOAT, 8) => SampleType::F64,
        (INTEGER | FLOAT, _) => {
            return Err(undecodable(format!(
                "its samples have {} bits",
                format.bits
            )));
        }
        _ => return Ok(None),
    };
    let layout = PcmLayout {
        rate: format.rate,
        channels: format.channels,
        sample_type,
    };
    Ok(Some((layout, data)))
}

/// Finds the format chunk and the data chunk, in either order.
fn format_and_data(file: &[u8]) -> Result<(SampleFormat, Range<usize>), String> {
    if array_at(file, CHUNK_HEADER_BYTES).is_some_and(|form| &form != b"WAVE") {
        return Err(undecodable("it is a RIFF file but not a WAV file"));
    }
    let mut format = None;
    let mut data = None;
    let mut rest = file.get(RIFF_HEADER_BYTES..).unwrap_or_default();
    loop {
        let body_start = file.len() - rest.len() + CHUNK_HEADER_BYTES;
        let (name, body) = take_chunk(&mut rest)?;
        match &name {
            b"fmt " => format = Some(body),
            b"data" => data = Some(body_start..body_start + body.len()),
            _ => {}
        }
        if let Some(format) = format
            && let Some(data) = data.clone()
        {
            let format = SampleFormat::parse(format)
                .ok_or_else(|| undecodable("its WAV header is damaged"))?;
            return Ok((format, data));
        }
    }
}

/// Takes one chunk off the front of `rest`, and gives its name and its body.
fn take_chunk<'a>(rest: &mut &'a [u8]) -> Result<([u8; 4], &'a [u8]), String> {
    let no_header = || cut_short("it ends before its WAV format and samples");
    let name = array_at(rest, 0).ok_or_else(no_header)?;
    let mut size = u32::from_le_bytes(array_at(rest, 4).ok_or_else(no_header)?) as usize;
    let after_header = &rest[CHUNK_HEADER_BYTES..];
    if &name == b"data" && is_placeholder(size, after_header) {
        size = after_header.len();
    }
    let Some(body) = after_header.get(..size) else {
        let held = after_header.len();
        return Err(cut_short(format!(
            "a WAV chunk declares {size} bytes but holds {held}"
        )));
    };
    // A chunk of odd size is followed by one byte of padding.
    *rest = after_header
        .get(size.next_multiple_of(2)..)
        .unwrap_or_default();
    Ok((name, body))
}

/// Whether a data chunk's size was written before the true size was known.
fn is_placeholder(size: usize, after_header: &[u8]) -> bool {
    let only_tags_follow = after_header.starts_with(b"LIST") || after_header.starts_with(b"id3 ");
    (size == 0 && !only_tags_follow) || size >= MIN_PLACEHOLDER_SIZE
}
