//! Turns what a user wrote into what a model is asked to speak.
//!
//! - [`file`](mod@file) and [`unwrap_lines`] read a document.
//! - [`Markup`] finds pauses, [`Lexicon`] rewrites words, and [`Segmenter`] cuts the text.
//! - [`srt`] and [`web_vtt`] write subtitles for the segments.
//! - [`compare`] judges what a recogniser heard, and [`written_words`] times the words of a text.
//!
//! Each type that takes text in pieces gives the same result however the text was cut.

#![warn(missing_docs)]

mod chars;
mod compare;
pub mod file;
mod lexicon;
mod lines;
mod markup;
mod segmenter;
mod subtitles;
mod tags;
mod word_times;

pub use compare::{Comparison, FaultKind, compare, letters_to_say};
pub use lexicon::{Lexicon, Rewriter};
pub use lines::unwrap_lines;
pub use markup::{Markup, Piece};
pub use segmenter::{Granularity, Segmenter, speaker_tag};
pub use subtitles::{Cue, srt, subtitle_writer, web_vtt};
pub use tags::has_sound_tag;
pub use word_times::{
    CueLimits, TimedWord, cut_by_words, spoken_word_times, text_to_align, written_words,
};
