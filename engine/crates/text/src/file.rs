//! Text files as editors save them.

use std::io::{Error, ErrorKind, Result};
use std::path::Path;

pub fn read(path: &Path) -> Result<String> {
    decode(&std::fs::read(path)?)
}

/// UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and every line end becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let invalid = |problem: String| {
        Error::new(
            ErrorKind::InvalidData,
            format!("{problem}; save it as UTF-8"),
        )
    };
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit))
            .map(|letter| letter.ok())
            .collect::<Option<String>>();
        text.filter(|_| odd.is_empty())
            .ok_or_else(|| invalid("it is damaged UTF-16".into()))
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.into()).map_err(|error| {
            let line = 1 + bytes[..error.utf8_error().valid_up_to()]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count();
            invalid(format!("line {line} is not UTF-8"))
        })?,
    };
    if text.contains('\0') {
        return Err(invalid(
            "it holds NUL bytes, so it is binary or in an unmarked encoding".into(),
        ));
    }
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// Drops what editors leave behind unseen, and a tokenizer would take as meant: spaces around the text and at the ends
/// of lines, and no-break spaces in place of plain ones.
pub fn without_stray_spaces(text: &str) -> String {
    let lines: Vec<_> = text.trim().lines().map(str::trim_end).collect();
    lines.join("\n").replace(['\u{a0}', '\u{202f}'], " ")
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let marked = "\u{feff}Grüße\r\n🙂\r";
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "Grüße\n🙂\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_the_cause() {
        assert!(
            decode(b"fine\nGr\xfc\xdfe")
                .unwrap_err()
                .to_string()
                .starts_with("line 2 is not UTF-8")
        );
        assert!(decode(b"H\0i\0").unwrap_err().to_string().contains("NUL"));
    }
}
