//! Text that arrives in pieces.

mod sentences;
mod transcript;

pub use sentences::Sentences;
pub use transcript::Transcript;
