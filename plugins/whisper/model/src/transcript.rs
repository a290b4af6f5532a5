//! Sends a transcript to the host, as text and as events.

use plugin_api::transcription::TranscriptSegment;
use plugin_api::{Event, Finish, Io, Port};

use crate::config::{POSITION_SAMPLES, seconds};

#[derive(Clone, Copy)]
pub struct TranscriptPorts {
    pub text: Port<String>,
    pub events: Port<Event>,
}

pub struct Transcript {
    ports: TranscriptPorts,
    has_sent_language: bool,
    tokens: usize,
}

impl Transcript {
    pub fn new(ports: TranscriptPorts) -> Self {
        Self {
            ports,
            has_sent_language: false,
            tokens: 0,
        }
    }

    pub async fn add(&mut self, io: &Io, language: &str, segment: TranscriptSegment) {
        self.send_language(io, language).await;
        self.tokens += segment.tokens.len();
        self.ports.text.send(io, segment.text.clone()).await;
        self.ports.events.send(io, Event::Segment(segment)).await;
    }

    /// Says that the recording has been heard up to this sample.
    pub async fn report_progress(&self, io: &Io, position: usize) {
        let seconds = seconds(position);
        self.ports
            .events
            .send(io, Event::Progress { seconds })
            .await;
    }

    /// Ends the transcript of a recording of `length` samples.
    pub async fn finish(mut self, io: &Io, language: &str, length: usize) -> Finish {
        self.send_language(io, language).await;
        Finish {
            input_tokens: length.div_ceil(POSITION_SAMPLES),
            output_tokens: self.tokens,
            ..Finish::default()
        }
    }

    async fn send_language(&mut self, io: &Io, language: &str) {
        if !self.has_sent_language {
            self.has_sent_language = true;
            let code = language.into();
            self.ports.events.send(io, Event::Language { code }).await;
        }
    }
}
