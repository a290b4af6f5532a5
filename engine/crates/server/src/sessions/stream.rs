//! vLLM-Omni's WebSocket, `/v1/audio/speech/stream`, with a message that cancels.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use descant_audio::Format;
use descant_session::request::{Files, Split};
use descant_session::{ModelKind, Request};
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields};
use serde_json::{Value, json};

use super::socket::{self, Closed, Socket, Upgrade};
use super::utterances::{Step, Utterances};
use crate::app::{App, Phase};
use crate::body::{Buffer, Object};
use crate::error::{ApiError, find_model};
use crate::reply::{self, ReplyEvent};
use crate::speech::request::{encoding_of, read_speech_fields};
use crate::speech::usage;

const MESSAGES: [&str; 5] = [
    "session.config",
    "input.text",
    "input.done",
    "input.cancel",
    "session.close",
];

struct Session {
    app: Arc<App>,
    socket: Socket,
    /// With whether its utterances are live.
    config: Option<(Arc<Request>, bool)>,
    utterances: Utterances,
    is_closing: bool,
    utterance_index: usize,
    /// Those of this utterance that have ended.
    sentences: usize,
    /// The one that has begun.
    file: Option<File>,
    /// For `session.done`.
    ending: Object,
}

struct File {
    bytes_sent: usize,
    /// Without `stream_audio`, it is sent as one frame at its end.
    held: Option<Buffer>,
}

pub async fn upgrade(State(app): State<Arc<App>>, upgrade: Upgrade) -> Result<Response, ApiError> {
    socket::open(app.clone(), upgrade, |socket| {
        let (utterances, ending) = (Utterances::new(&app), Object::new());
        let mut session = Session {
            app,
            socket,
            config: None,
            utterances,
            is_closing: false,
            utterance_index: 0,
            sentences: 0,
            file: None,
            ending,
        };
        Box::pin(async move {
            while !(session.is_closing && session.utterances.is_empty())
                && session.step().await.is_ok()
            {}
            session.socket
        })
    })
}

impl Session {
    async fn step(&mut self) -> Result<(), Closed> {
        let is_idle = self.utterances.is_empty();
        tokio::select! {
            // A cancel goes before any audio that is ready.
            biased;
            message = self.socket.receive() => match message? {
                Ok((kind, _)) if kind == "input.cancel" => self.cancel().await,
                Ok((kind, fields)) => match self.obey(&kind, fields).await {
                    Ok(()) => Ok(()),
                    Err(error) => self.complain(&error, false).await,
                },
                Err(error) => self.complain(&error, false).await,
            },
            step = self.utterances.next() => self.relay(step).await,
            () = self.app.until(Phase::Draining), if is_idle => Err(self.socket.shut_down()),
        }
    }

    async fn obey(&mut self, kind: &str, fields: Object) -> Result<(), ApiError> {
        match (kind, &self.config) {
            ("session.config", _) if self.utterances.is_open() => {
                return Err(ApiError::bad(
                    "`session.config` must come between utterances: send `input.done` first",
                ));
            }
            ("session.config", _) => self.config = Some(configure(&self.app, fields).await?),
            ("input.text" | "input.done", None) => {
                return Err(ApiError::bad("send `session.config` first"));
            }
            ("input.text", Some((request, is_live))) => {
                let text = fields.get("text").and_then(Value::as_str);
                let text =
                    text.ok_or_else(|| Error::invalid("text", "is missing, or is not a string"))?;
                self.utterances.open(request, *is_live)?;
                self.utterances.push(text);
            }
            ("input.done", Some((request, is_live))) => self
                .utterances
                .open(request, *is_live)
                .map(|()| self.utterances.end())?,
            ("session.close", _) => {
                self.utterances.cancel_open();
                self.is_closing = true;
            }
            _ => return Err(Error::not_one_of("type", kind, MESSAGES).into()),
        }
        Ok(())
    }

    async fn cancel(&mut self) -> Result<(), Closed> {
        let cancelled = self.utterances.cancel();
        self.end_file(json!({"error": false, "cancelled": true}))
            .await?;
        self.say("session.cancelled", json!({"utterances": cancelled}))
            .await?;
        (self.utterance_index, self.sentences, self.ending) =
            (self.utterance_index + cancelled, 0, Object::new());
        Ok(())
    }

    async fn relay(&mut self, step: Step) -> Result<(), Closed> {
        match (step, &mut self.file) {
            (Step::Event(ReplyEvent::FileStart(heading)), _) => {
                let Some(request) = self.utterances.request() else {
                    return Ok(());
                };
                let mut start = json!({
                    "sentence_index": self.sentences, "sentence_text": heading.text, "format": request.encoding.map(|encoding| encoding.format.name()),
                    "sample_rate": heading.sample_rate,
                });
                heading
                    .warning
                    .into_iter()
                    .for_each(|warning| start["warning"] = warning.into());
                self.file = Some(File {
                    bytes_sent: 0,
                    held: (!request.is_streamed).then(|| Buffer::new(&self.app)),
                });
                self.say("audio.start", start).await?;
            }
            (
                Step::Event(ReplyEvent::Bytes(bytes)),
                Some(File {
                    held: Some(held), ..
                }),
            ) => {
                // The WebSocket library makes a copy of the frame to send it.
                if let Err(error) = held
                    .charge
                    .grow(bytes.len())
                    .and_then(|()| held.extend(&bytes))
                {
                    self.utterances.fail(error);
                }
            }
            (Step::Event(ReplyEvent::Bytes(bytes)), Some(file)) => {
                file.bytes_sent += bytes.len();
                self.socket.send(bytes).await?;
            }
            (Step::Event(ReplyEvent::FileEnd(head)), Some(file)) => {
                if let Some(mut held) = file.held.take() {
                    held.overwrite_start(&head);
                    file.bytes_sent = held.bytes.len();
                    self.socket.send(held.bytes).await?;
                }
                self.end_file(json!({"error": false})).await?;
            }
            (Step::Event(ReplyEvent::Done(summary)), _) => {
                self.ending
                    .insert("finish_reason".into(), summary.finish.reason.name().into());
                self.ending.insert("usage".into(), usage(summary.finish));
                if !summary.warnings.is_empty() {
                    self.ending
                        .insert("warnings".into(), summary.warnings.messages().into());
                }
            }
            (Step::Event(ReplyEvent::Text(_)), _) | (Step::Event(_), None) => {}
            (Step::Failed(error), file) => {
                let is_partial = file.as_ref().is_some_and(|file| file.bytes_sent > 0);
                self.complain(&error, is_partial).await?;
                self.end_file(json!({"error": true})).await?;
            }
            (Step::Finished, _) => {
                let mut done = Value::from(std::mem::take(&mut self.ending));
                done["total_sentences"] = std::mem::take(&mut self.sentences).into();
                self.say("session.done", done).await?;
                self.utterance_index += 1;
            }
        }
        Ok(())
    }

    async fn end_file(&mut self, mut done: Value) -> Result<(), Closed> {
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        (done["sentence_index"], done["total_bytes"]) =
            (self.sentences.into(), file.bytes_sent.into());
        self.sentences += 1;
        self.say("audio.done", done).await
    }

    async fn complain(&mut self, error: &ApiError, is_partial: bool) -> Result<(), Closed> {
        let mut message =
            json!({"type": "error", "message": error.message, "status": error.status.as_u16()});
        if is_partial {
            (message["partial_audio"], message["action"]) = (true.into(), "discard".into());
        }
        self.socket.send(message.to_string()).await
    }

    async fn say(&mut self, kind: &str, mut fields: Value) -> Result<(), Closed> {
        (fields["type"], fields["utterance_index"]) = (kind.into(), self.utterance_index.into());
        self.socket.send(fields.to_string()).await
    }
}

/// Gives whether to speak before the text has ended, too.
async fn configure(app: &Arc<App>, fields: Object) -> Result<(Arc<Request>, bool), ApiError> {
    let is_streamed = Fields::checked(&[Field::new("stream_audio", FieldType::Flag)], &fields)?
        .flag("stream_audio")
        == Some(true);
    let mut request = read_speech_fields(
        fields,
        if is_streamed {
            Format::Pcm
        } else {
            Format::Wav
        },
    )?;
    let takes_live_text = find_model(&*app.engine()?, request.model.as_deref(), ModelKind::Speech)?
        .offer()
        .takes_live_text;
    let is_live = match request.split {
        Split::Auto => is_streamed,
        Split::Never => is_streamed && takes_live_text,
        Split::Sentence | Split::Clause => true,
    };
    // Here `none` means one file, and a long text is still spoken in parts.
    if request.split == Split::Never {
        request.split = Split::Auto;
    }
    request.is_streamed = is_streamed;
    if is_live {
        encoding_of(&mut request).files = Files::PerSegment;
    }
    reply::check(app, request.clone()).await?;
    Ok((request.into(), is_live))
}
