//! Turns what a user wrote into what a model is asked to speak.
//!
//! - [`file`](mod@file) and [`unwrap_lines`] read a document.
//! - [`Preparer`] reads Markdown, HTML and SSML, and gives words, pauses and changes of voice.
//! - [`Segmenter`] cuts the words, and [`Respeller`] applies the [`Lexicon`] and the
//!   [`WrittenForms`] to them. [`words_to_speak`] shows the result.
//! - [`srt`] and [`web_vtt`] write subtitles for the segments.
//! - [`compare`] judges what a recogniser heard, and [`written_words`] times the words of a text.
//!
//! Each type that takes text in pieces gives the same result however the text was cut.

#![warn(missing_docs)]

mod chars;
mod compare;
pub mod file;
mod hyphens;
mod lexicon;
mod lines;
mod lookahead;
mod markup;
mod piece;
mod prepare;
mod respeller;
mod roman;
mod script;
mod segmenter;
mod spoken;
mod subtitles;
mod tags;
mod word_times;
mod words;

pub use compare::{Comparison, FaultKind, compare, letters_to_say};
pub use lexicon::{Lexicon, Rewriter};
pub use lines::unwrap_lines;
pub use markup::Markup;
pub use piece::{Break, Piece};
pub use prepare::{MAX_NESTING, Preparer, PreparerSettings, TextFormat};
pub use respeller::Respeller;
pub use script::words_to_speak;
pub use segmenter::{Granularity, Segmenter, speaker_tag};
pub use spoken::{Language, WrittenForms};
pub use subtitles::{Cue, srt, subtitle_writer, web_vtt};
pub use tags::has_sound_tag;
pub use word_times::{
    CueLimits, TimedWord, cut_by_words, excerpt_like, spoken_word_times, text_to_align,
    written_words,
};
