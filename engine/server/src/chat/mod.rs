//! `POST /v1/chat/completions`, for any model that declares it.

mod request;
mod shapes;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use descant_runtime::deploy::ChatShape;
use descant_runtime::lru::Lru;
use descant_runtime::{Event, Reply};
use futures_util::stream;
use plugin_api::Error;
use request::ChatBody;
use serde_json::Value;
use shapes::Writer;

use crate::EngineSlot;
use crate::error::{ApiError, find_model};
use crate::speech::read_body;

const TRANSCRIPT_BYTES: usize = 16 << 20;

pub struct Chats {
    shape: ChatShape,
    /// OpenAI's clients send only a spoken reply's id back in the next turn.
    transcripts: Mutex<Lru<String>>,
}

impl Chats {
    pub fn new(shape: ChatShape) -> Self {
        Self { shape, transcripts: Mutex::new(Lru::new(TRANSCRIPT_BYTES)) }
    }

    fn transcripts(&self) -> MutexGuard<'_, Lru<String>> {
        self.transcripts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, writer: &Writer) {
        if let Some((id, transcript)) = writer.spoken() {
            let bytes = transcript.len() + 128;
            self.transcripts().insert(id, transcript, bytes);
        }
    }
}

pub async fn completions(
    State(engine): State<EngineSlot>,
    chats: Arc<Chats>,
    body: Body,
) -> Result<Response, ApiError> {
    let (body, known) = (read_body(&engine, body).await?, chats.clone());
    let (reply, writer) = engine
        .blocking(move |engine| {
            let ChatBody { model, wishes, speech } = ChatBody::parse(&body, &known)?;
            let model = find_model(engine, model.as_deref(), engine.default_model(true))?;
            if model.offer().chat.is_none() {
                return Err(Error::invalid(
                    "model",
                    format!("is {}, which answers only POST /v1/audio/speech", model.name),
                )
                .into());
            }
            // An id must not be guessable, since it stands for a transcript.
            let id = format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
            Ok((model.speak(speech)?, Writer::new(id, model, wishes)))
        })
        .await?;
    Ok(if writer.wishes.is_streamed {
        streamed(reply, writer, chats).await?
    } else {
        whole(reply, writer, &chats).await?
    })
}

async fn whole(mut reply: Reply, mut writer: Writer, chats: &Chats) -> Result<Response, Error> {
    let mut audio = Vec::new();
    loop {
        match reply.next().await? {
            Event::Text(text) => writer.text += &text,
            Event::Audio(samples) => audio.extend(samples),
            Event::Done(finish) => {
                chats.remember(&writer);
                return Ok(Json(writer.completion(&audio, finish, reply.audio_frames())).into_response());
            }
        }
    }
}

/// The status waits for the first event, so that an early failure is a proper error. A later one is an event, with no
/// `[DONE]` after it.
async fn streamed(mut reply: Reply, writer: Writer, chats: Arc<Chats>) -> Result<Response, Error> {
    let first = reply.next().await?;
    let events = stream::unfold(Some((reply, writer, chats, Some(first))), |state| async {
        let (mut reply, mut writer, chats, first) = state?;
        let line = |chunk: &Value| format!("data: {chunk}\n\n");
        let mut lines: String = first.iter().map(|_| line(&writer.opening())).collect();
        let event = if let Some(first) = first { Ok(first) } else { reply.next().await };
        let goes_on = matches!(event, Ok(Event::Text(_) | Event::Audio(_)));
        match event {
            Ok(Event::Text(text)) => lines += &line(&writer.more_text(text)),
            Ok(Event::Audio(samples)) => lines += &line(&writer.more_audio(&samples)),
            Ok(Event::Done(finish)) => {
                chats.remember(&writer);
                lines.extend(writer.closing(finish, reply.audio_frames()).iter().map(line));
                lines += "data: [DONE]\n\n";
            }
            Err(error) => lines += &line(&ApiError::from(error).body()),
        }
        Some((Ok::<_, Error>(lines), goes_on.then_some((reply, writer, chats, None))))
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(events)).into_response())
}
