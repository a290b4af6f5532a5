//! Tests of the crate's public items.

mod compare;
mod lexicon;
mod lines;
mod markup;
mod random;
mod segmenter;
mod subtitles;
mod word_times;
