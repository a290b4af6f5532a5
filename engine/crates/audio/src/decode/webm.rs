//! What symphonia does not tell about a WebM file: whether the file is whole, and how much of its
//! end is padding.

use super::bytes::big_endian;
use super::error::{cut_short, undecodable};

pub const SIGNATURE: &[u8] = b"\x1A\x45\xDF\xA3";

// The ids of EBML elements.
const SEGMENT: u64 = 0x1853_8067;
const CLUSTER: u64 = 0x1F43_B675;
const SIMPLE_BLOCK: u64 = 0xA3;
const BLOCK_GROUP: u64 = 0xA0;
const DISCARD_PADDING: u64 = 0x75A2;

/// The padding that the file states last. An element that overruns the file is an error.
pub fn padding_seconds(file: &[u8]) -> Result<f64, String> {
    let mut rest = file;
    let mut nanoseconds = 0;
    while !rest.is_empty() {
        let id = big_endian(take_varint(&mut rest)?);
        // A browser that hands a recording over in slices may end one just after a block's id.
        if id == SIMPLE_BLOCK && rest.is_empty() {
            break;
        }
        let size_bytes = take_varint(&mut rest)?;
        // Each byte holds seven bits of the size, and a size of all ones is unknown.
        let all_ones = (1 << (7 * size_bytes.len())) - 1;
        let size = big_endian(size_bytes) & all_ones;
        // A live recording cannot know the sizes of its segment and its clusters.
        if size == all_ones && matches!(id, SEGMENT | CLUSTER) {
            continue;
        }
        let size = usize::try_from(size).map_err(|_| ends_inside_element())?;
        let (body, after) = rest
            .split_at_checked(size)
            .ok_or_else(ends_inside_element)?;
        match id {
            // Whatever follows the segment is ignored.
            SEGMENT => rest = body,
            // The children of these elements are read next.
            CLUSTER | BLOCK_GROUP => {}
            DISCARD_PADDING => {
                nanoseconds = big_endian(body);
                rest = after;
            }
            _ => rest = after,
        }
    }
    Ok(nanoseconds as f64 / 1e9)
}

fn ends_inside_element() -> String {
    cut_short("it ends inside a WebM element")
}

/// Takes the bytes of a variable-length integer off the front of `rest`.
fn take_varint<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], String> {
    let first = *rest.first().ok_or_else(ends_inside_element)?;
    if first == 0 {
        return Err(undecodable("a WebM element is damaged"));
    }
    // The leading zeros of the first byte count the bytes that follow it.
    let length = 1 + first.leading_zeros() as usize;
    rest.split_off(..length).ok_or_else(ends_inside_element)
}
