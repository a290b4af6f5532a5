//! Speech to text.
//!
//! ```text
//! Recording --> Feed --------> recogniser --> Transcriber --> Transcript
//!               (decodes as                   (reads text
//!               there is room)                and events)
//! ```
//!
//! A client's request runs its transcriber in a [`Session`](crate::Session). The engine's own work
//! runs one through a [`Recogniser`].

mod conversation;
mod feed;
mod formats;
mod language;
mod recogniser;
mod transcriber;
mod transcript;

pub(crate) use conversation::transcribe_sounds;
pub use formats::TranscriptFormat;
pub(crate) use recogniser::RECOGNISER_IS_MISSING;
pub use recogniser::{Recogniser, no_recogniser_error};
pub(crate) use transcriber::{Transcriber, TranscriberEvent};
pub use transcript::{Transcript, TranscriptionProgress};
