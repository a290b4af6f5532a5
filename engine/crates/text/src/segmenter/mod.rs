//! Cuts a text into the segments that a model speaks one by one.

mod clauses;
mod packer;

use clauses::Clauses;
use packer::Packer;
pub use packer::speaker_tag;
use plugin_api::text::Sentences;

use crate::chars::{count_line_ends, spoken_size_of_text};

/// How finely a text is cut.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Granularity {
    /// The text is one segment, byte for byte.
    Whole,
    /// A text of up to this size stays whole. A longer text is cut into runs of sentences, each of
    /// up to half this size. A character counts 1, and a CJK character or Hangul syllable counts 3.
    Passage(usize),
    /// Each sentence is a segment.
    Sentence,
    /// Sentences are cut further at commas, semicolons and colons, but never into tiny parts.
    Clause,
}

/// Cuts text that arrives in pieces, and gives each segment as soon as the segment is complete.
pub struct Segmenter {
    granularity: Granularity,
    /// The text so far, for as long as it may stay one segment.
    uncut: Option<UncutText>,
    previous: char,
    /// How many lines have ended in the current run of whitespace. `None` outside such a run.
    line_ends_in_gap: Option<usize>,
    sentences: Sentences,
    clauses: Clauses,
    packer: Packer,
}

#[derive(Default)]
struct UncutText {
    text: String,
    size: usize,
}

impl Segmenter {
    /// Makes a segmenter that is at the start of a text.
    pub fn new(granularity: Granularity) -> Self {
        let uncut = match granularity {
            Granularity::Whole | Granularity::Passage(_) => Some(UncutText::default()),
            Granularity::Sentence | Granularity::Clause => None,
        };
        let segment_size = match granularity {
            Granularity::Passage(max_size) => max_size / 2,
            _ => 0,
        };
        Self {
            granularity,
            uncut,
            previous: ' ',
            line_ends_in_gap: None,
            sentences: Sentences::default(),
            clauses: Clauses::default(),
            packer: Packer::new(segment_size),
        }
    }

    /// Takes the next piece of the text, and gives the segments that are now complete.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        if let Some(mut uncut) = self.uncut.take() {
            uncut.text.push_str(text);
            uncut.size += spoken_size_of_text(text);
            match self.granularity {
                Granularity::Passage(max_size) if uncut.size > max_size => self.cut(&uncut.text),
                _ => self.uncut = Some(uncut),
            }
        } else {
            self.cut(text);
        }
        self.packer.take_segments()
    }

    /// Gives the remaining segments, and starts afresh. An empty text has no segments.
    pub fn finish(&mut self) -> Vec<String> {
        self.end_paragraph();
        let mut ended = std::mem::replace(self, Self::new(self.granularity));
        match ended.uncut {
            Some(uncut) if !uncut.text.is_empty() => vec![uncut.text],
            _ => ended.packer.take_segments(),
        }
    }

    /// Feeds `text` to the splitter, with each run of whitespace as one space or one line end.
    fn cut(&mut self, text: &str) {
        for c in text.chars() {
            if c.is_whitespace() {
                let line_ends = self.line_ends_in_gap.get_or_insert(0);
                *line_ends += count_line_ends(self.previous, c);
                if *line_ends > 1 {
                    self.end_paragraph();
                }
            } else {
                match self.line_ends_in_gap.take() {
                    Some(0) => self.feed_splitter(' '),
                    Some(_) => self.feed_splitter('\n'),
                    None => {}
                }
                self.feed_splitter(c);
            }
            self.previous = c;
        }
    }

    fn feed_splitter(&mut self, c: char) {
        let parts = match self.granularity {
            Granularity::Clause => self.clauses.push(c),
            _ => self.sentences.push(c.encode_utf8(&mut [0; 4])),
        };
        for part in parts {
            self.packer.add(&part);
        }
    }

    fn end_paragraph(&mut self) {
        let last_part = match self.granularity {
            Granularity::Clause => self.clauses.finish(),
            _ => self.sentences.finish(),
        };
        if let Some(part) = last_part {
            self.packer.add(&part);
        }
        self.packer.end_segment();
    }
}
