//! `engine say` on documents: chapters, tags, loudness, dry runs and refusals.

use std::io::{Cursor, Write};
use std::process::Command;

use serde_json::Value;

use crate::http::WAV_HEADER;
use crate::loudness::{assert_loudness, tone};
use crate::plugins::{toy_deployment, toy_text};
use crate::support::*;

const PLAIN_BOOK: &str = "Title: The Ferry\n\n*** START OF THE PROJECT GUTENBERG EBOOK THE FERRY ***\n\n\
    Contents\n\nChapter I\nChapter II\nChapter III\n\n\
    Chapter I\n\nWe left at\n\n12\n\nseven.\n\nChapter II\n\nIt _rained_.\n\nChapter III\n\nWe came home.\n\n\
    *** END OF THE PROJECT GUTENBERG EBOOK THE FERRY ***\n\nThe licence.\n";

/// A folder with a deploy file for the toy.
struct Desk {
    folder: Folder,
    config: String,
}

impl Desk {
    fn new() -> Self {
        let folder = Folder::empty();
        let config = toy_deployment(&folder, "");
        Self { folder, config }
    }

    fn say(&self, name: &str, contents: impl AsRef<[u8]>, flags: &[&str]) -> Command {
        let file = self.folder.write(name, contents);
        let mut command = engine(&["say", "--config", &self.config, "--file", &file]);
        command.args(flags).current_dir(self.folder.path());
        command
    }

    fn dry_run(&self, name: &str, contents: impl AsRef<[u8]>, flags: &[&str]) -> String {
        String::from_utf8(succeeds(self.say(name, contents, flags).arg("--dry-run"))).unwrap()
    }

    fn samples(&self, name: &str) -> Vec<f32> {
        floats(&self.folder.read(name)[WAV_HEADER..])
    }

    /// What ffprobe reads in a file. `None` if ffprobe is not installed.
    fn probe(&self, name: &str) -> Option<Value> {
        let flags = "-v error -show_format -show_chapters -show_streams -of json";
        let mut ffprobe = Command::new("ffprobe");
        ffprobe.args(flags.split(' ')).arg(self.folder.join(name));
        let output = needs(ffprobe.output().ok(), "ffprobe")?;
        Some(serde_json::from_slice(&output.stdout).unwrap())
    }
}

/// An EPUB with a cover, and a page for each title and text.
fn epub(chapters: &[(&str, &str)]) -> Vec<u8> {
    let mut cover = Cursor::new(Vec::new());
    image::RgbImage::new(6, 8)
        .write_to(&mut cover, image::ImageFormat::Png)
        .unwrap();
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, contents: &[u8]| {
        zip.start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(contents).unwrap();
    };
    let mut pages = String::new();
    let mut links = String::new();
    for (index, (title, text)) in chapters.iter().enumerate() {
        add(&format!("{index}.html"), text.as_bytes());
        pages += &format!(r#"<item id="{index}" href="{index}.html"/><itemref idref="{index}"/>"#);
        links += &format!(r#"<li><a href="{index}.html">{title}</a></li>"#);
    }
    let package = format!(
        r#"<package><dc:title>The Ferry</dc:title><dc:creator>Ann Lée</dc:creator>{pages}
        <item href="nav.html" properties="nav"/><item href="cover.png" media-type="image/png"/></package>"#
    );
    add("book.opf", package.as_bytes());
    add("nav.html", format!("<nav>{links}</nav>").as_bytes());
    add("cover.png", cover.get_ref());
    add(
        "META-INF/container.xml",
        br#"<rootfile full-path="book.opf"/>"#,
    );
    zip.finish().unwrap().into_inner()
}

fn two_chapters() -> Vec<u8> {
    epub(&[
        ("Rope / Water?", "<p>We left. [pause 3s] Late.</p>"),
        ("Grüße", "<p>We came home. [pause 1s] Early.</p>"),
    ])
}

/// The words in the toy's audio, with one space for each silence.
fn words_in(samples: &[f32]) -> String {
    let text = toy_text(samples).replace('_', " ");
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn an_epub_becomes_one_file_with_its_chapters_tags_and_cover() {
    let desk = Desk::new();
    for (name, flags) in [
        ("out.m4b", &[][..]),
        ("book.m4a", &["-o", "book.m4a"]),
        ("book.mp3", &["-o", "book.mp3"]),
    ] {
        let exit = run(&mut desk.say("book.epub", two_chapters(), flags), b"");
        assert_mentions(&exit.stderr, &["chapter 2 of 2: Grüße", "wrote", name]);
        let Some(file) = desk.probe(name) else {
            return;
        };
        assert_eq!(file["format"]["tags"]["title"], "The Ferry");
        assert_eq!(file["format"]["tags"]["artist"], "Ann Lée");
        let streams = file["streams"].as_array().unwrap();
        assert!(streams.iter().any(|stream| stream["height"] == 8), "{name}");
        let [first, second] = &file["chapters"].as_array().unwrap()[..] else {
            panic!("{file}");
        };
        assert_eq!(first["tags"]["title"], "Rope / Water?");
        assert_eq!(second["tags"]["title"], "Grüße");
        // The first chapter has its own pause, and 1.5 s of the silence between the chapters.
        let start: f64 = second["start_time"].as_str().unwrap().parse().unwrap();
        assert!((start - 4.5).abs() < 0.05, "{name}: {start}");
    }
}

#[test]
fn a_folder_gets_a_tagged_file_for_each_chapter() {
    let desk = Desk::new();
    let say = |flags: &[&str]| succeeds(&mut desk.say("book.epub", two_chapters(), flags));
    say(&["-o", "wav/", "--format", "wav", "--loudness", "off"]);
    let words =
        ["wav/01 Rope Water.wav", "wav/02 Grüße.wav"].map(|name| words_in(&desk.samples(name)));
    assert_eq!(words, ["We left. Late.", "We came home. Early."]);
    assert_eq!(
        std::fs::read_dir(desk.folder.join("wav")).unwrap().count(),
        2
    );

    say(&["-o", "mp3/", "--chapters", "2", "--author", "Bo"]);
    assert_eq!(
        std::fs::read_dir(desk.folder.join("mp3")).unwrap().count(),
        1
    );
    if let Some(file) = desk.probe("mp3/02 Grüße.mp3") {
        let tags = ["title", "album", "artist", "track"].map(|name| &file["format"]["tags"][name]);
        assert_eq!(tags, ["Grüße", "The Ferry", "Bo", "2/2"]);
    }
}

#[test]
fn a_dry_run_prints_the_words_that_are_then_spoken() {
    let desk = Desk::new();
    let printed = desk.dry_run("book.txt", PLAIN_BOOK, &["--chapters", "1,3-"]);
    let (list, text) = printed.split_once("===").unwrap();
    assert_mentions(
        list,
        &["The Ferry", "1. Chapter I (6 words)", "3. Chapter III"],
    );
    assert!(!list.contains("2."));
    assert!(!std::path::Path::new(&desk.folder.join("out.wav")).exists());

    let flags = ["--chapters", "1,3-", "--loudness", "off"];
    succeeds(&mut desk.say("book.txt", PLAIN_BOOK, &flags));
    let lines = text.lines().filter(|line| !line.ends_with("==="));
    let printed_words = Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ");
    assert_eq!(words_in(&desk.samples("out.wav")), printed_words);
    assert_eq!(
        printed_words.replace('.', ""),
        "Chapter one We left at seven Chapter three We came home"
    );
}

#[test]
fn markdown_and_html_give_the_same_book() {
    let desk = Desk::new();
    let markdown = "# One\n\nWe *left*.\n\n# Two\n\nSee [the map](https://example.org).";
    let html = "<h1>One</h1><p>We <i>left</i>.<h1>Two</h1>See <a href=x>the map</a>.";
    let printed = desk.dry_run("book.md", markdown, &[]);
    assert_mentions(&printed, &["=== 2. Two ===", "We left.", "See the map."]);
    assert_eq!(desk.dry_run("book.html", html, &[]), printed);
}

#[test]
fn markup_that_a_chapter_leaves_open_does_not_reach_the_next() {
    let book = "# One\n\n<div hidden>\n\n# Two\n\nWe left.";
    assert_mentions(&Desk::new().dry_run("book.md", book, &[]), &["We left."]);
}

#[test]
fn a_book_is_levelled_with_one_gain_and_a_short_text_is_not() {
    let desk = Desk::new();
    let book = epub(&[("Loud", &tone("0z", 3)), ("Quiet", &tone("ac", 1))]);
    let mut outputs = Vec::new();
    for flags in [&[][..], &["--loudness", "-30"], &["--loudness", "off"]] {
        succeeds(desk.say("book.epub", &book, flags).args(["-o", "book.wav"]));
        outputs.push(desk.samples("book.wav"));
    }
    let [usual, quiet, natural] = &outputs[..] else {
        unreachable!()
    };
    assert_loudness(usual, -19.0);
    assert_loudness(quiet, -30.0);
    let gain_at = |index: usize| quiet[index] / natural[index];
    assert!((gain_at(natural.len() - 1) / gain_at(0) - 1.0).abs() < 0.01);

    succeeds(&mut desk.say("note.txt", "We left.", &[]));
    assert_eq!(toy_text(&desk.samples("out.wav")), "We left.");
}

#[test]
fn an_old_text_is_read_once_its_encoding_is_named() {
    let desk = Desk::new();
    let text = b"Caf\xe9 \x93Gr\xfc\xdfe\x94.\r\n";
    let error = fails(&mut desk.say("old.txt", text, &[]));
    assert_mentions(&error, &["old.txt", "--encoding windows-1252"]);
    let printed = desk.dry_run("old.txt", text, &["--encoding", "cp1252"]);
    assert_mentions(&printed, &["Café “Grüße”."]);
}

#[test]
fn what_cannot_be_read_or_written_is_refused_by_name() {
    let desk = Desk::new();
    let book = two_chapters();
    for (name, contents, flags, hint) in [
        ("note.rtf", &br"{\rtf1\ansi Hi.\par}"[..], &[][..], "RTF"),
        ("paper.pdf", b"%PDF-1.7", &[], "pdftotext"),
        ("cut.epub", &book[..book.len() / 2], &[], "damaged EPUB"),
        (
            "comic.epub",
            &epub(&[("One", "<img src=a>")]),
            &[],
            "has no text",
        ),
        ("book.epub", &book, &["--chapters", "2-3"], "no chapter 3"),
        (
            "book.epub",
            &book,
            &["--cover", "deploy.toml"],
            "JPEG or PNG",
        ),
        (
            "book.epub",
            &book,
            &["--title", "A", "-o", "out.wav"],
            "M4B, M4A or MP3",
        ),
        (
            "book.epub",
            &book,
            &["--subtitles", "a.srt", "-o", "out/"],
            "one file",
        ),
        ("book.epub", &book, &["--loudness", "19"], "loudness"),
    ] {
        assert_mentions(&fails(&mut desk.say(name, contents, flags)), &[hint]);
    }
    assert!(!std::path::Path::new(&desk.folder.join("out.m4b")).exists());
}
