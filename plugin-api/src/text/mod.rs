//! Text that arrives in pieces.

mod sentences;
mod tokens;
mod transcript;

pub use sentences::Sentences;
pub use tokens::Tokens;
pub use transcript::Transcript;
