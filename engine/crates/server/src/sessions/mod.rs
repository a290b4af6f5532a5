//! The protocols whose connections outlive a request. A malformed message gets an error, and the session goes on.

pub mod realtime;
mod socket;
pub mod stream;
mod utterances;
pub mod wyoming;
