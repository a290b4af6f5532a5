//! Enough of the protobuf wire format to find a field in place.

use plugin_api::{Error, Result};

/// Each field's number and bytes: a varint as it is encoded, or a string or message without its length.
pub struct Message<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let field = take_field(&mut bytes);
            fields.push(
                field.ok_or_else(|| {
                    Error::failed("it is cut short, damaged, or not an ONNX file")
                })?,
            );
        }
        Ok(Self(fields))
    }

    pub fn all(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .iter()
            .filter(move |field| field.0 == number)
            .map(|field| field.1)
    }

    /// Empty if the field is absent.
    pub fn get(&self, number: u64) -> &'a [u8] {
        self.all(number).last().unwrap_or_default()
    }
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let key = take_varint(bytes).filter(|key| key >> 3 != 0)?;
    let length = match key & 7 {
        0 => varint_length(bytes)?,
        1 => 8,
        2 => take_varint(bytes)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, bytes.split_off(..length)?))
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let encoded = bytes.split_off(..varint_length(bytes)?)?;
    Some(
        encoded
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

fn varint_length(bytes: &[u8]) -> Option<usize> {
    Some(bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1)
}
