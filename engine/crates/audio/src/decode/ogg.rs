//! What symphonia does not tell about an Ogg file: whether the file is whole, and where it ends.

use super::bytes::array_at;
use super::error::cut_short;

const SIGNATURE: &[u8] = b"OggS";
const POSITION_OFFSET: usize = 6;
const SERIAL_OFFSET: usize = 14;
const SEGMENT_COUNT_OFFSET: usize = 26;
const HEADER_BYTES: usize = 27;

/// The last granule position of the stream with this serial number.
pub fn final_position(file: &[u8], serial: u32) -> Result<Option<usize>, String> {
    let mut rest = file;
    let mut final_position = None;
    while starts_like_page(rest) {
        let page = first_page(rest).ok_or_else(|| cut_short("it ends inside an Ogg page"))?;
        if array_at(page, SERIAL_OFFSET) == Some(serial.to_le_bytes())
            && let Some(position) = granule_position(page)
        {
            final_position = Some(position);
        }
        rest = &rest[page.len()..];
    }
    Ok(final_position)
}

/// True also for a page that is cut inside its signature.
fn starts_like_page(bytes: &[u8]) -> bool {
    !bytes.is_empty() && (bytes.starts_with(SIGNATURE) || SIGNATURE.starts_with(bytes))
}

/// Gives `None` for a page on which no packet ends, whose position is -1.
fn granule_position(page: &[u8]) -> Option<usize> {
    let position = i64::from_le_bytes(array_at(page, POSITION_OFFSET)?);
    position.try_into().ok()
}

fn first_page(bytes: &[u8]) -> Option<&[u8]> {
    let segment_count = usize::from(*bytes.get(SEGMENT_COUNT_OFFSET)?);
    let body_start = HEADER_BYTES + segment_count;
    let segment_sizes = bytes.get(HEADER_BYTES..body_start)?;
    let body_bytes: usize = segment_sizes.iter().copied().map(usize::from).sum();
    bytes.get(..body_start + body_bytes)
}
