//! Text that arrives in pieces.

mod detokenizer;
mod sentences;
mod tokens;
mod utterances;
mod words;

pub use detokenizer::Detokenizer;
pub use sentences::Sentences;
pub use tokens::Tokens;
pub use words::{ends_in_phonemes, has_words};
