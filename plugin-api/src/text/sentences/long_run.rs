//! Where to cut a run of text in which no sentence ends.

use unicode_segmentation::UnicodeSegmentation;

/// A bracket that stays open for more than this many characters is not a tag.
const LONGEST_TAG: usize = 120;

/// The kinds of place between two characters, from the worst for a cut to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    InsideGrapheme,
    InsideTag,
    InsideSyllable,
    BetweenGraphemes,
    BetweenWords,
    AfterComma,
}

/// The byte offset of the last of the best places to cut. It is after the first character of
/// `text`, and before the last.
pub(super) fn find_cut(text: &str) -> usize {
    let mut boundaries = text
        .grapheme_indices(true)
        .map(|(start, _)| start)
        .skip(1)
        .peekable();
    let mut best_place = Place::InsideGrapheme;
    let mut best_offset = text.len();
    // For how many more characters an open bracket counts as a tag.
    let mut tag_characters_left = 0_usize;

    for ((start, previous), next) in text.char_indices().zip(text.chars().skip(1)) {
        let offset = start + previous.len_utf8();
        tag_characters_left = match previous {
            '[' => LONGEST_TAG,
            '<' if next == '|' => LONGEST_TAG,
            ']' => 0,
            '>' if text[..start].ends_with('|') => 0,
            _ => tag_characters_left.saturating_sub(1),
        };
        let is_boundary = boundaries.next_if_eq(&offset).is_some();
        let place = if !is_boundary {
            Place::InsideGrapheme
        } else if tag_characters_left > 0 {
            Place::InsideTag
        } else {
            place_between(previous, next)
        };
        if place >= best_place {
            best_place = place;
            best_offset = offset;
        }
    }
    best_offset
}

/// The kind of a place that is between two graphemes, and outside any tag.
fn place_between(previous: char, next: char) -> Place {
    match previous {
        ',' | ';' | '،' | '؛' if next.is_whitespace() => Place::AfterComma,
        '，' | '、' | '；' | '､' | '၊' | '፣' => Place::AfterComma,
        '\u{200b}' | '་' | '፡' => Place::BetweenWords,
        _ if previous.is_whitespace() => Place::BetweenWords,
        // Thai and Lao write these vowels before the consonant that they are spoken after.
        'เ'..='ไ' | 'ເ'..='ໄ' => Place::InsideSyllable,
        // Unicode makes these Thai, Lao and Burmese vowel and tone signs graphemes of their own.
        _ if matches!(
            next,
            'ะ' | 'า' | 'ະ' | 'າ' | '\u{102b}' | '\u{102c}' | '\u{1038}'
        ) =>
        {
            Place::InsideSyllable
        }
        _ => Place::BetweenGraphemes,
    }
}
