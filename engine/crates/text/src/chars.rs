//! Classifies characters by script, and by how they end lines and join words.

/// Marks where a word may be broken at the end of a line.
pub const SOFT_HYPHEN: char = '\u{ad}';
pub const PARAGRAPH_SEPARATOR: char = '\u{2029}';
/// Line feed, carriage return, vertical tab, next line and line separator.
pub const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{b}', '\u{85}', '\u{2028}'];
/// A raised or bracketed number directly after one of these marks a footnote.
pub const BEFORE_NOTE_MARKS: &str = ".,;!?”";
/// The raised digits, in the order of their values.
pub const SUPERSCRIPTS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];

/// Whether `c` is Chinese or Japanese, or their punctuation. Korean is left out, because it has
/// spaces between words.
pub fn is_cjk(c: char) -> bool {
    matches!(
        u32::from(c),
        0x2E80..=0x312F | 0x3190..=0x9FFF | 0xF900..=0xFAFF | 0xFF01..=0xFF9F | 0x20000..=0x3FFFF
    )
}

pub fn is_hangul_syllable(c: char) -> bool {
    ('가'..='힣').contains(&c)
}

/// Whether `c` stands for a whole syllable, and takes two columns.
pub fn is_wide(c: char) -> bool {
    is_cjk(c) || is_hangul_syllable(c)
}

/// Whether `c` is of a script without spaces between words: CJK, Thai, Lao, Tibetan, Burmese or
/// Khmer.
pub fn is_unspaced(c: char) -> bool {
    is_cjk(c) || matches!(u32::from(c), 0xE00..=0x109F | 0x1780..=0x17FF)
}

/// Roughly how long `c` takes to say, where a Latin letter counts 1.
pub fn spoken_size(c: char) -> usize {
    if is_wide(c) { 3 } else { 1 }
}

pub fn spoken_size_of_text(text: &str) -> usize {
    text.chars().map(spoken_size).sum()
}

/// How many lines end at `c`. Two line ends in one run of whitespace end a paragraph.
pub fn count_line_ends(previous: char, c: char) -> usize {
    match c {
        '\n' if previous == '\r' => 0,
        PARAGRAPH_SEPARATOR => 2,
        _ if LINE_ENDS.contains(&c) => 1,
        _ => 0,
    }
}

/// Adds the next line or sentence after a space, or after nothing between CJK characters.
pub fn append_spaced(text: &mut String, more: &str) {
    if let Some(last) = text.chars().next_back()
        && let Some(next) = more.chars().next()
        && needs_space_between(last, next)
    {
        text.push(' ');
    }
    text.push_str(more);
}

/// Whether two lines or sentences that end and start with these characters need a space.
pub fn needs_space_between(last: char, next: char) -> bool {
    let is_within_cjk =
        (is_cjk(last) && may_adjoin_cjk(next)) || (may_adjoin_cjk(last) && is_cjk(next));
    !is_within_cjk
}

fn may_adjoin_cjk(c: char) -> bool {
    let is_variation_selector = ('\u{fe00}'..='\u{fe0f}').contains(&c);
    is_cjk(c) || "“”‘’…—".contains(c) || is_variation_selector
}
