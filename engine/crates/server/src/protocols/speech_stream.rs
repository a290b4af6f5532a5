//! vLLM-Omni's WebSocket, `/v1/audio/speech/stream`, with an added message that cancels.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use descant_audio::Format;
use descant_session::request::{Files, Split};
use descant_session::{AudioHeader, Request, Summary};
use descant_text::TimedWord;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields};
use serde_json::{Value, json};

use super::timed_chunks::TimedChunks;
use super::utterances::{UtteranceEvent, Utterances};
use super::websocket::{self, ClientMessage, Closed, JsonSocket, Upgrade};
use crate::app::{App, Phase};
use crate::error::ApiError;
use crate::json::{Object, required_text};
use crate::memory::Buffer;
use crate::models::find_speech_model;
use crate::reply::{self, ReplyEvent};
use crate::speech::request::{encoding_of, read_speech_fields};
use crate::speech::review::verification_fields;
use crate::speech::summary::usage;

const MESSAGE_TYPES: [&str; 5] = [
    "session.config",
    "input.text",
    "input.done",
    "input.cancel",
    "session.close",
];

struct Connection {
    app: Arc<App>,
    socket: JsonSocket,
    config: Option<Config>,
    utterances: Utterances,
    /// Whether the client has sent `session.close`.
    is_closing: bool,
    utterance_index: usize,
    /// How many audio files of the current utterance have ended.
    sentence_index: usize,
    /// The audio file that has begun and not ended.
    file: Option<AudioFile>,
    /// The fields that the current utterance's `session.done` will have.
    done_fields: Object,
}

/// What the last `session.config` asked for.
struct Config {
    request: Arc<Request>,
    /// Whether an utterance is spoken before its text has ended.
    is_live: bool,
}

struct AudioFile {
    bytes_sent: usize,
    /// Without `stream_audio`, the file is collected here and sent as one frame at its end.
    buffer: Option<Buffer>,
    /// With `word_timestamps`, JSON messages take the place of binary frames.
    timed_chunks: Option<TimedChunks>,
}

/// Upgrades the request to a WebSocket, and serves the protocol on it.
pub async fn upgrade(State(app): State<Arc<App>>, upgrade: Upgrade) -> Result<Response, ApiError> {
    websocket::accept(app.clone(), upgrade, |socket| {
        Connection::new(app, socket).run()
    })
}

impl Connection {
    fn new(app: Arc<App>, socket: JsonSocket) -> Self {
        Self {
            utterances: Utterances::new(&app),
            app,
            socket,
            config: None,
            is_closing: false,
            utterance_index: 0,
            sentence_index: 0,
            file: None,
            done_fields: Object::new(),
        }
    }

    async fn run(mut self) -> JsonSocket {
        while !(self.is_closing && self.utterances.is_empty()) {
            if self.step().await.is_err() {
                break;
            }
        }
        self.socket
    }

    /// Handles one message from the client, or one event of an utterance.
    async fn step(&mut self) -> Result<(), Closed> {
        let is_idle = self.utterances.is_empty();
        tokio::select! {
            // A cancel goes before any audio that is ready.
            biased;
            message = self.socket.receive() => self.handle_message(message?).await,
            event = self.utterances.next() => self.handle_event(event).await,
            () = self.app.wait_for_phase(Phase::Draining), if is_idle => {
                Err(self.socket.close_for_shutdown())
            }
        }
    }

    async fn handle_message(
        &mut self,
        message: Result<ClientMessage, ApiError>,
    ) -> Result<(), Closed> {
        let result = match message {
            Ok(message) if message.kind == "input.cancel" => return self.cancel().await,
            Ok(message) => self.apply(message).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(()) => Ok(()),
            Err(error) => self.socket.send(error_json(&error).to_string()).await,
        }
    }

    /// Carries out a message that gets no answer unless it is refused.
    async fn apply(&mut self, message: ClientMessage) -> Result<(), ApiError> {
        match (message.kind.as_str(), &self.config) {
            ("session.config", _) => {
                if self.utterances.is_open() {
                    let problem =
                        "`session.config` must come between utterances: send `input.done` first";
                    return Err(ApiError::bad_request(problem));
                }
                self.config = Some(read_config(&self.app, message.fields).await?);
            }
            ("input.text" | "input.done", None) => {
                return Err(ApiError::bad_request("send `session.config` first"));
            }
            ("input.text", Some(config)) => {
                let text = required_text(&message.fields, "text")?;
                self.utterances.open(&config.request, config.is_live)?;
                self.utterances.push(text);
            }
            ("input.done", Some(config)) => {
                self.utterances.open(&config.request, config.is_live)?;
                self.utterances.end();
            }
            ("session.close", _) => {
                self.utterances.cancel_open();
                self.is_closing = true;
            }
            (other, _) => return Err(Error::not_one_of("type", other, MESSAGE_TYPES).into()),
        }
        Ok(())
    }

    async fn cancel(&mut self) -> Result<(), Closed> {
        let cancelled = self.utterances.cancel();
        self.send_audio_done(json!({"error": false, "cancelled": true}))
            .await?;
        self.send("session.cancelled", json!({"utterances": cancelled}))
            .await?;
        self.utterance_index += cancelled;
        self.sentence_index = 0;
        self.done_fields.clear();
        Ok(())
    }

    async fn handle_event(&mut self, event: UtteranceEvent) -> Result<(), Closed> {
        match event {
            UtteranceEvent::Reply(ReplyEvent::FileStart(header)) => self.start_file(header).await?,
            UtteranceEvent::Reply(ReplyEvent::Bytes(bytes)) => self.write_audio(bytes).await?,
            UtteranceEvent::Reply(ReplyEvent::FileEnd(head)) => self.end_file(&head).await?,
            UtteranceEvent::Reply(ReplyEvent::Words(words)) => self.record_words(words),
            UtteranceEvent::Reply(ReplyEvent::Done(summary)) => self.record_summary(&summary),
            UtteranceEvent::Reply(ReplyEvent::Text(_)) => {}
            UtteranceEvent::Failed(error) => self.fail_utterance(&error).await?,
            UtteranceEvent::Finished => self.finish_utterance().await?,
        }
        Ok(())
    }

    async fn start_file(&mut self, header: AudioHeader) -> Result<(), Closed> {
        let Some(request) = self.utterances.request() else {
            return Ok(());
        };
        let mut fields = json!({
            "sentence_index": self.sentence_index,
            "sentence_text": header.text,
            "format": request.encoding.map(|encoding| encoding.format.name()),
            "sample_rate": header.sample_rate,
        });
        if let Some(warning) = header.warning {
            fields["warning"] = warning.into();
        }
        let times_words = request.options.times_words();
        // PCM has no header to complete, so timed chunks are never held back.
        let is_buffered = !request.is_streamed && !times_words;
        self.file = Some(AudioFile {
            bytes_sent: 0,
            buffer: is_buffered.then(|| Buffer::new(&self.app)),
            timed_chunks: times_words.then(|| TimedChunks::new(header.sample_rate)),
        });
        self.send("audio.start", fields).await
    }

    async fn write_audio(&mut self, bytes: Vec<u8>) -> Result<(), Closed> {
        let Some(file) = &mut self.file else {
            return Ok(());
        };
        let Some(buffer) = &mut file.buffer else {
            file.bytes_sent += bytes.len();
            return match file
                .timed_chunks
                .as_mut()
                .map(|chunks| chunks.audio(&bytes))
            {
                Some(fields) => self.send_chunk(fields).await,
                None => self.socket.send(bytes).await,
            };
        };
        // The bytes are charged twice, since the WebSocket library copies a frame to send it.
        let charged = buffer.charge.grow(bytes.len());
        if let Err(error) = charged.and_then(|()| buffer.extend(&bytes)) {
            self.utterances.fail(error);
        }
        Ok(())
    }

    async fn end_file(&mut self, head: &[u8]) -> Result<(), Closed> {
        if let Some(file) = &mut self.file
            && let Some(mut buffer) = file.buffer.take()
        {
            buffer.overwrite_start(head);
            file.bytes_sent = buffer.bytes.len();
            self.socket.send(buffer.bytes).await?;
        }
        if let Some(chunks) = self.file.as_mut().and_then(|file| file.timed_chunks.take()) {
            self.send_chunk(chunks.last()).await?;
        }
        self.send_audio_done(json!({"error": false})).await
    }

    async fn send_chunk(&mut self, mut fields: Value) -> Result<(), Closed> {
        fields["sentence_index"] = self.sentence_index.into();
        self.send("audio.chunk", fields).await
    }

    fn record_words(&mut self, words: Vec<TimedWord>) {
        if let Some(file) = &mut self.file
            && let Some(chunks) = &mut file.timed_chunks
        {
            chunks.words.extend(words);
        }
    }

    fn record_summary(&mut self, summary: &Summary) {
        let fields = &mut self.done_fields;
        fields.insert("finish_reason".into(), summary.finish.reason.name().into());
        fields.insert("usage".into(), usage(summary.finish));
        fields.extend(verification_fields(summary));
        if !summary.warnings.is_empty() {
            fields.insert("warnings".into(), summary.warnings.messages().into());
        }
    }

    async fn fail_utterance(&mut self, error: &ApiError) -> Result<(), Closed> {
        let mut message = error_json(error);
        if self.file.as_ref().is_some_and(|file| file.bytes_sent > 0) {
            message["partial_audio"] = true.into();
            message["action"] = "discard".into();
        }
        self.socket.send(message.to_string()).await?;
        self.send_audio_done(json!({"error": true})).await
    }

    async fn finish_utterance(&mut self) -> Result<(), Closed> {
        let mut fields = Value::from(std::mem::take(&mut self.done_fields));
        fields["total_sentences"] = self.sentence_index.into();
        self.send("session.done", fields).await?;
        self.utterance_index += 1;
        self.sentence_index = 0;
        Ok(())
    }

    /// Ends the current audio file with `fields`, if one has begun.
    async fn send_audio_done(&mut self, mut fields: Value) -> Result<(), Closed> {
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        fields["sentence_index"] = self.sentence_index.into();
        fields["total_bytes"] = file.bytes_sent.into();
        self.sentence_index += 1;
        self.send("audio.done", fields).await
    }

    /// Sends a message about the current utterance.
    async fn send(&mut self, kind: &str, mut fields: Value) -> Result<(), Closed> {
        fields["type"] = kind.into();
        fields["utterance_index"] = self.utterance_index.into();
        self.socket.send(fields.to_string()).await
    }
}

fn error_json(error: &ApiError) -> Value {
    json!({"type": "error", "message": error.message, "status": error.status.as_u16()})
}

/// Reads a `session.config`, and finds its faults before any text comes.
async fn read_config(app: &Arc<App>, fields: Object) -> Result<Config, ApiError> {
    let schema = ["stream_audio", "word_timestamps"].map(|name| Field::new(name, FieldType::Flag));
    let checked = Fields::checked(&schema, &fields)?;
    let is_streamed = checked.flag("stream_audio") == Some(true);
    let default_format = if is_streamed || checked.flag("word_timestamps") == Some(true) {
        Format::Pcm
    } else {
        Format::Wav
    };
    let mut request = read_speech_fields(fields, default_format)?;
    if request.options.times_words() && encoding_of(&mut request).format != Format::Pcm {
        let problem = "needs `response_format` \"pcm\" on a WebSocket";
        return Err(Error::invalid("word_timestamps", problem).into());
    }
    let takes_live_text = {
        let engine = app.engine()?;
        let model = find_speech_model(&engine, &request)?;
        model.offer().takes_live_text
    };
    let is_live = match request.split {
        Split::Auto => is_streamed,
        Split::Never => is_streamed && takes_live_text,
        Split::Sentence | Split::Clause => true,
    };
    // In this protocol `none` means one file, and a long text is still spoken in parts.
    let wants_one_file = request.split == Split::Never;
    if wants_one_file {
        request.split = Split::Auto;
    }
    request.is_streamed = is_streamed;
    if is_live && !wants_one_file {
        encoding_of(&mut request).files = Files::PerSegment;
    }
    reply::check(app, request.clone()).await?;
    Ok(Config {
        request: request.into(),
        is_live,
    })
}
