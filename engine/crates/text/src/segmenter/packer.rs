//! Packs sentences into segments, each of which starts with its speaker's tag.

use std::mem::take;

use crate::chars::{append_spaced, spoken_size_of_text};

const MAX_SPEAKER_DIGITS: usize = 3;

#[derive(Default)]
pub struct Packer {
    /// A sentence that would take a segment beyond this size starts a new segment.
    max_size: usize,
    /// The segment that is being filled.
    current: String,
    current_size: usize,
    /// The last speaker tag in the text, or nothing.
    speaker: String,
    /// Whether the speaker was named in a stretch without words, which was dropped.
    is_speaker_tag_pending: bool,
    segments: Vec<String>,
}

impl Packer {
    pub fn new(max_size: usize) -> Self {
        Self {
            max_size,
            ..Self::default()
        }
    }

    /// Adds a sentence, which may span lines. A sentence with nothing to say is dropped.
    pub fn add(&mut self, wrapped: &str) {
        let sentence = join_lines(wrapped);
        let tags: Vec<&str> = sentence
            .match_indices('[')
            .filter_map(|(start, _)| speaker_tag(&sentence[start..]))
            .collect();
        let letters_in_tags: usize = tags.iter().copied().map(count_letters).sum();
        if count_letters(&sentence) > letters_in_tags {
            self.add_spoken(&sentence);
        } else if !tags.is_empty() {
            self.is_speaker_tag_pending = true;
        }
        if let Some(&tag) = tags.last() {
            self.speaker = tag.into();
        }
    }

    fn add_spoken(&mut self, sentence: &str) {
        let size = spoken_size_of_text(sentence);
        if self.current_size + size > self.max_size {
            self.end_segment();
        }
        let needs_tag = self.is_speaker_tag_pending || self.current.is_empty();
        self.is_speaker_tag_pending = false;
        if needs_tag && speaker_tag(sentence).is_none() {
            append_spaced(&mut self.current, &self.speaker);
            self.current_size += self.speaker.len();
        }
        append_spaced(&mut self.current, sentence);
        // The space after the sentence counts too.
        self.current_size += size + 1;
        if self.current_size > self.max_size {
            self.end_segment();
        }
    }

    pub fn end_segment(&mut self) {
        if self.current_size > 0 {
            self.segments.push(take(&mut self.current));
            self.current_size = 0;
        }
    }

    /// Gives the segments that have ended since the last call.
    pub fn take_segments(&mut self) -> Vec<String> {
        take(&mut self.segments)
    }
}

/// The speaker tag, such as `[S1]`, that `text` starts with.
pub fn speaker_tag(text: &str) -> Option<&str> {
    let after_opening = text.strip_prefix("[S")?;
    let digits = after_opening.bytes().take_while(u8::is_ascii_digit).count();
    let is_tag =
        (1..=MAX_SPEAKER_DIGITS).contains(&digits) && after_opening[digits..].starts_with(']');
    is_tag.then(|| &text[..digits + "[S]".len()])
}

/// Makes one line of `text`, without its horizontal rules.
fn join_lines(text: &str) -> String {
    let mut joined = String::new();
    for line in text.lines() {
        if !is_horizontal_rule(line) {
            append_spaced(&mut joined, line);
        }
    }
    joined
}

/// Whether the line is an ornament such as `* * *` or `=====`.
fn is_horizontal_rule(line: &str) -> bool {
    line.chars().count() > 2 && line.chars().all(|c| "*-_=~#•·─ ".contains(c))
}

/// Digits count as letters here.
fn count_letters(text: &str) -> usize {
    text.chars().filter(|c| c.is_alphanumeric()).count()
}
