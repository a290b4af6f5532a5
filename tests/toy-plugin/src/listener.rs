//! A recogniser of the toy's own speech. It hears four samples of `b / 256` as the byte `b`, and
//! anything that is not printable ASCII as silence. A full stop ends a segment.
//!
//! It translates into capitals. A segment's tokens are the bytes of the request's prompt, so that a
//! test can see what arrived.

use plugin_api::transcription::{
    Recogniser, TranscriptSegment, TranscriptionRequest, TranscriptionTask, Word,
};
use plugin_api::{Blueprint, Error, Event, Finish, Io, Next, Port, Request, Result};

use crate::gate::{WAIT, wait_for_gate};

const RATE: u32 = 8_000;
const SAMPLES_PER_BYTE: usize = 4;
const SECONDS_PER_BYTE: f64 = SAMPLES_PER_BYTE as f64 / RATE as f64;
/// A recording whose last segment is this text makes the request fail.
const FAILURE: &str = "!!";

#[derive(Clone, Copy)]
pub struct Listener {
    audio: Port<Vec<f32>>,
    text: Port<String>,
    events: Port<Event>,
}

/// A character that was heard, and its place among all the bytes of the recording.
type Heard = (char, usize);

impl Listener {
    pub fn declare(blueprint: &mut Blueprint) -> Self {
        let audio = Port::audio(blueprint, "audio");
        let text = Port::text(blueprint, "text");
        let events = Port::events(blueprint, "events");
        blueprint.stage("spell", &[audio.id()], &[text.id(), events.id()]);
        blueprint.offer.languages = ["en", "fr"].map(String::from).into();
        blueprint.offer.recogniser = Some(Recogniser {
            sample_rate: RATE,
            translates: true,
            times_words: true,
        });
        Self {
            audio,
            text,
            events,
        }
    }

    pub async fn listen(self, request: Request, io: Io) -> Result<Finish> {
        let asked = request.transcription.clone().unwrap_or_default();
        let code = asked.language.clone().unwrap_or("en".into());
        self.events.send(&io, Event::Language { code }).await;

        let mut unread = Vec::new();
        let mut sentence = Vec::new();
        let mut place = 0;
        let mut finish = Finish::default();
        while let Next::Data(samples) = self.audio.receive(&io).await? {
            unread.extend(samples);
            let whole = unread.len() - unread.len() % SAMPLES_PER_BYTE;
            let samples: Vec<f32> = unread.drain(..whole).collect();
            for run in samples.chunks(SAMPLES_PER_BYTE) {
                let byte = (run[0] * 256.0).round() as u8;
                if byte == WAIT {
                    wait_for_gate(&request, &io).await;
                } else if byte == b' ' || byte.is_ascii_graphic() {
                    sentence.push((char::from(byte), place));
                }
                if byte == b'.' {
                    finish.output_tokens += self.report(&io, &asked, &mut sentence).await?;
                }
                place += 1;
            }
            let seconds = time_of(place);
            self.events.send(&io, Event::Progress { seconds }).await;
        }
        finish.output_tokens += self.report(&io, &asked, &mut sentence).await?;
        Ok(finish)
    }

    /// Sends `sentence` as a segment, empties it, and returns its length.
    async fn report(
        self,
        io: &Io,
        asked: &TranscriptionRequest,
        sentence: &mut Vec<Heard>,
    ) -> Result<usize> {
        if sentence.is_empty() {
            return Ok(0);
        }
        let segment = segment_of(asked, &std::mem::take(sentence));
        if segment.text.trim() == FAILURE {
            return Err(Error::failed("asked to"));
        }
        let length = segment.text.len();
        self.text.send(io, segment.text.clone()).await;
        self.events.send(io, Event::Segment(segment)).await;
        Ok(length)
    }
}

fn segment_of(asked: &TranscriptionRequest, sentence: &[Heard]) -> TranscriptSegment {
    let whole = word_of(asked, sentence);
    let mut words = Vec::new();
    if asked.wants_word_times || matches!(asked.task, TranscriptionTask::Align { .. }) {
        let runs = sentence.chunk_by(|_, (next, _)| *next != ' ');
        words.extend(runs.map(|run| word_of(asked, run)));
    }
    let prompt = asked.prompt.as_deref().unwrap_or_default();
    TranscriptSegment {
        start: whole.start,
        end: whole.end,
        text: whole.text,
        tokens: prompt.bytes().map(i32::from).collect(),
        temperature: asked.temperature,
        words,
        ..TranscriptSegment::default()
    }
}

fn word_of(asked: &TranscriptionRequest, letters: &[Heard]) -> Word {
    let mut text: String = letters.iter().map(|(letter, _)| letter).collect();
    if asked.task == TranscriptionTask::Translate {
        text.make_ascii_uppercase();
    }
    Word {
        text,
        start: time_of(letters[0].1),
        end: time_of(letters[letters.len() - 1].1 + 1),
        probability: 1.0,
    }
}

fn time_of(place: usize) -> f64 {
    place as f64 * SECONDS_PER_BYTE
}
