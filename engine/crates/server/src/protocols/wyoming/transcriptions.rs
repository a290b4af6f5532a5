//! Speech to text over Wyoming. A client sends `transcribe`, `audio-start`, its `audio-chunk`s and
//! `audio-stop`, and gets one `transcript` or one `error`.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::http::StatusCode;
use descant_audio::decode::{PcmLayout, SampleType};
use descant_session::request::Recording;
use descant_session::{Request, no_recogniser_error};
use plugin_api::Error;
use plugin_api::transcription::TranscriptionTask;
use serde_json::{Value, json};

use crate::app::App;
use crate::counter::CounterGuard;
use crate::error::ApiError;
use crate::json::{Object, object_of};
use crate::memory::Buffer;
use crate::reply::Reply;
use crate::transcription::add_to_prompt;
use crate::wyoming_frames::Frame;

/// The most recordings of one connection that wait for their transcripts.
const MAX_UNANSWERED: usize = 16;

/// The recordings of one connection, which are answered in order.
pub struct Transcriptions {
    app: Arc<App>,
    /// The request fields that the latest `transcribe` has given for the next recording.
    fields: Object,
    state: State,
    unanswered: VecDeque<Answer>,
}

enum State {
    Idle,
    Receiving(Audio),
    /// The recording has had its error, and the rest of it is ignored.
    Refused,
}

enum Answer {
    Running(Reply),
    /// The recording had no samples.
    Empty,
}

/// A recording whose end has not come yet.
struct Audio {
    /// What `audio-start` has stated, until the first chunk states it again.
    layout: PcmLayout,
    bytes: Buffer,
    _work: CounterGuard,
}

impl Transcriptions {
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            fields: Object::new(),
            state: State::Idle,
            unanswered: VecDeque::new(),
        }
    }

    /// Whether the client is owed a transcript.
    pub fn is_transcribing(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Whether no recording is arriving or being transcribed.
    pub fn is_idle(&self) -> bool {
        !self.is_transcribing() && !matches!(self.state, State::Receiving(_))
    }

    /// Takes the data of a `transcribe`.
    pub fn configure(&mut self, data: &Object) {
        let given = |name: &str| data.get(name).cloned().unwrap_or_default();
        self.fields = object_of([("model", given("name")), ("language", given("language"))]);
        // A model heeds the end of its prompt most, and names matter more than terms.
        for name in ["transcript_terms", "transcript_names"] {
            let words: Vec<String> = serde_json::from_value(given(name)).unwrap_or_default();
            add_to_prompt(&mut self.fields, &words);
        }
    }

    /// Takes the data of an `audio-start`. A recording that has not ended is dropped.
    pub fn start(&mut self, data: &Object) -> Result<(), ApiError> {
        self.state = State::Refused;
        if self.app.engine()?.recogniser().is_none() {
            return Err(no_recogniser_error("audio").into());
        }
        self.state = State::Receiving(Audio {
            layout: read_layout(data)?,
            bytes: Buffer::new(&self.app),
            _work: self.app.begin_work()?,
        });
        Ok(())
    }

    /// Takes an `audio-chunk`, which begins a recording if no `audio-start` has.
    pub fn push(&mut self, chunk: &Frame) -> Result<(), ApiError> {
        if matches!(self.state, State::Idle) {
            self.start(&chunk.data)?;
        }
        let State::Receiving(audio) = &mut self.state else {
            return Ok(());
        };
        let pushed = audio.push(&self.app, chunk);
        if pushed.is_err() {
            self.state = State::Refused;
        }
        pushed
    }

    /// Takes an `audio-stop`, and starts to transcribe.
    pub fn stop(&mut self) -> Result<(), ApiError> {
        let fields = std::mem::take(&mut self.fields);
        let audio = match std::mem::replace(&mut self.state, State::Idle) {
            State::Receiving(audio) => audio,
            State::Refused => return Ok(()),
            State::Idle => return Err(ApiError::bad_request("send `audio-start` first")),
        };
        if self.unanswered.len() >= MAX_UNANSWERED {
            let message = format!("{MAX_UNANSWERED} recordings are waiting for their transcripts");
            return Err(ApiError::unavailable(message));
        }
        let answer = audio.transcribe(&self.app, fields)?;
        self.unanswered.push_back(answer);
        Ok(())
    }

    /// Waits for the next transcript, or for ever if none is owed. Dropping the future loses
    /// nothing.
    pub async fn next(&mut self) -> Result<Frame, ApiError> {
        let outcome = match self.unanswered.front_mut() {
            Some(Answer::Running(reply)) => reply.transcript().await,
            Some(Answer::Empty) => Ok(Default::default()),
            None => std::future::pending().await,
        };
        self.unanswered.pop_front();
        let (transcript, _warning) = outcome?;
        let data = object_of([
            ("text", transcript.text.into()),
            ("language", json!(transcript.language)),
        ]);
        Ok(Frame::new("transcript", data.into()))
    }

    /// Drops every recording, which cancels its work.
    pub fn cancel(&mut self) {
        self.state = State::Idle;
        self.unanswered.clear();
    }
}

impl Audio {
    fn push(&mut self, app: &App, chunk: &Frame) -> Result<(), ApiError> {
        if chunk.data.contains_key("rate") {
            let layout = read_layout(&chunk.data)?;
            if layout != self.layout && !self.bytes.bytes.is_empty() {
                let message = "a recording's `rate`, `width` and `channels` must not change";
                return Err(ApiError::bad_request(message));
            }
            self.layout = layout;
        }
        let settings = &app.settings;
        let length = self.bytes.bytes.len() + chunk.payload.len();
        let seconds = (length / self.layout.frame_bytes()) as f32 / self.layout.rate as f32;
        if length > settings.max_recording_bytes || seconds > settings.max_recording_seconds {
            let message = format!(
                "the recording is over the limit of {} s or of {} bytes",
                settings.max_recording_seconds, settings.max_recording_bytes
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        self.bytes.extend(&chunk.payload)
    }

    fn transcribe(self, app: &Arc<App>, fields: Object) -> Result<Answer, ApiError> {
        let mut layout = self.layout;
        if self.bytes.bytes.len() < layout.frame_bytes() {
            return Ok(Answer::Empty);
        }
        if layout.sample_type == SampleType::I8 && looks_unsigned(&self.bytes.bytes) {
            layout.sample_type = SampleType::U8;
        }
        let account = self.bytes.charge.account().clone();
        let recording = Recording::pcm(self.bytes, layout, app.settings.max_recording_seconds);
        let task = TranscriptionTask::Transcribe;
        let request = Request::transcription(recording, task, false, fields)?;
        Ok(Answer::Running(Reply::start(app, account, request)))
    }
}

fn read_layout(data: &Object) -> Result<PcmLayout, Error> {
    let positive = |name: &str| {
        let number = data.get(name).and_then(Value::as_u64);
        let number = number.and_then(|number| u32::try_from(number).ok());
        let problem = "is missing, or is not a whole number above 0";
        number
            .filter(|&number| number > 0)
            .ok_or_else(|| Error::invalid(name, problem))
    };
    let sample_type = match positive("width")? {
        1 => SampleType::I8,
        2 => SampleType::I16,
        3 => SampleType::I24,
        4 => SampleType::I32,
        _ => return Err(Error::invalid("width", "must be from 1 to 4 bytes")),
    };
    Ok(PcmLayout {
        rate: positive("rate")?,
        channels: positive("channels")? as usize,
        sample_type,
    })
}

/// The `wyoming` package converts audio to signed bytes, but passes a WAV file's unsigned bytes on
/// as they are. Most samples of speech are quiet, so they lie near 128 only if they are unsigned.
fn looks_unsigned(samples: &[u8]) -> bool {
    const ENOUGH_SAMPLES: usize = 1 << 16;
    let samples = &samples[..samples.len().min(ENOUGH_SAMPLES)];
    let near_middle = samples.iter().filter(|byte| (64..192).contains(*byte));
    2 * near_middle.count() > samples.len()
}
