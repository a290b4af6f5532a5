//! Tells speakable text from punctuation, and words from phonemes.

/// Double brackets that stay open for more than this many bytes hold no phonemes.
const MAX_PHONEME_BYTES: usize = 300;

/// Whether a text has anything to speak. Punctuation and emoji alone do not count.
pub fn has_words(text: &str) -> bool {
    text.chars().any(char::is_alphanumeric)
}

/// Whether `text` ends within `[[ phonemes ]]`, where it must not be cut or rewritten.
pub fn ends_in_phonemes(text: &str) -> bool {
    text.rsplit_once("[[")
        .is_some_and(|(_, inside)| inside.len() <= MAX_PHONEME_BYTES && !inside.contains("]]"))
}
