//! Cuts a text into the segments that a model speaks one by one.

use std::mem::take;

use plugin_api::text::Sentences;

use crate::clauses::Clauses;
use crate::letters::{append, line_ends, size_of_text};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Granularity {
    /// One segment, byte for byte.
    Whole,
    /// As `Whole` up to this size, and beyond it runs of sentences of up to half of it. A character counts 1, and a CJK
    /// character or Hangul syllable 3.
    Passage(usize),
    Sentence,
    Clause,
}

pub struct Segmenter {
    granularity: Granularity,
    /// The text so far and its size, for as long as it may stay whole.
    whole: Option<(String, usize)>,
    last: char,
    /// The line ends in the current run of spaces, if there is one.
    gap: Option<usize>,
    sentences: Sentences,
    clauses: Clauses,
    segments: Segments,
}

impl Segmenter {
    pub fn new(granularity: Granularity) -> Self {
        let (whole, room) = match granularity {
            Granularity::Whole => (Some(Default::default()), 0),
            Granularity::Passage(most) => (Some(Default::default()), most / 2),
            Granularity::Sentence | Granularity::Clause => (None, 0),
        };
        let (sentences, clauses) = Default::default();
        Self {
            granularity,
            whole,
            last: ' ',
            gap: None,
            sentences,
            clauses,
            segments: Segments::new(room),
        }
    }

    /// Gives the segments that are now complete.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        match self.whole.take() {
            Some((whole, size)) => {
                match (whole + text, size + size_of_text(text), self.granularity) {
                    (whole, size, Granularity::Passage(most)) if size > most => self.cut(&whole),
                    (whole, size, _) => self.whole = Some((whole, size)),
                }
            }
            None => self.cut(text),
        }
        take(&mut self.segments.ready)
    }

    /// Gives the rest, and starts afresh. An empty text has no segments.
    pub fn finish(&mut self) -> Vec<String> {
        self.end_paragraph();
        let ended = std::mem::replace(self, Self::new(self.granularity));
        match ended.whole {
            Some((whole, _)) if !whole.is_empty() => vec![whole],
            _ => ended.segments.ready,
        }
    }

    /// Passes each run of spaces on as one space or one line end.
    fn cut(&mut self, text: &str) {
        for c in text.chars() {
            if c.is_whitespace() {
                let lines = self.gap.unwrap_or(0) + line_ends(self.last, c);
                self.gap = Some(lines);
                if lines > 1 {
                    self.end_paragraph();
                }
            } else {
                if let Some(lines) = self.gap.take() {
                    self.split(if lines == 0 { ' ' } else { '\n' });
                }
                self.split(c);
            }
            self.last = c;
        }
    }

    fn split(&mut self, c: char) {
        let parts = match self.granularity {
            Granularity::Clause => self.clauses.push(c),
            _ => self.sentences.push(c.encode_utf8(&mut [0; 4])),
        };
        parts.iter().for_each(|part| self.segments.add(part));
    }

    fn end_paragraph(&mut self) {
        if let Some(rest) = self.sentences.finish().or_else(|| self.clauses.finish()) {
            self.segments.add(&rest);
        }
        self.segments.close();
    }
}

/// Gathers sentences into segments, each of which starts with its speaker's tag.
#[derive(Default)]
struct Segments {
    room: usize,
    open: String,
    size: usize,
    speaker: String,
    /// The speaker was named in a stretch that was dropped.
    is_speaker_unsaid: bool,
    ready: Vec<String>,
}

impl Segments {
    fn new(room: usize) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    fn add(&mut self, wrapped: &str) {
        let mut sentence = String::new();
        wrapped
            .lines()
            .filter(|line| !is_rule(line))
            .for_each(|line| append(&mut sentence, line));
        let tags = Vec::from_iter(
            sentence
                .match_indices('[')
                .filter_map(|(at, _)| speaker_tag(&sentence[at..])),
        );
        let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).count();
        if letters(&sentence) > tags.iter().map(|tag| letters(tag)).sum() {
            let size = size_of_text(&sentence);
            if self.size + size > self.room {
                self.close();
            }
            if (take(&mut self.is_speaker_unsaid) || self.open.is_empty())
                && speaker_tag(&sentence).is_none()
            {
                append(&mut self.open, &self.speaker);
                self.size += self.speaker.len();
            }
            append(&mut self.open, &sentence);
            self.size += size + 1;
            if self.size > self.room {
                self.close();
            }
        } else {
            self.is_speaker_unsaid |= !tags.is_empty();
        }
        if let Some(&tag) = tags.last() {
            self.speaker = tag.into();
        }
    }

    fn close(&mut self) {
        if take(&mut self.size) > 0 {
            self.ready.push(take(&mut self.open));
        }
    }
}

/// The tag such as `[S1]` that `text` starts with.
pub fn speaker_tag(text: &str) -> Option<&str> {
    let digits = text
        .strip_prefix("[S")?
        .bytes()
        .take_while(u8::is_ascii_digit)
        .count();
    text.get(..digits + "[S]".len())
        .filter(|tag| (1..=3).contains(&digits) && tag.ends_with(']'))
}

/// A line such as `* * *` or `=====`.
fn is_rule(line: &str) -> bool {
    line.chars().count() > 2 && line.chars().all(|c| "*-_=~#•·─ ".contains(c))
}
