//! What `say` is to read: a text or a document, as chapters.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use descant_book::{Contents, Document, Hints, Markup, Metadata, TextEncoding, WrongEncoding};
use descant_text::file::without_stray_spaces;
use descant_text::{TextFormat, unwrap_lines};

use super::picked::PickedChapters;

/// A document of this many bytes is a book even if it has no chapters. It takes about ten minutes
/// to read aloud.
const MIN_BOOK_BYTES: usize = 10_000;

#[derive(Args)]
pub struct SourceFlags {
    /// The text. Left out, or -, it is read from standard input
    text: Option<String>,
    /// Read this EPUB, Markdown, HTML or plain text file
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The encoding of an old text file, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<TextEncoding>,
    /// Read only these chapters, such as 2,5-7,10-. --dry-run shows their numbers
    #[arg(long, value_name = "LIST")]
    chapters: Option<PickedChapters>,
}

/// The chapters that are to be read, and what is known about the whole.
pub struct Source {
    /// There is at least one.
    pub chapters: Vec<Chapter>,
    /// The number of chapters, with those that were not picked.
    pub chapter_count: usize,
    /// How every chapter's text is written.
    pub format: TextFormat,
    pub metadata: Metadata,
    pub is_epub: bool,
    /// The source is an EPUB, or a document that has chapters or is long.
    pub is_book: bool,
}

pub struct Chapter {
    /// Its place in the whole document, counted from 1.
    pub number: usize,
    pub title: String,
    /// With its heading and its markup.
    pub text: String,
}

impl SourceFlags {
    /// Reads the source. `format` is how the user says that the text is written.
    pub fn read(&self, format: TextFormat) -> Result<Source> {
        let mut source = if let Some(path) = &self.file
            && path != "-"
        {
            self.read_file(path, format)
                .with_context(|| format!("cannot read {}", path.display()))?
        } else if let Some(text) = &self.text
            && text != "-"
        {
            Source::of_text(text, format)
        } else {
            let asks_for_stdin = self.text.is_some() || self.file.is_some();
            ensure!(
                asks_for_stdin || !io::stdin().is_terminal(),
                "give the text as an argument, with --file, or on standard input"
            );
            self.read_stream(io::stdin(), "", format)
                .context("cannot read standard input")?
        };
        if let Some(picked) = &self.chapters {
            picked.check(source.chapter_count)?;
            source
                .chapters
                .retain(|chapter| picked.contains(chapter.number));
        }
        Ok(source)
    }

    fn read_file(&self, path: &Path, format: TextFormat) -> Result<Source> {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return self.read_stream(file, &extension, format);
        }
        let hints = self.hints(&extension, format);
        let mut source = Source::of_contents(descant_book::open(file, hints), hints, format)?;
        if source.is_book && source.metadata.title.is_none() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            source.metadata.title = Some(name.into());
        }
        Ok(source)
    }

    /// An EPUB is read from its end, so a pipe's contents are first taken into memory.
    fn read_stream(
        &self,
        mut stream: impl Read,
        extension: &str,
        format: TextFormat,
    ) -> Result<Source> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes)?;
        let hints = self.hints(extension, format);
        Source::of_contents(descant_book::open(Cursor::new(bytes), hints), hints, format)
    }

    fn hints<'a>(&self, extension: &'a str, format: TextFormat) -> Hints<'a> {
        let markup = match format {
            TextFormat::Auto | TextFormat::Verbatim => None,
            TextFormat::Markdown => Some(Markup::Markdown),
            TextFormat::Html => Some(Markup::Html),
            TextFormat::Ssml => Some(Markup::Ssml),
            TextFormat::Plain => Some(Markup::Plain),
        };
        Hints {
            extension,
            encoding: self.encoding,
            markup,
        }
    }
}

impl Source {
    fn of_text(text: &str, format: TextFormat) -> Self {
        Self {
            chapters: vec![Chapter {
                number: 1,
                title: untitled(1),
                text: without_stray_spaces(text),
            }],
            chapter_count: 1,
            format,
            metadata: Metadata::default(),
            is_epub: false,
            is_book: false,
        }
    }

    fn of_contents(contents: Result<Contents>, hints: Hints, format: TextFormat) -> Result<Self> {
        let text = match contents.map_err(suggest_encoding)? {
            Contents::Epub(document) => {
                ensure!(
                    !document.chapters.is_empty(),
                    "it has no text; its pages may be only pictures"
                );
                return Ok(Self::of_document(document, format));
            }
            Contents::Text(text) => text,
        };
        if format == TextFormat::Verbatim {
            return Ok(Self::of_text(&text, format));
        }
        let document = descant_book::split(&text, hints)?;
        // A text such as "Page 3" is all that its writer wants to hear.
        if document.chapters.is_empty() {
            return Ok(Self::of_text(&text, format));
        }
        Ok(Self::of_document(document, format))
    }

    fn of_document(document: Document, asked_format: TextFormat) -> Self {
        let format = match document.markup {
            Markup::Plain if asked_format == TextFormat::Plain => TextFormat::Plain,
            // Plain texts mark emphasis, lists and rules as Markdown does.
            Markup::Plain | Markup::Markdown => TextFormat::Markdown,
            Markup::Html => TextFormat::Html,
            Markup::Ssml => TextFormat::Ssml,
        };
        let mut chapters = Vec::new();
        for (number, mut chapter) in (1..).zip(document.chapters) {
            if document.markup == Markup::Plain {
                chapter.text = plain_text(&chapter, format);
            }
            let title = match &document.metadata.title {
                _ if !chapter.title.is_empty() => chapter.title,
                Some(title) if number == 1 => title.clone(),
                _ => untitled(number),
            };
            chapters.push(Chapter {
                number,
                title,
                text: chapter.text,
            });
        }
        let bytes: usize = chapters.iter().map(|chapter| chapter.text.len()).sum();
        Self {
            chapter_count: chapters.len(),
            format,
            metadata: document.metadata,
            is_epub: document.is_epub,
            is_book: document.is_epub || chapters.len() > 1 || bytes >= MIN_BOOK_BYTES,
            chapters,
        }
    }

    pub fn is_blank(&self) -> bool {
        let mut chapters = self.chapters.iter();
        chapters.all(|chapter| chapter.text.trim().is_empty())
    }

    /// The text of all the chapters, and the byte at which each one after the first starts.
    pub fn joined(&self) -> (String, Vec<usize>) {
        let mut text = self.chapters[0].text.clone();
        let mut starts = Vec::new();
        for chapter in &self.chapters[1..] {
            starts.push(text.len());
            text += &chapter.text;
        }
        (text, starts)
    }
}

/// A plain text's chapter, with its heading and with each paragraph on one line.
fn plain_text(chapter: &descant_book::Chapter, format: TextFormat) -> String {
    let body = without_stray_spaces(&unwrap_lines(&chapter.text));
    match &chapter.heading {
        None => body,
        Some(heading) if format == TextFormat::Markdown => format!("# {heading}\n\n{body}"),
        Some(heading) => format!("{heading}\n\n{body}"),
    }
}

fn untitled(number: usize) -> String {
    match number {
        1 => "Beginning".into(),
        _ => format!("Section {number}"),
    }
}

fn suggest_encoding(error: anyhow::Error) -> anyhow::Error {
    if error.is::<WrongEncoding>() {
        return anyhow!("{error}; name its encoding, as with `--encoding windows-1252`");
    }
    error
}
