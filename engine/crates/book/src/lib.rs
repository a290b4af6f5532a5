//! Finds the chapters of a document that is to be read aloud.
//!
//! [`read`] takes EPUB 2 and 3, HTML, Markdown and plain text. Each chapter keeps its markup, which
//! the session then turns into speech as it does for any request.

#![warn(missing_docs)]

mod document;
mod encoding;
mod epub;
mod gutenberg;
mod headings;
mod html;
mod markdown;
mod plain;
mod sniff;

use std::io::{Read, Seek};

use anyhow::{Result, ensure};
pub use document::{Chapter, Document, Markup, Metadata};
pub use encoding::{TextEncoding, WrongEncoding};

/// The size of the largest file that is read as text.
const MAX_TEXT_BYTES: u64 = 256 << 20;
/// How much of a file's start is looked at to tell its format.
const SIGNATURE_BYTES: u64 = 1024;

/// What is known about a file, apart from its contents.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// The file's extension, without its dot.
    pub extension: &'a str,
    /// The encoding of a text that is not UTF-8 and has no byte order mark.
    pub encoding: Option<TextEncoding>,
    /// The markup of a file that is not an EPUB. With `None`, its extension and contents decide.
    pub markup: Option<Markup>,
}

/// What a file holds.
pub enum Contents {
    /// An EPUB, which has been read.
    Epub(Document),
    /// A decoded text, for [`split`].
    Text(String),
}

/// Reads a document and finds its chapters. An error is a sentence that calls the file "it".
pub fn read(file: impl Read + Seek, hints: Hints) -> Result<Document> {
    match open(file, hints)? {
        Contents::Epub(document) => Ok(document),
        Contents::Text(text) => split(&text, hints),
    }
}

/// Reads an EPUB or decodes a text, and refuses any other format by its name.
pub fn open(mut file: impl Read + Seek, hints: Hints) -> Result<Contents> {
    let mut bytes = Vec::new();
    (&mut file).take(SIGNATURE_BYTES).read_to_end(&mut bytes)?;
    if sniff::is_zip(&bytes) {
        return epub::read(file).map(Contents::Epub);
    }
    sniff::refuse_other_formats(&bytes)?;
    ensure!(
        !hints.extension.eq_ignore_ascii_case("epub"),
        "it is a damaged EPUB: it is not a zip archive"
    );
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        "it is larger than {} MiB, the limit for a text",
        MAX_TEXT_BYTES >> 20
    );
    encoding::decode(&bytes, hints.encoding).map(Contents::Text)
}

/// Finds the chapters of a decoded text.
pub fn split(text: &str, hints: Hints) -> Result<Document> {
    let markup = hints
        .markup
        .unwrap_or_else(|| sniff::markup(text, hints.extension));
    let (chapters, metadata) = match markup {
        Markup::Plain => plain::read(text),
        Markup::Markdown => markdown::read(text),
        Markup::Html => html::read(text)?,
        Markup::Ssml => (vec![Chapter::new("", text.into())], Metadata::default()),
    };
    Ok(Document {
        markup,
        chapters,
        metadata,
        is_epub: false,
    })
}
