//! Tells a file's format from its contents.

use anyhow::{Result, bail};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use crate::document::Markup;

/// Where a Kindle book names its format.
const MOBI_SIGNATURE_OFFSET: usize = 60;

pub fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// Fails if a file that starts with these bytes has a format that is known and not read.
pub fn refuse_other_formats(start: &[u8]) -> Result<()> {
    let unmarked = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start);
    let signature = unmarked.trim_ascii_start();
    let is_mobi = start
        .get(MOBI_SIGNATURE_OFFSET..)
        .is_some_and(|rest| rest.starts_with(b"BOOKMOBI"));
    if signature.starts_with(b"%PDF-") {
        bail!("it is a PDF file; convert it first, as with `pdftotext book.pdf book.txt`");
    } else if signature.starts_with(b"{\\rtf") {
        bail!("it is an RTF file; convert it first, as with `pandoc book.rtf -o book.epub`");
    } else if signature.starts_with(b"\xd0\xcf\x11\xe0") {
        bail!(
            "it is a Word DOC file, or another file of Microsoft Office; convert it first, as with \
             `soffice --convert-to epub book.doc`"
        );
    } else if is_mobi {
        bail!(
            "it is a Kindle book (MOBI or AZW); if it has no DRM, convert it first, as with \
             calibre's `ebook-convert book.mobi book.epub`"
        );
    } else if signature.starts_with(b"\xeaDRMION") {
        bail!("it is a Kindle book that is locked with DRM; get a copy that has no DRM");
    }
    Ok(())
}

/// Fails if a zip archive with these entries is a document that is known and not read.
pub fn refuse_other_archives(has_entry: impl Fn(&str) -> bool) -> Result<()> {
    if has_entry("word/document.xml") {
        bail!("it is a DOCX file; convert it first, as with `pandoc book.docx -o book.epub`");
    } else if has_entry("content.xml") && has_entry("META-INF/manifest.xml") {
        bail!(
            "it is an OpenDocument (ODT) file; convert it first, as with \
             `pandoc book.odt -o book.epub`"
        );
    }
    Ok(())
}

/// The markup that a file's extension names, or else the one that its text shows.
pub fn markup(text: &str, extension: &str) -> Markup {
    let first_element = first_element(text).to_ascii_lowercase();
    match extension.to_ascii_lowercase().as_str() {
        "md" | "markdown" | "mdown" | "mkd" => Markup::Markdown,
        "html" | "htm" | "xhtml" => Markup::Html,
        "ssml" => Markup::Ssml,
        _ if first_element == "speak" => Markup::Ssml,
        _ if matches!(first_element.as_str(), "html" | "head" | "body") => Markup::Html,
        _ if has_markdown_blocks(text) => Markup::Markdown,
        _ => Markup::Plain,
    }
}

/// The name of the element that a text starts with, after any declarations and comments.
fn first_element(text: &str) -> &str {
    let mut rest = text.trim_start();
    if rest
        .get(..14)
        .is_some_and(|start| start.eq_ignore_ascii_case("<!doctype html"))
    {
        return "html";
    }
    while rest.starts_with("<?") || rest.starts_with("<!") {
        rest = rest.split_once('>').unwrap_or_default().1.trim_start();
    }
    let tag = rest.strip_prefix('<').unwrap_or_default();
    tag.split(|c: char| !c.is_alphanumeric())
        .next()
        .unwrap_or_default()
}

/// Whether a text has a block that only Markdown has. Plain prose has indented lines, lists and
/// underlined headings too, so those do not count.
fn has_markdown_blocks(text: &str) -> bool {
    let options = Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    let mut events = Parser::new_ext(text, options).into_offset_iter();
    events.any(|(event, range)| match event {
        Event::Start(Tag::Heading { .. }) => {
            text[range.clone()].starts_with('#') && text[range].contains(char::is_alphanumeric)
        }
        Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => text[range].starts_with('`'),
        Event::Start(Tag::MetadataBlock(_)) => range.start == 0,
        Event::Start(Tag::BlockQuote(_)) => text[range].contains("\n>"),
        Event::Start(Tag::Table(_)) => true,
        _ => false,
    })
}
