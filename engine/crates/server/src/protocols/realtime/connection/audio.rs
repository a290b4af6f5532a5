//! The messages `input_audio_buffer.*`, and the user's turns that come of them.

use std::time::Duration;

use base64::prelude::*;
use descant_session::Request;
use plugin_api::Error;
use serde_json::{Value, json};

use super::Connection;
use crate::error::ApiError;
use crate::protocols::realtime::input::{InputEvent, Utterance};
use crate::protocols::realtime::item::{Body, Item, Sound};
use crate::protocols::realtime::requests;
use crate::protocols::realtime::role::Task;
use crate::protocols::realtime::transcriptions::{Transcribed, Turn};

/// Turn detection takes about a millisecond for this many bytes. Other connections run in between.
const PIECE_BYTES: usize = 8 << 10;
/// A request may have only so many sounds, so even a short one counts as this many tokens.
const MIN_SOUND_TOKENS: usize = 128;

impl Connection {
    pub(super) async fn append_audio(&mut self, base64: &Value) -> Result<(), ApiError> {
        let bytes = self.decode_audio(base64.as_str())?;
        self.input.check_room(bytes.len())?;
        for (index, piece) in bytes.chunks(PIECE_BYTES).enumerate() {
            if index > 0 {
                tokio::task::yield_now().await;
            }
            for event in self.input.append(piece)? {
                self.on_input_event(event)?;
            }
        }
        if self.transcriptions.can_start_early()
            && let Some(utterance) = self.input.paused_turn()
            && let Some(request) = self.transcription_request(utterance)?
        {
            self.transcriptions.start_early(request);
        }
        Ok(())
    }

    /// The bytes of a client's audio, if the session takes any.
    pub(super) fn decode_audio(&self, base64: Option<&str>) -> Result<Vec<u8>, Error> {
        if !self.role.takes_audio() {
            return Err(self.role.no_audio_error());
        }
        let base64 =
            base64.ok_or_else(|| Error::invalid("audio", "is missing, or is not a string"))?;
        let decoded = BASE64_STANDARD.decode(base64);
        decoded.map_err(|error| Error::invalid("audio", format!("is not base64: {error}")))
    }

    pub(super) fn commit_audio(&mut self) -> Result<(), ApiError> {
        let (utterance, stop) = self.input.commit()?;
        // The client may have heard more in the turn than turn detection has.
        self.transcriptions.cancel_early();
        if let Some(time) = stop {
            self.report_stop(&utterance, time);
        }
        self.commit(utterance)
    }

    pub(super) fn clear_audio(&mut self) {
        self.input.clear();
        self.transcriptions.cancel_early();
        self.events.push("input_audio_buffer.cleared", json!({}));
    }

    fn on_input_event(&mut self, event: InputEvent) -> Result<(), ApiError> {
        let detection = self.input.settings().turn_detection;
        match event {
            InputEvent::Started { item_id, time } => {
                let fields = json!({"item_id": item_id, "audio_start_ms": time.as_millis() as u64});
                self.events
                    .push("input_audio_buffer.speech_started", fields);
                self.transcriptions.cancel_early();
                if detection.is_some_and(|detection| detection.interrupts_response) {
                    self.cancel_responses("turn_detected", |response| response.is_in_conversation);
                }
            }
            InputEvent::Resumed => self.transcriptions.cancel_early(),
            InputEvent::Stopped { time, utterance } => {
                self.report_stop(&utterance, time);
                self.commit(utterance)?;
                let creates_response =
                    detection.is_some_and(|detection| detection.creates_response);
                self.owes_response |= creates_response && self.role.task == Task::Converse;
            }
        }
        Ok(())
    }

    fn report_stop(&mut self, utterance: &Utterance, time: Duration) {
        let fields = json!({"item_id": utterance.item_id, "audio_end_ms": time.as_millis() as u64});
        self.events
            .push("input_audio_buffer.speech_stopped", fields);
    }

    fn commit(&mut self, utterance: Utterance) -> Result<(), ApiError> {
        let end = self.history.items().len();
        let previous = self.history.id_before(end);
        let fields = json!({"item_id": utterance.item_id, "previous_item_id": previous});
        self.events.push("input_audio_buffer.committed", fields);
        self.add_utterance(end, utterance)
    }

    /// Puts a spoken turn into the conversation at `position`, and has it transcribed.
    pub(super) fn add_utterance(
        &mut self,
        position: usize,
        utterance: Utterance,
    ) -> Result<(), ApiError> {
        let turn = Turn {
            item_id: utterance.item_id.clone(),
            seconds: utterance.seconds(),
        };
        let sound = self.role.sound_tokens_a_second.map(|rate| Sound {
            url: format!(
                "data:;base64,{}",
                BASE64_STANDARD.encode(utterance.to_wav())
            ),
            tokens: MIN_SOUND_TOKENS.max((rate * turn.seconds) as usize),
        });
        let item = Item {
            id: turn.item_id.clone(),
            status: "completed",
            body: Body::UserSpeech {
                transcript: None,
                sound,
            },
        };
        let request = self.transcription_request(utterance)?;
        self.add_item(position, item)?;
        if let Some(request) = request {
            self.transcriptions.push(turn, request);
        }
        Ok(())
    }

    /// `None` if nobody needs the transcript, or if no recogniser is deployed.
    fn transcription_request(&self, utterance: Utterance) -> Result<Option<Request>, ApiError> {
        let is_needed = self.reports_transcripts() || !self.role.hears();
        let Some(recogniser) = self.role.recogniser.as_ref().filter(|_| is_needed) else {
            return Ok(None);
        };
        let fields = &self.settings["audio"]["input"]["transcription"];
        let recording = utterance.into_recording(fields.to_string().len())?;
        Ok(Some(requests::transcription(
            &self.settings,
            recogniser,
            recording,
        )?))
    }

    fn reports_transcripts(&self) -> bool {
        let is_asked = !self.settings["audio"]["input"]["transcription"].is_null();
        is_asked || self.role.task == Task::Transcribe
    }

    pub(super) fn on_transcribed(&mut self, turn: Turn, outcome: Transcribed) {
        // A failure is always reported, since it leaves the turn without an answer.
        let is_reported = self.reports_transcripts() || matches!(outcome, Transcribed::Failed(_));
        let (kind, mut fields) = match outcome {
            Transcribed::More(text) => (
                "conversation.item.input_audio_transcription.delta",
                json!({"delta": text}),
            ),
            Transcribed::Done(text) => {
                self.set_transcript(&turn.item_id, &text);
                let usage = json!({"type": "duration", "seconds": turn.seconds});
                (
                    "conversation.item.input_audio_transcription.completed",
                    json!({"transcript": text, "usage": usage}),
                )
            }
            Transcribed::Failed(error) => (
                "conversation.item.input_audio_transcription.failed",
                error.body(),
            ),
        };
        if is_reported {
            fields["item_id"] = turn.item_id.into();
            fields["content_index"] = 0.into();
            self.events.push(kind, fields);
        }
    }

    fn set_transcript(&mut self, item_id: &str, text: &str) {
        let Some(position) = self.history.position(item_id) else {
            return;
        };
        self.history.change(position, |item| {
            if let Body::UserSpeech { transcript, .. } = &mut item.body {
                *transcript = Some(text.into());
            }
        });
    }
}
