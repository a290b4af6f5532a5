//! Has a recogniser listen to the engine's own speech, to check it and to time its words.
//!
//! A [`Listener`] hears one segment at a time. [`judge`] decides from the transcript and the audio
//! whether the segment has a fault. The session makes a faulty segment again.

mod activity;
mod judge;
mod listener;
mod needs;

pub use judge::{Verdict, judge};
pub use listener::Listener;
pub(crate) use listener::SegmentWords;
pub use needs::lacks_recogniser;
pub(crate) use needs::{check_can_verify, recogniser_for};
