//! Finds the header and the licence that Project Gutenberg puts around a book.

use std::sync::LazyLock;

use regex::Regex;

use crate::document::{Metadata, non_blank};

/// The line that ends the header, with any credit for the transcription after it, and the lines
/// that may begin the licence.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xim)
        (?<start>
            (?: \*{3} \s* start \s+ of \s+ th(?:e|is) \s+ project \s+ gutenberg [^*]* \*{3}
              | ^ \*end\* \s* the \s small \s print .* )
            (?: \s* (?: produced | e-?text \s prepared | transcribed ) \s (?: by | from ) \s
                (?: .+ \n? )* )?
        )
        | \*{3} \s* end \s+ of \s+ th(?:e|is) \s+ project \s+ gutenberg
        | ^ \s* end \s of \s (?: th(?:e|is) \s )? project \s gutenberg";
    Regex::new(pattern).expect("the pattern is valid")
});

static PAGE_TITLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?i)^the project gutenberg e-?(?:book|text) of (?<title>.+?)(?:, by (?<author>.+))?$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Follows a text that comes in pieces, and keeps only what lies between the markers.
#[derive(Default)]
pub struct Filter {
    has_seen_marker: bool,
    is_in_licence: bool,
}

/// What is left of one piece of a text.
#[derive(Default)]
pub struct Kept {
    pub text: String,
    /// The header ended in this piece, at this byte. All the pieces before it were header too.
    pub header_end: Option<usize>,
}

impl Filter {
    pub fn push(&mut self, piece: &str) -> Kept {
        let mut kept = Kept::default();
        let mut position = 0;
        for marker in MARKER.captures_iter(piece) {
            let range = marker.get_match().range();
            let is_start = marker.name("start").is_some();
            if is_start && !self.has_seen_marker {
                kept.header_end = Some(range.start);
            } else if !self.is_in_licence {
                kept.text += &piece[position..range.start];
            }
            self.has_seen_marker = true;
            self.is_in_licence = !is_start;
            position = range.end;
        }
        if !self.is_in_licence {
            kept.text += &piece[position..];
        }
        kept
    }
}

/// The book in a whole text, and the title and author that its header gives.
pub fn strip(text: &str) -> (String, Metadata) {
    let kept = Filter::default().push(text);
    let header = &text[..kept.header_end.unwrap_or(0)];
    let field = |name| {
        let value = header.lines().find_map(|line| line.strip_prefix(name))?;
        non_blank(value)
    };
    let metadata = Metadata {
        title: field("Title:"),
        author: field("Author:"),
        ..Metadata::default()
    };
    (kept.text, metadata)
}

/// Takes the book's own title, and its author if none is known, from a title such as "The Project
/// Gutenberg eBook of Emma, by Jane Austen".
pub fn without_own_name(mut metadata: Metadata) -> Metadata {
    let title = metadata.title.clone().unwrap_or_default();
    if let Some(parts) = PAGE_TITLE.captures(&title) {
        let author = parts.name("author").map(|name| name.as_str().into());
        metadata.title = Some(parts["title"].into());
        metadata.author = metadata.author.or(author);
    }
    metadata
}
