//! Whitespace handling that the phonemizers and the warnings share.

/// Trims `text`, and replaces each run of whitespace with one space.
pub fn collapse_whitespace(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ")
}
