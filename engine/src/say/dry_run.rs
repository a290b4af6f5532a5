//! `--dry-run`: prints a source's chapters, and the words that would be spoken.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write as _};

use anyhow::{Result, anyhow};
use descant_audio::Tags;
use descant_text::{PreparerSettings, words_to_speak};

use super::source::Source;

/// Prints to standard output. A reader that stops early, as `head` does, is no error.
pub fn print(source: &Source, tags: &Tags, settings: &PreparerSettings) -> Result<()> {
    let listing = listing(source, tags, settings)?;
    match io::stdout().write_all(listing.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// The tags and the list of chapters, and then each chapter's words. A text that is no book gives
/// only its words.
fn listing(source: &Source, tags: &Tags, settings: &PreparerSettings) -> Result<String> {
    let mut list = String::new();
    for (name, value) in [("Title", &tags.title), ("Author", &tags.author)] {
        if let Some(value) = value {
            writeln!(list, "{name}: {value}")?;
        }
    }
    let mut texts = String::new();
    for chapter in &source.chapters {
        let (number, title) = (chapter.number, &chapter.title);
        let words = words_to_speak(&chapter.text, settings)
            .map_err(|problem| anyhow!("chapter {number} {problem}"))?;
        if !source.is_book {
            return Ok(words + "\n");
        }
        let count = words.split_whitespace().count();
        writeln!(list, "{number:4}. {title} ({count} words)")?;
        writeln!(texts, "\n=== {number}. {title} ===\n\n{words}")?;
    }
    Ok(list + &texts)
}
