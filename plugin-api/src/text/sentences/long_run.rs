//! Where to cut a run in which no sentence ends.

/// In characters. A bracket that stays open for longer is not a tag.
const LONGEST_TAG: usize = 120;

/// From the worst place to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    InsideGrapheme,
    InsideTag,
    Unknown,
    BetweenGraphemes,
    BetweenWords,
    AfterComma,
}

/// The last of the best places, which is after the first character of `text` and before its last.
pub(super) fn first_length(text: &str) -> usize {
    let (mut best, mut tag_left, mut flag_letters) =
        ((Place::InsideGrapheme, text.len()), 0_usize, 0);
    for (index, ((start, last), next)) in text.char_indices().zip(text.chars().skip(1)).enumerate()
    {
        let at = start + last.len_utf8();
        tag_left = match last {
            '[' => LONGEST_TAG,
            '<' if next == '|' => LONGEST_TAG,
            ']' => 0,
            '>' if text[..start].ends_with('|') => 0,
            _ => tag_left.saturating_sub(1),
        };
        flag_letters = if is_flag_letter(last) {
            flag_letters + 1
        } else {
            0
        };
        let place = match last {
            _ if joins_next(last) || joins_last(next) || flag_letters % 2 == 1 => {
                Place::InsideGrapheme
            }
            _ if tag_left > 0 => Place::InsideTag,
            ',' | ';' | '،' | '؛' if next.is_whitespace() => Place::AfterComma,
            '，' | '、' | '；' | '､' | '၊' | '፣' => Place::AfterComma,
            '\u{200b}' | '་' | '፡' => Place::BetweenWords,
            _ if last.is_whitespace() => Place::BetweenWords,
            _ if starts_grapheme(next) => Place::BetweenGraphemes,
            _ => Place::Unknown,
        };
        if index == 0 || place >= best.0 {
            best = (place, at);
        }
    }
    best.1
}

fn is_flag_letter(c: char) -> bool {
    ('🇦'..='🇿').contains(&c)
}

/// Joiners, viramas, vowels that are written first, leading jamo and prefixed signs.
fn joins_next(c: char) -> bool {
    match c as u32 {
        0x200D
        | 0x1039
        | 0x17D2
        | 0xDCA
        | 0xD4E
        | 0xE40..=0xE44
        | 0xEC0..=0xEC4
        | 0x1100..=0x115F => true,
        0x600..=0x605 | 0x6DD | 0x70F | 0x8E2 | 0x1A60 | 0x1B44 | 0x1BAB | 0xA9C0 | 0xAAF6 => true,
        code @ 0x900..=0xD7F => code % 0x80 == 0x4D,
        _ => false,
    }
}

/// Marks, skin tones and trailing jamo.
fn joins_last(c: char) -> bool {
    // `escape_debug` is the standard library's only way to Unicode's table of the marks that extend a grapheme.
    !c.is_ascii() && !c.is_whitespace() && c.escape_debug().len() > 1
        || matches!(c as u32, 0x1F3FB..=0x1F3FF | 0x1160..=0x11FF)
}

/// Leaves out the vowel signs of the Brahmic scripts, which that table lacks.
fn starts_grapheme(c: char) -> bool {
    match c as u32 {
        code @ 0x900..=0xD7F => (0x05..=0x39).contains(&(code % 0x80)),
        0..0x900
        | 0xD85..=0xDC6
        | 0xE01..=0xE2E
        | 0xE40..=0xE44
        | 0xE81..=0xEAE
        | 0xEC0..=0xEC4 => true,
        0xF40..=0xF6C | 0x1000..=0x102A | 0x10A0..=0x16FF | 0x1780..=0x17B3 | 0x1E00..=0xA7FF => {
            true
        }
        0xAC00..=0xD7A3 | 0xF900..=0xFFEF | 0x1F000..=0x3FFFF => true,
        _ => false,
    }
}
