//! Text that arrives in pieces.

mod sentences;
mod tokens;
mod transcript;
mod utterances;

pub use sentences::Sentences;
pub use tokens::Tokens;
pub use transcript::Detokenizer;

/// Whether a text has anything to speak. Punctuation and emoji alone do not count.
pub fn has_words(text: &str) -> bool {
    text.chars().any(char::is_alphanumeric)
}
