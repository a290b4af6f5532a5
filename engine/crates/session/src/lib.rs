//! The one path that every request takes, whichever protocol it came by.
//!
//! ```text
//! Request --Engine::prepare--> Prepared --Session::new--> Session --next--> Event
//! ```
//!
//! - A protocol adapter parses its wire format into a [`Request`].
//! - [`Engine::prepare`] resolves names, checks fields, and fetches and decodes media.
//! - A [`Session`] prepares the text, cuts it into segments, has the runtime generate them, puts
//!   their audio in order, and stretches and encodes it. For a recording, it feeds a recogniser and
//!   gathers the [`Transcript`]. Dropping the session cancels all its work.
//!
//! A request that waits holds no thread. The futures here do short bursts of computing, such as
//! encoding a chunk, so a server should not poll them on its network threads. Whatever blocks goes
//! to a [`pool`].

#![warn(missing_docs)]

mod chat_server;
mod engine;
mod factory;
mod generation;
mod generator;
mod languages;
pub mod listening;
mod model;
mod pipeline;
pub mod pool;
mod prepare;
pub mod request;
mod resolve;
mod sampling;
mod session;
mod text_settings;
mod transcription;
mod trial;
mod voice_management;
pub mod voices;

pub use engine::{Engine, ModelKind, check_deployment, first_model_that, is_openai_model};
pub use model::{Model, VoiceDetails};
pub use prepare::Prepared;
pub use request::{Input, Request};
pub use resolve::{ListedVoice, is_voice_of_every_model};
pub use session::{
    AudioChunk, AudioHeader, CachedSegment, Collected, Event, FailedSegment, SegmentCache, Session,
    Summary,
};
pub use text_settings::text_settings;
pub use transcription::{
    Recogniser, Transcript, TranscriptFormat, TranscriptionProgress, no_recogniser_error,
};
pub use trial::without_logging;
pub use voice_management::ClipPreview;
