//! From what a user wrote to what a model is asked to speak. Whatever takes text in pieces gives the same result
//! however the text was cut.

mod clauses;
mod cutter;
pub mod file;
mod letters;
mod lexicon;
mod lines;
mod markup;
mod subtitles;

pub use cutter::{Granularity, Segmenter, speaker_tag};
pub use lexicon::{Lexicon, Rewriter};
pub use lines::unwrap_lines;
pub use markup::{Markup, Piece};
pub use subtitles::{Cue, srt, web_vtt};
