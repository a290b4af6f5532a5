//! Tests of the crate's public items.

mod lexicon;
mod lines;
mod markup;
mod random;
mod segmenter;
mod subtitles;
