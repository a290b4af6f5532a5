//! Builds EPUBs, and shows documents in a form that is easy to compare.

use std::io::{Cursor, Write};

use descant_book::{Document, Hints};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const CONTAINER: &str = r#"<container><rootfiles>
    <rootfile full-path="OPS/book.opf" media-type="application/oebps-package+xml"/>
    </rootfiles></container>"#;

pub fn zip(entries: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_level(Some(1));
    for (name, contents) in entries {
        writer.start_file(name, options).unwrap();
        writer.write_all(contents).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// An EPUB that is being put together. Its pages and lists are in the folder `OPS`.
#[derive(Default)]
pub struct Epub {
    entries: Vec<(String, Vec<u8>)>,
    metadata: String,
    manifest: String,
    spine: String,
}

impl Epub {
    /// Adds an entry that the manifest does not list.
    pub fn entry(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.entries.push((name.into(), contents.as_ref().into()));
        self
    }

    pub fn item(mut self, name: &str, attributes: &str, contents: impl AsRef<[u8]>) -> Self {
        let link = name.replace(' ', "%20");
        self.manifest += &format!(r#"<item id="{name}" href="{link}" {attributes}/>"#);
        self.entry(&format!("OPS/{name}"), contents)
    }

    pub fn raw_page(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.spine += &format!(r#"<itemref idref="{name}"/>"#);
        self.item(name, r#"media-type="application/xhtml+xml""#, contents)
    }

    pub fn page(self, name: &str, body: &str) -> Self {
        let head = r#"<?xml version="1.0"?><html><head><title/><script src="a.js"/></head>"#;
        self.raw_page(name, format!("{head}<body>{body}</body></html>"))
    }

    /// Adds EPUB 3's contents list, with these `li` elements.
    pub fn navigation(self, items: &str) -> Self {
        let page = format!(
            r#"<html><body><nav epub:type="page-list"><a href="1.html">7</a></nav>
            <nav epub:type="toc"><ol>{items}</ol></nav></body></html>"#
        );
        self.item("nav.html", r#"properties="nav""#, page)
    }

    /// Adds EPUB 2's contents list, with these `navPoint` elements.
    pub fn ncx(self, points: &str) -> Self {
        let list = format!("<ncx><head><meta/></head><navMap>{points}</navMap></ncx>");
        self.item("toc.ncx", r#"media-type="application/x-dtbncx+xml""#, list)
    }

    pub fn metadata(mut self, elements: &str) -> Self {
        self.metadata += elements;
        self
    }

    pub fn build(self) -> Vec<u8> {
        let package = format!(
            "<package><metadata>{}</metadata><manifest>{}</manifest><spine>{}</spine></package>",
            self.metadata, self.manifest, self.spine
        );
        let whole = self
            .entry("mimetype", "application/epub+zip")
            .entry("META-INF/container.xml", CONTAINER)
            .entry("OPS/book.opf", package);
        zip(&whole.entries)
    }
}

pub fn try_read(bytes: impl AsRef<[u8]>, extension: &str) -> anyhow::Result<Document> {
    let hints = Hints {
        extension,
        ..Hints::default()
    };
    descant_book::read(Cursor::new(bytes), hints)
}

pub fn read(bytes: impl AsRef<[u8]>, extension: &str) -> Document {
    try_read(bytes, extension).unwrap()
}

#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, extension: &str, parts: &[&str]) {
    let message = format!("{:#}", try_read(bytes, extension).unwrap_err());
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

pub fn titles(document: &Document) -> Vec<&str> {
    let chapters = document.chapters.iter();
    chapters.map(|chapter| chapter.title.as_str()).collect()
}

/// Each chapter as `TITLE | WORDS`, where a space stands for each tag.
pub fn outline(document: &Document) -> Vec<String> {
    let mut lines = Vec::new();
    for chapter in &document.chapters {
        let between_tags = chapter.text.split(['<', '>']).step_by(2);
        let words: Vec<_> = between_tags.flat_map(str::split_whitespace).collect();
        lines.push(format!("{} | {}", chapter.title, words.join(" ")));
    }
    lines
}
