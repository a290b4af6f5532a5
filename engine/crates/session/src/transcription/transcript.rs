//! What a recogniser has made of a recording.

use std::time::Duration;

use descant_text::Cue;
use plugin_api::transcription::{TranscriptSegment, Word};

/// The text of a whole recording, with its times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    /// The code of the language that is spoken, if the request or the recogniser has named one.
    pub language: Option<String>,
    /// All the text, with no spaces around it. It is empty if nobody speaks.
    pub text: String,
    /// The text in timed parts, each with the space that comes before it.
    pub segments: Vec<TranscriptSegment>,
    /// The length of the recording.
    pub seconds: f64,
}

/// How far a transcription has come.
#[derive(Clone, Copy, Debug)]
pub struct TranscriptionProgress {
    /// The part of the recording that the recogniser has dealt with.
    pub seconds_done: f64,
    /// About how long the recording is.
    pub seconds_in_all: f64,
}

impl Transcript {
    /// Every word, in order. There are none unless the request asked for their times.
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.segments.iter().flat_map(|segment| &segment.words)
    }

    /// A subtitle for each segment.
    pub fn cues(&self) -> Vec<Cue> {
        let time = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let cue = |segment: &TranscriptSegment| Cue {
            start: time(segment.start),
            end: time(segment.end),
            text: segment.text.trim().into(),
        };
        self.segments.iter().map(cue).collect()
    }
}
