//! Splits a text into the words that get a time.

use unicode_segmentation::UnicodeSegmentation;

/// Brackets and quotes that begin a word even with no space before them.
const OPENING_MARKS: [char; 7] = ['「', '『', '（', '《', '【', '“', '‘'];

/// Whether a letter is of a script that puts no spaces between words.
pub fn is_unspaced(letter: char) -> bool {
    matches!(
        letter,
        '\u{0E00}'..='\u{0EFF}' // Thai and Lao
            | '\u{0F00}'..='\u{109F}' // Tibetan and Myanmar
            | '\u{1780}'..='\u{17FF}' // Khmer
            | '\u{3040}'..='\u{30FF}' // Kana
            | '\u{3400}'..='\u{9FFF}' // Han
            | '\u{F900}'..='\u{FAFF}'
            | '\u{20000}'..='\u{3FFFF}'
    )
}

/// The words, which joined are the text. Each has the space before it, and the punctuation that
/// touches it. In a script with no spaces, each character is a word.
pub fn split_words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut word_start = 0;
    let mut last_letter = None;
    // Where the next word would begin: at the latest space or opening mark since the last letter.
    let mut boundary = None;
    let mut follows_opening = false;
    for (at, grapheme) in text.grapheme_indices(true) {
        let first = grapheme.chars().next().unwrap_or_default();
        let is_opening = first.is_whitespace() || OPENING_MARKS.contains(&first);
        if is_opening && !follows_opening {
            boundary = Some(at);
        }
        follows_opening = is_opening;
        if !first.is_alphanumeric() {
            continue;
        }
        if let Some(previous) = last_letter
            && (boundary.is_some() || is_unspaced(previous) || is_unspaced(first))
        {
            let end = boundary.unwrap_or(at);
            words.push(&text[word_start..end]);
            word_start = end;
        }
        last_letter = Some(first);
        boundary = None;
    }
    if word_start < text.len() {
        words.push(&text[word_start..]);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_stays_with_the_word_that_it_touches() {
        let words = split_words(" Well — \"it's 3.5,\"  she said. ");
        assert_eq!(words, [" Well —", " \"it's", " 3.5,\"", "  she", " said. "]);
    }

    #[test]
    fn each_character_of_a_script_with_no_spaces_is_a_word() {
        let words = split_words("他说：「好」。OK吗");
        assert_eq!(words, ["他", "说：", "「好」。", "OK", "吗"]);
    }

    #[test]
    fn no_text_is_lost() {
        assert_eq!(split_words("..."), ["..."]);
        assert!(split_words("").is_empty());
    }
}
