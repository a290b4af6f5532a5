//! What symphonia does not tell about a WebM file: whether it is whole, and how much of its end is padding.

use super::{cut_short, undecodable};

pub const MAGIC: &[u8] = b"\x1A\x45\xDF\xA3";
const SEGMENT: u64 = 0x1853_8067;
const CLUSTER: u64 = 0x1F43_B675;
const BLOCK_GROUP: u64 = 0xA0;
const DISCARD_PADDING: u64 = 0x75A2;

/// An error if an element declares more than the file holds.
pub fn padding_seconds(mut rest: &[u8]) -> Result<f64, String> {
    let mut nanoseconds = 0;
    while !rest.is_empty() {
        let id = big_endian(take_number(&mut rest)?);
        let size = take_number(&mut rest)?;
        let all_ones = (1 << (7 * size.len())) - 1;
        let size = big_endian(size) & all_ones;
        // A live recording cannot know these sizes.
        if size == all_ones && matches!(id, SEGMENT | CLUSTER) {
            continue;
        }
        let (body, after) = usize::try_from(size)
            .ok()
            .and_then(|size| rest.split_at_checked(size))
            .ok_or_else(cut)?;
        match id {
            SEGMENT => rest = body,
            CLUSTER | BLOCK_GROUP => {}
            DISCARD_PADDING => (nanoseconds, rest) = (big_endian(body), after),
            _ => rest = after,
        }
    }
    Ok(nanoseconds as f64 / 1e9)
}

fn cut() -> String {
    cut_short("it ends inside a WebM element")
}

/// The leading zeros of the first byte count the bytes that follow it.
fn take_number<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], String> {
    match rest.first().ok_or_else(cut)? {
        0 => Err(undecodable("a WebM element is damaged")),
        first => rest
            .split_off(..=first.leading_zeros() as usize)
            .ok_or_else(cut),
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}
