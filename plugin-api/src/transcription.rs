//! Speech to text: what a recogniser offers, what it is asked, and what it reports.
//!
//! A recogniser reads an [audio port](crate::Port::audio) that no stage writes. It writes the
//! transcript twice: as text, which a pipeline can pass on to another model, and as
//! [events](crate::Event), which have the times.

use serde::{Deserialize, Serialize};

/// What a model that listens can do. [`Offer::languages`](crate::Offer::languages) lists the codes
/// of its languages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recogniser {
    /// The rate, in Hz, to which the host resamples the recording.
    pub sample_rate: u32,
    /// The model can do [`TranscriptionTask::Translate`].
    pub translates: bool,
    /// The model can give the time of each word, and can do [`TranscriptionTask::Align`].
    pub times_words: bool,
}

/// What a recogniser is asked to do with a recording.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptionRequest {
    /// What text to give.
    pub task: TranscriptionTask,
    /// One of [`Offer::languages`](crate::Offer::languages). `None` has the model detect it.
    pub language: Option<String>,
    /// Text that came before the recording, or that shows how its names are spelled.
    pub prompt: Option<String>,
    /// 0 takes the likeliest tokens, and lets the model try higher temperatures where that fails.
    pub temperature: f32,
    /// Each segment should list its [words](TranscriptSegment::words).
    pub wants_word_times: bool,
}

/// The kinds of text that a recogniser can give for a recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TranscriptionTask {
    /// The words, in the language in which they are spoken.
    #[default]
    Transcribe,
    /// The words, in English.
    Translate,
    /// Nothing is recognised: the model finds when each word of a known text is spoken.
    Align {
        /// What the recording says. The texts of the words, joined, are this text.
        text: String,
    },
}

/// A stretch of a transcript, usually a sentence or a part of one. Times are in seconds from the
/// start of the recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptSegment {
    /// When the segment begins.
    pub start: f64,
    /// When the segment ends.
    pub end: f64,
    /// The text, with any space that separates it from the segment before.
    pub text: String,
    /// The ids that the model wrote, including those of timestamps.
    pub tokens: Vec<i32>,
    /// Where the window of audio that held the segment begins, in hundredths of a second.
    pub seek: usize,
    /// The temperature at which the window was decoded.
    pub temperature: f32,
    /// The mean logarithm of the probabilities of the window's tokens.
    pub avg_logprob: f32,
    /// How well the window's text compresses. A model that repeats itself gives a high ratio.
    pub compression_ratio: f32,
    /// The model's belief that nobody speaks in the window.
    pub no_speech_prob: f32,
    /// Empty unless the request asked for word times, or was to align a text.
    pub words: Vec<Word>,
}

/// One word of a transcript, with the punctuation that touches it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Word {
    /// The word, with any space that separates it from the word before.
    pub text: String,
    /// When the word begins, in seconds from the start of the recording.
    pub start: f64,
    /// When the word ends.
    pub end: f64,
    /// The mean probability of the word's tokens. It is 1 for a word of a text that was aligned.
    pub probability: f32,
}
