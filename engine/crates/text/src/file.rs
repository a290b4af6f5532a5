//! Reads text files as editors save them.

use std::io::{Error, ErrorKind, Result};
use std::path::Path;

const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Reads a whole file, and decodes it with [`decode`].
pub fn read(path: &Path) -> Result<String> {
    decode(&std::fs::read(path)?)
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
///
/// The mark is dropped, and every line end becomes `\n`. Malformed text is an error.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let message = format!("it is not valid {}; save it as UTF-8", encoding.name());
        return Err(Error::new(ErrorKind::InvalidData, message));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Drops the spaces around the text and at the ends of its lines, and makes no-break spaces plain.
///
/// Editors leave such spaces behind unseen, and a tokenizer would take them as meant.
pub fn without_stray_spaces(text: &str) -> String {
    let lines: Vec<_> = text.trim().lines().map(str::trim_end).collect();
    lines.join("\n").replace(NO_BREAK_SPACES, " ")
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let unmarked = "Grüße\r\n🙂\r";
        let marked = format!("\u{feff}{unmarked}");
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [unmarked.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "Grüße\n🙂\n");
        }
    }

    #[test]
    fn latin_1_is_refused() {
        let error = decode(b"fine\nGr\xfc\xdfe").unwrap_err();
        assert_eq!(error.to_string(), "it is not valid UTF-8; save it as UTF-8");
    }

    #[test]
    fn damaged_utf_16_is_refused() {
        let odd_length: &[u8] = b"\xff\xfeH\0i";
        let lone_surrogate = b"\xff\xfe\0\xd8";
        for bytes in [odd_length, lone_surrogate] {
            let message = decode(bytes).unwrap_err().to_string();
            assert_eq!(message, "it is not valid UTF-16LE; save it as UTF-8");
        }
    }
}
