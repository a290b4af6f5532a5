//! What a session gives its caller.

use std::time::Duration;

use descant_runtime::Warnings;
use descant_text::{Cue, FaultKind, TimedWord};
use plugin_api::Finish;

use crate::request::ToolCall;
use crate::transcription::Transcript;

/// One step of a reply. A request with an encoding gets files, and one without gets samples.
#[derive(Debug)]
pub enum Event {
    /// More of a chat's reply, or of a transcript.
    Text(String),
    /// Mono samples at the model's rate and the request's speed.
    Samples(Vec<f32>),
    /// An audio file begins.
    FileStart(AudioHeader),
    /// More of the file.
    Audio(AudioChunk),
    /// The file has ended.
    FileEnd {
        /// If the file is not streamed, these bytes replace its first ones. They state its length.
        header: Vec<u8>,
    },
    /// With `word_timestamps`: the words of the segment whose audio has just been given, timed from
    /// the start of the reply. They come before the end of that segment's file.
    Words(Vec<TimedWord>),
    /// A segment or a pause has been given in full.
    SegmentEnd,
    /// A chapter other than the last has been given in full.
    ChapterEnd,
    /// The request has moved on, and has nothing to give yet.
    Progress,
    /// The last event.
    Done(Summary),
}

/// What is known about an audio file when it begins.
#[derive(Debug)]
pub struct AudioHeader {
    /// As much of the file's text as is known.
    pub text: String,
    /// The file's sample rate, in Hz.
    pub sample_rate: u32,
    /// The first few warnings so far, in one line.
    pub warning: Option<String>,
}

/// A piece of an audio file.
#[derive(Debug)]
pub struct AudioChunk {
    /// Empty if the encoder is holding the samples back until it has a whole frame.
    pub bytes: Vec<u8>,
    /// The length of the samples that went into the encoder.
    pub duration: Duration,
}

/// How a reply ended.
#[derive(Debug, Default)]
pub struct Summary {
    /// The token counts of a chat's text, or else the sums of the segments'. The reason is `Length`
    /// if a limit cut the text or any segment.
    pub finish: Finish,
    /// The frames of audio that the model made.
    pub audio_frames: usize,
    /// The length of all the audio, in samples at `sample_rate`.
    pub samples: usize,
    /// The model's sample rate, in Hz.
    pub sample_rate: u32,
    /// A segment was cut at a limit that the request did not set, so its audio is probably wrong.
    pub has_run_away: bool,
    /// When each segment is spoken, for subtitles. With `word_timestamps` they are cut by words.
    pub cues: Vec<Cue>,
    /// With `word_timestamps`: every word, timed from the start of the reply.
    pub words: Option<Vec<TimedWord>>,
    /// What a recogniser has made of the request's recording.
    pub transcript: Option<Box<Transcript>>,
    /// The tools that a chat server has called.
    pub tool_calls: Vec<ToolCall>,
    /// What the client should know about the reply.
    pub warnings: Warnings,
    /// With `verify`: how many segments a recogniser has listened to.
    pub verified_segments: usize,
    /// With `verify`: how many times a segment was made again.
    pub retries: usize,
    /// With `verify`: the segments whose best try still has a fault, in order.
    pub failed_segments: Vec<FailedSegment>,
}

/// A segment that was sent although every try at it had a fault.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedSegment {
    /// Its place among the reply's spoken segments, counted from 1.
    pub number: usize,
    /// Its text, as the client wrote it.
    pub text: String,
    /// What the recogniser heard.
    pub heard: String,
    /// What is wrong with it.
    pub fault: FaultKind,
    /// When it begins, from the start of the reply.
    pub start: Duration,
    /// When it ends.
    pub end: Duration,
}

/// A whole reply to a request with no encoding.
#[derive(Debug)]
pub struct Collected {
    /// A chat's reply, or a transcript's text.
    pub text: String,
    /// Mono samples at the model's rate.
    pub samples: Vec<f32>,
    /// How the reply ended.
    pub summary: Summary,
}
