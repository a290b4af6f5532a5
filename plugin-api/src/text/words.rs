//! Tells speakable text from punctuation.

/// Whether a text has anything to speak. Punctuation and emoji alone do not count.
pub fn has_words(text: &str) -> bool {
    text.chars().any(char::is_alphanumeric)
}
