//! The Wyoming protocol, for Home Assistant. It has no place for a key, so clients are told apart by their addresses.

use std::io;
use std::sync::Arc;

use crate::wyoming_frames::{Decoder, Frame};
use axum::http::StatusCode;
use descant_audio::Format;
use descant_session::voices::SPEAKER_MARK;
use descant_session::{Engine, Model, ModelKind, VoiceDetails};
use plugin_api::Error;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::socket::MAX_MESSAGE_BYTES;
use super::utterances::{Step, Utterances};
use crate::app::{App, Phase, new_id};
use crate::body::{Object, without_nulls};
use crate::error::{ApiError, find_model};
use crate::net::Socket;
use crate::reply::{ReplyEvent, ran_away};
use crate::speech::request::{encoding_of, read_speech_fields};

struct Session {
    app: Arc<App>,
    socket: Socket,
    utterances: Utterances,
    /// For each of them, whether it began with `synthesize-start`.
    are_streams: std::collections::VecDeque<bool>,
    /// Of the audio that has started and not stopped.
    rate: Option<u32>,
}

#[tracing::instrument(name = "wyoming", skip_all, fields(request_id = new_id("req_")))]
pub async fn serve(app: Arc<App>, socket: Socket) {
    let utterances = Utterances::new(&app);
    let mut session = Session {
        app,
        socket,
        utterances,
        are_streams: Default::default(),
        rate: None,
    };
    let peer = session.socket.peer;
    let outcome = if !session.app.settings.accepts_wyoming_peer(peer) {
        let message = format!("{peer} may not use Wyoming here; add it to `server.wyoming_peers`");
        tracing::warn!("{message}");
        session
            .complain(&ApiError::new(StatusCode::FORBIDDEN, message))
            .await
    } else if session.socket.is_surplus {
        session
            .complain(&ApiError::busy("the server has its limit of connections"))
            .await
    } else {
        session.run().await
    };
    session.utterances.cancel();
    if outcome.is_ok() {
        let _ = session.socket.shutdown().await;
    }
}

impl Session {
    async fn run(&mut self) -> io::Result<()> {
        let (mut decoder, mut bytes) = (Decoder::new(MAX_MESSAGE_BYTES), vec![0; 16 << 10]);
        loop {
            let (is_idle, is_speaking) =
                (self.utterances.is_empty(), self.utterances.is_speaking());
            tokio::select! {
                biased;
                count = self.socket.read(&mut bytes) => match count? {
                    0 => return Ok(()),
                    count => decoder.push(&bytes[..count]),
                },
                step = self.utterances.next() => self.relay(step).await?,
                () = self.app.until(Phase::Draining), if is_idle => return Ok(()),
                () = tokio::time::sleep(self.app.settings.client_timeout) => if !is_speaking && !self.utterances.is_speaking() {
                    return Ok(());
                },
            }
            while let Some(frame) = decoder.next_frame() {
                let answer = match frame {
                    Ok(frame) => self.obey(frame).await,
                    Err(problem) => Err(ApiError::bad(problem)),
                };
                match answer {
                    Ok(None) => {}
                    Ok(Some(frame)) => self.send(frame).await?,
                    Err(error) => self.complain(&error).await?,
                }
            }
        }
    }

    async fn obey(&mut self, Frame { kind, data, .. }: Frame) -> Result<Option<Frame>, ApiError> {
        let text = || {
            data.get("text")
                .and_then(Value::as_str)
                .ok_or_else(|| Error::invalid("text", "is missing, or is not a string"))
        };
        match (&*kind, self.utterances.is_open()) {
            ("describe", _) => {
                return self
                    .app
                    .blocking(|app| info(&*app.engine()?))
                    .await
                    .map(Some);
            }
            ("ping", _) => return Ok(Some(Frame::new("pong", data.into()))),
            // Within a stream it repeats the whole text, for servers that cannot stream.
            ("synthesize", true) => {}
            ("synthesize", false) => {
                if descant_session::request::is_blank(text()?) {
                    return Err(Error::invalid("text", "is blank").into());
                }
                self.open(&data, false)?;
                self.utterances.push(text()?);
                self.utterances.end();
            }
            ("synthesize-start", false) => self.open(&data, true)?,
            ("synthesize-chunk", true) => self.utterances.push(text()?),
            ("synthesize-stop", true) => self.utterances.end(),
            ("synthesize-start", true) => {
                return Err(ApiError::bad("send `synthesize-stop` first"));
            }
            ("synthesize-chunk" | "synthesize-stop", false) => {
                return Err(ApiError::bad("send `synthesize-start` first"));
            }
            // The protocol asks servers to pass over the events that they do not know.
            _ => {}
        }
        Ok(None)
    }

    fn open(&mut self, data: &Object, is_stream: bool) -> Result<(), ApiError> {
        let voice = data.get("voice").unwrap_or(&Value::Null);
        let name = voice["name"]
            .as_str()
            .or(voice.as_str())
            .unwrap_or_default();
        // A voice's own name has no slash.
        let (model, name) = name
            .rsplit_once('/')
            .map_or((None, name), |(model, name)| (Some(model), name));
        let is_separate = || {
            let engine = self.app.engine();
            engine.is_ok_and(|engine| {
                find_model(&engine, model, ModelKind::Speech)
                    .is_ok_and(|found| found.has_separate_voice(name))
            })
        };
        let name = match voice["speaker"].as_str() {
            Some(speaker) if is_separate() => format!("{name}{SPEAKER_MARK}{speaker}"),
            speaker => speaker.unwrap_or(name).into(),
        };
        let fields = [
            ("model", model.into()),
            ("voice", name.into()),
            ("language", voice["language"].clone()),
        ];
        let mut request = read_speech_fields(
            without_nulls(
                fields
                    .into_iter()
                    .map(|(key, value)| (key.into(), value))
                    .collect(),
            ),
            Format::Pcm,
        )?;
        encoding_of(&mut request).sample_rate = None;
        request.is_streamed = true;
        self.utterances.open(&request.into(), is_stream)?;
        self.are_streams.push_back(is_stream);
        Ok(())
    }

    async fn relay(&mut self, step: Step) -> io::Result<()> {
        let layout = |rate| json!({"rate": rate, "width": 2, "channels": 1});
        match step {
            Step::Event(ReplyEvent::FileStart(heading)) => {
                self.rate = Some(heading.sample_rate);
                self.send(Frame::new("audio-start", layout(self.rate)))
                    .await
            }
            Step::Event(ReplyEvent::Bytes(payload)) => {
                self.send(Frame {
                    payload,
                    ..Frame::new("audio-chunk", layout(self.rate))
                })
                .await
            }
            Step::Event(ReplyEvent::Text(_) | ReplyEvent::FileEnd(_)) => Ok(()),
            Step::Event(ReplyEvent::Done(summary)) => {
                // Before `audio-stop`, after which clients read no more.
                if summary.has_run_away {
                    self.complain(&ran_away()).await?;
                }
                self.stop_audio().await
            }
            Step::Failed(error) => {
                self.complain(&error).await?;
                self.stop_audio().await
            }
            Step::Finished if self.are_streams.pop_front() == Some(true) => {
                self.send(Frame::new("synthesize-stopped", json!({}))).await
            }
            Step::Finished => Ok(()),
        }
    }

    async fn stop_audio(&mut self) -> io::Result<()> {
        if self.rate.take().is_some() {
            self.send(Frame::new("audio-stop", json!({}))).await
        } else {
            Ok(())
        }
    }

    async fn complain(&mut self, error: &ApiError) -> io::Result<()> {
        self.send(Frame::new(
            "error",
            json!({"text": error.message, "code": error.detail()["type"]}),
        ))
        .await
    }

    async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.socket.write_all(&frame.to_bytes()).await
    }
}

/// One program, since Home Assistant reads only the first. Voices of models other than the default are `MODEL/VOICE`.
fn info(engine: &Engine) -> Result<Frame, ApiError> {
    let (stored, default) = (
        engine.voice_store().list()?,
        &engine.default_model(ModelKind::Speech).name,
    );
    let artifact = |name: &str, maker: &str| json!({"name": name, "description": name, "attribution": {"name": maker, "url": ""}, "installed": true, "version": null});
    let voices = |model: &Arc<Model>| {
        let voice = |name: &str| {
            let mut voice = artifact(
                &if model.name == *default {
                    name.into()
                } else {
                    format!("{}/{name}", model.name)
                },
                &model.name,
            );
            let VoiceDetails {
                languages,
                sample_rate,
            } = model.voice_details(name);
            // Home Assistant offers a voice only for the languages that it lists.
            voice["languages"] = if languages.is_empty() {
                json!(["en"])
            } else {
                json!(languages)
            };
            voice["sample_rate"] = sample_rate.into();
            voice
        };
        Vec::from_iter(model.voices(&stored).into_iter().map(voice))
    };
    let mut program = artifact("Descant", "Descant");
    program["voices"] = engine
        .models()
        .iter()
        .filter(|model| model.reads_text())
        .flat_map(voices)
        .collect();
    (program["version"], program["supports_synthesize_streaming"]) =
        (env!("CARGO_PKG_VERSION").into(), true.into());
    Ok(Frame::new("info", json!({"tts": [program]})))
}
