//! Telling formats and encodings apart.

use std::io::Cursor;

use descant_book::{Hints, Markup, WrongEncoding};

use crate::support::*;

#[test]
fn other_formats_are_refused_by_name_whatever_they_are_called() {
    assert_refused(b"%PDF-1.7\n\xe2\xe3", "txt", &["PDF", "pdftotext"]);
    assert_refused(r"{\rtf1\ansi Hello there.\par}", "", &["RTF", "pandoc"]);
    let docx = zip(&[("word/document.xml".into(), vec![])]);
    assert_refused(docx, "epub", &["DOCX", "pandoc"]);
    assert_refused([&[0; 60][..], b"BOOKMOBI"].concat(), "azw3", &["Kindle"]);
}

#[test]
fn the_markup_follows_the_extension_or_else_the_text() {
    for (text, extension, markup) in [
        ("Rope.", "MD", Markup::Markdown),
        ("Rope.", "htm", Markup::Html),
        ("<!DOCTYPE html><p>Rope.", "txt", Markup::Html),
        (
            "<?xml version='1.0'?>\n<speak>Rope.</speak>",
            "",
            Markup::Ssml,
        ),
        ("> Rope and\n> water.", "txt", Markup::Markdown),
        ("# Rope\n\nWater.", "txt", Markup::Markdown),
        ("Rope\n====\n\n    Water.\n\n* Maps", "txt", Markup::Plain),
    ] {
        assert_eq!(read(text, extension).markup, markup, "{text}");
    }
}

#[test]
fn an_old_encoding_must_be_named_or_declared() {
    let bytes = b"\x93Gr\xfc\xdfe\x94\r\n";
    assert!(try_read(bytes, "txt").unwrap_err().is::<WrongEncoding>());
    assert!(
        try_read(b"H\0i\0", "txt")
            .unwrap_err()
            .is::<WrongEncoding>()
    );
    for name in ["cp1252", "Windows-1252", "latin-1"] {
        let hints = Hints {
            encoding: Some(name.parse().unwrap()),
            ..Hints::default()
        };
        let document = descant_book::read(Cursor::new(bytes), hints).unwrap();
        assert_eq!(document.chapters[0].text, "“Grüße”");
    }
    let page = [b"<meta charset=windows-1252><p>", &bytes[..]].concat();
    assert_eq!(outline(&read(page, "html")), [" | “Grüße”"]);
}
