//! Decodes a text file from the encoding that it was saved in.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;

/// How far into a file XML and HTML state their encoding.
const DECLARATION_BYTES: usize = 1024;

static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)<(?:\?xml[^>]*encoding|meta[^>]*charset)\s*=\s*["']?([a-z0-9_-]+)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// A text encoding. It is parsed from any name that web browsers know, such as `windows-1252`.
#[derive(Clone, Copy)]
pub struct TextEncoding(&'static Encoding);

impl FromStr for TextEncoding {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        // Python spells some names with other dashes, such as `latin-1` and `utf_16le`.
        let spellings = [
            name.into(),
            name.replace('_', "-"),
            name.replace(['-', '_'], ""),
        ];
        spellings
            .iter()
            .find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()))
            .map(Self)
            .ok_or("name an encoding, such as windows-1252, utf-16le, koi8-r, shift_jis or gb18030")
    }
}

/// The error for a text that is not valid in the encoding that it was taken to have.
#[derive(Debug)]
pub struct WrongEncoding(&'static Encoding);

impl fmt::Display for WrongEncoding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "it is not valid {}", self.0.name())
    }
}

impl std::error::Error for WrongEncoding {}

/// Decodes a file, and makes every line end `\n`.
///
/// A byte order mark decides the encoding, and then `given`. Without either, the text is UTF-8 if
/// it is valid as that, and otherwise has the encoding that it declares as XML or HTML.
pub fn decode(bytes: &[u8], given: Option<TextEncoding>) -> Result<String> {
    let encoding = match given {
        Some(TextEncoding(encoding)) => encoding,
        None if str::from_utf8(bytes).is_ok() => UTF_8,
        None => declared_encoding(bytes).unwrap_or(UTF_8),
    };
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    // Null characters are what UTF-16 with no byte order mark looks like, and a binary file too.
    let has_nulls = text.trim_end_matches('\0').contains('\0');
    ensure!(!is_malformed && !has_nulls, WrongEncoding(encoding));
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(DECLARATION_BYTES)]);
    let name = DECLARATION.captures(&start)?.get(1)?.as_str();
    Encoding::for_label_no_replacement(name.as_bytes()).map(Encoding::output_encoding)
}
