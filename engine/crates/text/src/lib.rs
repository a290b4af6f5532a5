//! Turns what a user wrote into what a model is asked to speak.
//!
//! - [`file`](mod@file) and [`unwrap_lines`] read a document.
//! - [`Markup`] finds pauses, [`Lexicon`] rewrites words, and [`Segmenter`] cuts the text.
//! - [`srt`] and [`web_vtt`] write subtitles for the segments.
//!
//! Each type that takes text in pieces gives the same result however the text was cut.

#![warn(missing_docs)]

mod chars;
pub mod file;
mod lexicon;
mod lines;
mod markup;
mod segmenter;
mod subtitles;

pub use lexicon::{Lexicon, Rewriter};
pub use lines::unwrap_lines;
pub use markup::{Markup, Piece};
pub use segmenter::{Granularity, Segmenter, speaker_tag};
pub use subtitles::{Cue, srt, subtitle_writer, web_vtt};
