//! Tests of the crate's public items.

mod compare;
mod lexicon;
mod lines;
mod markup;
mod prepare;
mod random;
mod script;
mod segmenter;
mod subtitles;
mod word_times;
mod written_forms;
