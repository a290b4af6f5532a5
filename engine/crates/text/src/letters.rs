//! What kind of character this is.

/// Chinese and Japanese, with their punctuation. Not Korean, which has spaces between words.
pub fn is_cjk(c: char) -> bool {
    matches!(c as u32, 0x2E80..=0x312F | 0x3190..=0x9FFF | 0xF900..=0xFAFF | 0xFF01..=0xFF9F | 0x20000..=0x3FFFF)
}

pub fn is_hangul_syllable(c: char) -> bool {
    ('가'..='힣').contains(&c)
}

/// Of a script without spaces between words: CJK, Thai, Lao, Tibetan, Burmese or Khmer.
pub fn is_unspaced(c: char) -> bool {
    is_cjk(c) || matches!(c as u32, 0xE00..=0x109F | 0x1780..=0x17FF)
}

/// Roughly how long it takes to say.
pub fn size(c: char) -> usize {
    if is_cjk(c) || is_hangul_syllable(c) {
        3
    } else {
        1
    }
}

pub fn size_of_text(text: &str) -> usize {
    text.chars().map(size).sum()
}

/// How many lines end at `c`, given the character before it. Two in a run of spaces end a paragraph.
pub fn line_ends(last: char, c: char) -> usize {
    match c {
        '\n' if last == '\r' => 0,
        '\n' | '\r' | '\u{b}' | '\u{85}' | '\u{2028}' => 1,
        '\u{2029}' => 2,
        _ => 0,
    }
}

/// Adds the next line or sentence after a space, or after nothing between CJK characters.
pub fn append(text: &mut String, more: &str) {
    if let (Some(last), Some(next)) = (text.chars().next_back(), more.chars().next()) {
        let fits =
            |c: char| is_cjk(c) || "“”‘’…—".contains(c) || ('\u{fe00}'..='\u{fe0f}').contains(&c);
        if !(is_cjk(last) && fits(next) || fits(last) && is_cjk(next)) {
            text.push(' ');
        }
    }
    *text += more;
}
