//! The wire format of protobuf. Fields are borrowed, so the bytes of one that is skipped are never touched.

use anyhow::{Context, Result, bail};

pub const DAMAGED: &str = "its protobuf is cut short or damaged";

pub enum Field<'a> {
    Int(u64),
    /// Text, a message, or packed numbers.
    Bytes(&'a [u8]),
    Fixed,
}

/// The fields of a message, with their numbers.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u64, Field<'_>)>> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| field(&mut rest).inspect_err(|_| rest = &[]))
    })
}

fn field<'a>(rest: &mut &'a [u8]) -> Result<(u64, Field<'a>)> {
    let tag = varint(rest)?;
    let field = match (tag >> 3, tag & 7) {
        (1.., 0) => Field::Int(varint(rest)?),
        (1.., 1) => take(rest, 8).map(|_| Field::Fixed)?,
        (1.., 2) => Field::Bytes(varint(rest).and_then(|count| take(rest, count))?),
        (1.., 5) => take(rest, 4).map(|_| Field::Fixed)?,
        _ => bail!(DAMAGED),
    };
    Ok((tag >> 3, field))
}

fn take<'a>(rest: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    usize::try_from(count)
        .ok()
        .and_then(|count| rest.split_off(..count))
        .context(DAMAGED)
}

pub fn varint(rest: &mut &[u8]) -> Result<u64> {
    let last = rest
        .iter()
        .take(10)
        .position(|&byte| byte < 0x80)
        .context(DAMAGED)?;
    Ok(take(rest, last as u64 + 1)?
        .iter()
        .rfold(0, |high, &byte| high << 7 | u64::from(byte & 0x7f)))
}

/// Every value of a field that holds text or a message.
pub fn repeated(message: &[u8], number: u64) -> impl Iterator<Item = Result<&[u8]>> {
    fields(message)
        .filter(move |field| !matches!(field, Ok((found, _)) if *found != number))
        .map(|field| {
            let (_, Field::Bytes(bytes)) = field? else {
                bail!(DAMAGED)
            };
            Ok(bytes)
        })
}

/// The last value of such a field, as protobuf prescribes.
pub fn single(message: &[u8], number: u64) -> Result<Option<&[u8]>> {
    repeated(message, number).try_fold(None, |_, bytes| bytes.map(Some))
}

/// Empty if the field is absent.
pub fn text(message: &[u8], number: u64) -> Result<&str> {
    str::from_utf8(single(message, number)?.unwrap_or_default()).context(DAMAGED)
}
