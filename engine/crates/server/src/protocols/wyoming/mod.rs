//! The Wyoming protocol, for Home Assistant. The protocol has no place for an API key, so clients
//! are allowed or refused by their addresses.

mod info;
mod transcriptions;
mod voices;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use axum::http::StatusCode;
use descant_session::request::is_blank;
use descant_text::TextFormat;
use plugin_api::Error;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use self::transcriptions::Transcriptions;
use super::utterances::{UtteranceEvent, Utterances};
use super::websocket::MAX_MESSAGE_BYTES;
use crate::app::{App, Phase};
use crate::error::ApiError;
use crate::id::random_id;
use crate::json::{Object, required_text};
use crate::net::ClientStream;
use crate::reply::{ReplyEvent, ran_away};
use crate::wyoming_frames::{Decoder, Frame};

const READ_BUFFER_BYTES: usize = 16 << 10;

struct Connection {
    app: Arc<App>,
    socket: ClientStream,
    utterances: Utterances,
    transcriptions: Transcriptions,
    /// For each queued utterance, whether it began with `synthesize-start`.
    is_text_streamed: VecDeque<bool>,
    /// The sample rate, between an `audio-start` and its `audio-stop`.
    sample_rate: Option<u32>,
}

/// Serves one connection until the client closes it or stays idle, or the server drains.
#[tracing::instrument(name = "wyoming", skip_all, fields(request_id = random_id("req_")))]
pub async fn serve(app: Arc<App>, socket: ClientStream) {
    let mut connection = Connection {
        utterances: Utterances::new(&app),
        transcriptions: Transcriptions::new(&app),
        app,
        socket,
        is_text_streamed: VecDeque::new(),
        sample_rate: None,
    };
    let outcome = match connection.admit() {
        Ok(()) => connection.run().await,
        Err(error) => connection.send_error(&error).await,
    };
    connection.utterances.cancel();
    connection.transcriptions.cancel();
    if outcome.is_ok() {
        let _ = connection.socket.shutdown().await;
    }
}

impl Connection {
    fn admit(&self) -> Result<(), ApiError> {
        let peer = self.socket.peer;
        if !self.app.settings.accepts_wyoming_peer(peer) {
            let message =
                format!("{peer} may not use Wyoming here; add it to `server.wyoming_peers`");
            tracing::warn!("{message}");
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        if self.socket.is_over_limit {
            return Err(ApiError::unavailable(
                "the server has its limit of connections",
            ));
        }
        Ok(())
    }

    async fn run(&mut self) -> io::Result<()> {
        let mut decoder = Decoder::new(MAX_MESSAGE_BYTES);
        let mut bytes = vec![0; READ_BUFFER_BYTES];
        loop {
            let is_idle = self.utterances.is_empty() && self.transcriptions.is_idle();
            let was_answering = self.is_answering();
            tokio::select! {
                biased;
                count = self.socket.read(&mut bytes) => match count? {
                    0 => return Ok(()),
                    count => decoder.push(&bytes[..count]),
                },
                event = self.utterances.next() => self.handle_event(event).await?,
                answer = self.transcriptions.next() => match answer {
                    Ok(transcript) => self.send(transcript).await?,
                    Err(error) => self.send_error(&error).await?,
                },
                () = self.app.wait_for_phase(Phase::Draining), if is_idle => return Ok(()),
                () = sleep(self.app.settings.client_timeout) => {
                    // A client that waits for an answer has no reason to send anything.
                    if !was_answering && !self.is_answering() {
                        return Ok(());
                    }
                }
            }
            while let Some(frame) = decoder.next_frame() {
                let answer = match frame {
                    Ok(frame) => self.handle_frame(frame).await,
                    Err(problem) => Err(ApiError::bad_request(problem)),
                };
                match answer {
                    Ok(None) => {}
                    Ok(Some(frame)) => self.send(frame).await?,
                    Err(error) => self.send_error(&error).await?,
                }
            }
        }
    }

    fn is_answering(&self) -> bool {
        self.utterances.is_speaking() || self.transcriptions.is_transcribing()
    }

    /// Carries out a client's frame, and returns the answer if there is an immediate one.
    async fn handle_frame(&mut self, frame: Frame) -> Result<Option<Frame>, ApiError> {
        let is_open = self.utterances.is_open();
        match frame.kind.as_str() {
            "describe" => {
                let info = self.app.run_blocking(|app| info::describe(app)).await?;
                return Ok(Some(info));
            }
            "ping" => return Ok(Some(Frame::new("pong", frame.data.into()))),
            // Within a stream, `synthesize` repeats the whole text for servers that cannot stream.
            "synthesize" if is_open => {}
            "synthesize" => {
                let text = required_text(&frame.data, "text")?;
                if is_blank(text) {
                    return Err(Error::invalid("text", "is blank").into());
                }
                self.open_utterance(&frame.data, false)?;
                self.utterances.push(text);
                self.utterances.end();
            }
            "synthesize-start" if is_open => {
                return Err(ApiError::bad_request("send `synthesize-stop` first"));
            }
            "synthesize-start" => self.open_utterance(&frame.data, true)?,
            "synthesize-chunk" | "synthesize-stop" if !is_open => {
                return Err(ApiError::bad_request("send `synthesize-start` first"));
            }
            "synthesize-chunk" => self.utterances.push(required_text(&frame.data, "text")?),
            "synthesize-stop" => self.utterances.end(),
            "transcribe" => self.transcriptions.configure(&frame.data),
            "audio-start" => self.transcriptions.start(&frame.data)?,
            "audio-chunk" => self.transcriptions.push(&frame)?,
            "audio-stop" => self.transcriptions.stop()?,
            // The protocol asks servers to ignore the events that they do not know.
            _ => {}
        }
        Ok(None)
    }

    fn open_utterance(&mut self, data: &Object, is_text_streamed: bool) -> Result<(), ApiError> {
        let voice = data.get("voice").unwrap_or(&Value::Null);
        let mut request = voices::speech_request(&self.app, voice)?;
        // The protocol's other format is `text`, which a language model may well have written in
        // Markdown. It and any unknown format get the default.
        let format = data.get("text_format").and_then(Value::as_str);
        request.options.text_format = format.and_then(TextFormat::named);
        self.utterances.open(&request.into(), is_text_streamed)?;
        self.is_text_streamed.push_back(is_text_streamed);
        Ok(())
    }

    async fn handle_event(&mut self, event: UtteranceEvent) -> io::Result<()> {
        match event {
            UtteranceEvent::Reply(ReplyEvent::FileStart(header)) => {
                self.sample_rate = Some(header.sample_rate);
                self.send(self.audio_frame("audio-start")).await?;
            }
            UtteranceEvent::Reply(ReplyEvent::Bytes(bytes)) => {
                let mut frame = self.audio_frame("audio-chunk");
                frame.payload = bytes;
                self.send(frame).await?;
            }
            UtteranceEvent::Reply(
                ReplyEvent::Text(_) | ReplyEvent::FileEnd(_) | ReplyEvent::Words(_),
            ) => {}
            UtteranceEvent::Reply(ReplyEvent::Done(summary)) => {
                // The error goes before `audio-stop`, after which clients read no more.
                if summary.has_run_away {
                    self.send_error(&ran_away()).await?;
                }
                self.stop_audio().await?;
            }
            UtteranceEvent::Failed(error) => {
                self.send_error(&error).await?;
                self.stop_audio().await?;
            }
            UtteranceEvent::Finished => {
                if self.is_text_streamed.pop_front() == Some(true) {
                    self.send(Frame::new("synthesize-stopped", json!({})))
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// A frame that states the audio's layout, which is 16-bit mono.
    fn audio_frame(&self, kind: &str) -> Frame {
        let layout = json!({"rate": self.sample_rate, "width": 2, "channels": 1});
        Frame::new(kind, layout)
    }

    async fn stop_audio(&mut self) -> io::Result<()> {
        if self.sample_rate.take().is_some() {
            self.send(Frame::new("audio-stop", json!({}))).await?;
        }
        Ok(())
    }

    async fn send_error(&mut self, error: &ApiError) -> io::Result<()> {
        let data = json!({"text": error.message, "code": error.kind()});
        self.send(Frame::new("error", data)).await
    }

    async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.socket.write_all(&frame.to_bytes()).await
    }
}
