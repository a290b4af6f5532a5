//! What symphonia does not tell about an Ogg file: whether it is whole, and where it ends.

use super::{array_at, cut_short};

const HEADER_BYTES: usize = 27;

/// The last granule position of the stream with this serial number.
pub fn final_position(mut rest: &[u8], serial: u32) -> Result<Option<usize>, String> {
    let mut position = None;
    while !rest.is_empty() && rest.iter().zip(b"OggS").all(|(byte, magic)| byte == magic) {
        let page = first_page(rest).ok_or_else(|| cut_short("it ends inside an Ogg page"))?;
        if array_at(page, 14) == Some(serial.to_le_bytes()) {
            // A page on which no packet ends has -1.
            position = array_at(page, 6)
                .and_then(|granule| i64::from_le_bytes(granule).try_into().ok())
                .or(position);
        }
        rest = &rest[page.len()..];
    }
    Ok(position)
}

fn first_page(bytes: &[u8]) -> Option<&[u8]> {
    let segments = usize::from(*bytes.get(HEADER_BYTES - 1)?);
    let body: usize = bytes[HEADER_BYTES..]
        .get(..segments)?
        .iter()
        .map(|&size| usize::from(size))
        .sum();
    bytes.get(..HEADER_BYTES + segments + body)
}
