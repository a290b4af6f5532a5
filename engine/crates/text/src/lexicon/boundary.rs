//! Where a key of the lexicon may start and end.

use std::ops::RangeInclusive;

use unicode_normalization::char::is_combining_mark;

use crate::chars::{SOFT_HYPHEN, is_hangul_syllable, is_unspaced};

const HANGUL_INITIALS: RangeInclusive<char> = '\u{1100}'..='\u{115f}';
const HANGUL_VOWELS_AND_FINALS: RangeInclusive<char> = '\u{1160}'..='\u{11ff}';

/// Whether `c` only chooses between the text form and the picture form of an emoji.
pub fn is_emoji_selector(c: char) -> bool {
    matches!(c, '\u{fe0e}' | '\u{fe0f}')
}

/// Whether `c` belongs to the character before it, as an accent does, and as the vowel and the
/// final of a decomposed Hangul syllable do.
pub fn is_mark(c: char) -> bool {
    is_combining_mark(c) || HANGUL_VOWELS_AND_FINALS.contains(&c)
}

/// In a script without spaces, a word may end after any character.
pub fn is_word_boundary(last: char, next: char) -> bool {
    if is_mark(next) {
        return false;
    }
    if !is_in_spaced_word(last) || !is_in_spaced_word(next) {
        return true;
    }
    // Korean sets its particles directly after a foreign word.
    is_hangul(last) != is_hangul(next)
}

fn is_in_spaced_word(c: char) -> bool {
    (c.is_alphanumeric() || c == SOFT_HYPHEN) && !is_unspaced(c)
}

fn is_hangul(c: char) -> bool {
    is_hangul_syllable(c) || HANGUL_INITIALS.contains(&c)
}
