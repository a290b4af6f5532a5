//! Finds the markup that a model reads by itself, and that is not spoken as words.

use std::ops::Range;

use crate::segmenter::speaker_tag;

const MAX_TAG_BYTES: usize = 32;
const MAX_PHONEME_BYTES: usize = 1024;

/// What a stretch of a text is to a model.
#[derive(Clone, Copy, PartialEq)]
pub enum SpanKind {
    Plain,
    /// A speaker, a sound or a style, such as `[S1]`, `[breath]` or `</strong>`.
    Tag,
    /// Sounds in double brackets, which are spoken as a word.
    Phonemes,
}

/// Divides all of `text` into spans, in order.
pub fn spans(text: &str) -> Vec<(Range<usize>, SpanKind)> {
    let mut spans = Vec::new();
    let mut plain_start = 0;
    for (start, _) in text.match_indices(['[', '<']) {
        if start < plain_start {
            continue;
        }
        if let Some((length, kind)) = leading_markup(&text[start..]) {
            spans.push((plain_start..start, SpanKind::Plain));
            spans.push((start..start + length, kind));
            plain_start = start + length;
        }
    }
    spans.push((plain_start..text.len(), SpanKind::Plain));
    spans
}

/// Whether `text` has a tag that may ask for a sound which is no word, such as a laugh.
pub fn has_sound_tag(text: &str) -> bool {
    spans(text)
        .into_iter()
        .any(|(range, kind)| kind != SpanKind::Plain && speaker_tag(&text[range]).is_none())
}

/// The length and the kind of the markup that `text` starts with.
fn leading_markup(text: &str) -> Option<(usize, SpanKind)> {
    if text.starts_with("[[") {
        let nearby = &text[..text.floor_char_boundary(MAX_PHONEME_BYTES)];
        return Some((nearby.find("]]")? + "]]".len(), SpanKind::Phonemes));
    }
    let closer = if text.starts_with('[') { ']' } else { '>' };
    let nearby = &text[..text.floor_char_boundary(MAX_TAG_BYTES)];
    let end = nearby.find(closer)?;
    let name = text[1..end].trim_matches(['/', '|']);
    let is_name = name.starts_with(char::is_alphabetic)
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '-');
    is_name.then_some((end + 1, SpanKind::Tag))
}
