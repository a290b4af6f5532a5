//! The protocols whose connections outlive a request. A malformed message gets an error, and the
//! connection stays open.

pub mod realtime;
pub mod speech_stream;
mod timed_chunks;
mod utterances;
mod websocket;
pub mod wyoming;
