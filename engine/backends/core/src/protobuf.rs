//! Reads the protobuf wire format in place, for ONNX files.
//!
//! Every value is a slice of the input. So a reader allocates nothing, never touches the bytes of a
//! weight that it skips, and can tell where in the file a value lies. `prost` is not used because
//! it builds the whole message tree, which a hostile file can make far larger than itself, and it
//! does not say where a number was stored.

use std::fmt;

const WIRE_VARINT: u64 = 0;
const WIRE_FIXED_64: u64 = 1;
const WIRE_LENGTH_DELIMITED: u64 = 2;
const WIRE_FIXED_32: u64 = 5;
const MAX_VARINT_BYTES: usize = 10;

/// The input is cut short, or is not valid protobuf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DecodeError;

impl fmt::Display for DecodeError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("its protobuf is cut short or damaged")
    }
}

impl std::error::Error for DecodeError {}

type Result<T> = std::result::Result<T, DecodeError>;

/// An encoded message. Each look-up scans the message's own fields, and fails if one is damaged.
#[derive(Clone, Copy)]
pub struct Message<'a>(&'a [u8]);

/// One occurrence of a field in a message.
pub struct Field<'a> {
    /// The field's number in the `.proto` file.
    pub number: u64,
    /// The field's contents, by wire type.
    pub value: Value<'a>,
}

/// The contents of a field.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// An integer, an enum or a bool.
    Varint {
        /// The decoded number.
        value: u64,
        /// The bytes of the input that hold the number.
        encoded: &'a [u8],
    },
    /// A string, a nested message or packed numbers, without the length in front.
    Bytes(&'a [u8]),
    /// A number of 32 or 64 bits, which no reader needs.
    Fixed,
}

impl<'a> Message<'a> {
    /// Wraps encoded bytes. Nothing is checked until a field is read.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Every field, in the order stored. The iterator ends after its first error.
    pub fn fields(self) -> impl Iterator<Item = Result<Field<'a>>> {
        read_all(self.0, read_field)
    }

    /// Every value of a length-delimited field. A value of another wire type is an error.
    pub fn repeated(self, number: u64) -> impl Iterator<Item = Result<&'a [u8]>> {
        self.fields().filter_map(move |field| match field {
            Ok(field) if field.number != number => None,
            Ok(Field {
                value: Value::Bytes(bytes),
                ..
            }) => Some(Ok(bytes)),
            _ => Some(Err(DecodeError)),
        })
    }

    /// Every value of a field that holds messages.
    pub fn messages(self, number: u64) -> impl Iterator<Item = Result<Message<'a>>> {
        self.repeated(number).map(|bytes| bytes.map(Message))
    }

    /// The value of a singular length-delimited field. The last one wins, as protobuf prescribes.
    pub fn bytes(self, number: u64) -> Result<Option<&'a [u8]>> {
        let mut last = None;
        for bytes in self.repeated(number) {
            last = Some(bytes?);
        }
        Ok(last)
    }

    /// The value of a string field, which is empty if the field is absent.
    pub fn string(self, number: u64) -> Result<&'a str> {
        let bytes = self.bytes(number)?.unwrap_or_default();
        str::from_utf8(bytes).map_err(|_| DecodeError)
    }
}

impl<'a> Value<'a> {
    /// The numbers in one occurrence of a repeated integer field, whether or not it is packed.
    pub fn varints(self) -> impl Iterator<Item = Result<u64>> + use<'a> {
        let bytes = match self {
            Self::Varint { encoded, .. } => encoded,
            Self::Bytes(packed) => packed,
            Self::Fixed => &[],
        };
        read_all(bytes, read_varint)
    }
}

/// Where `part`, which must be a slice of `whole`, starts in `whole`.
pub fn offset_in(whole: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// Calls `read` until the input is used up or `read` fails.
fn read_all<'a, T>(
    mut input: &'a [u8],
    read: impl Fn(&mut &'a [u8]) -> Result<T>,
) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        if input.is_empty() {
            return None;
        }
        let item = read(&mut input);
        if item.is_err() {
            input = &[];
        }
        Some(item)
    })
}

fn read_field<'a>(input: &mut &'a [u8]) -> Result<Field<'a>> {
    let tag = read_varint(input)?;
    let number = tag >> 3;
    let wire_type = tag & 7;
    if number == 0 {
        return Err(DecodeError);
    }
    let value = match wire_type {
        WIRE_VARINT => {
            let encoded = take_varint(input)?;
            let value = decode_varint(encoded);
            Value::Varint { value, encoded }
        }
        WIRE_LENGTH_DELIMITED => {
            let len = usize::try_from(read_varint(input)?).map_err(|_| DecodeError)?;
            Value::Bytes(take(input, len)?)
        }
        WIRE_FIXED_64 => {
            take(input, 8)?;
            Value::Fixed
        }
        WIRE_FIXED_32 => {
            take(input, 4)?;
            Value::Fixed
        }
        _ => return Err(DecodeError),
    };
    Ok(Field { number, value })
}

fn read_varint(input: &mut &[u8]) -> Result<u64> {
    take_varint(input).map(decode_varint)
}

/// Takes the bytes of one varint. Every byte but the last has its high bit set.
fn take_varint<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let mut bytes = input.iter().take(MAX_VARINT_BYTES);
    let last = bytes.position(|&byte| byte < 0x80).ok_or(DecodeError)?;
    take(input, last + 1)
}

/// Each byte holds seven bits, and the lowest bits come first.
fn decode_varint(encoded: &[u8]) -> u64 {
    let mut value = 0;
    for byte in encoded.iter().rev() {
        value = (value << 7) | u64::from(byte & 0x7f);
    }
    value
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    input.split_off(..len).ok_or(DecodeError)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_of_a_singular_field_wins_and_is_borrowed() {
        let bytes = b"\x0a\x01a\x10\x07\x0a\x02bc";
        let value = Message::new(bytes).bytes(1).unwrap().unwrap();
        assert_eq!(value, b"bc");
        assert_eq!(offset_in(bytes, value), 7);
    }

    #[test]
    fn integers_are_read_whether_or_not_they_are_packed() {
        let mut integers = Vec::new();
        for field in Message::new(b"\x08\x05\x0a\x03\xac\x02\x01").fields() {
            integers.extend(field.unwrap().value.varints());
        }
        assert_eq!(integers, [Ok(5), Ok(300), Ok(1)]);
    }

    #[test]
    fn a_damaged_message_gives_one_error_and_ends() {
        let cut_short = b"\x0a\x05ab";
        let field_zero = b"\x00\x00";
        let group = b"\x0b";
        let endless_varint = [0xff; 11];
        for bytes in [&cut_short[..], field_zero, group, &endless_varint] {
            let mut fields = Message::new(bytes).fields();
            assert!(fields.next().unwrap().is_err(), "{bytes:?}");
            assert!(fields.next().is_none(), "{bytes:?}");
        }
    }

    #[test]
    fn an_integer_is_not_read_as_bytes() {
        assert_eq!(Message::new(b"\x08\x01").bytes(1), Err(DecodeError));
    }
}
