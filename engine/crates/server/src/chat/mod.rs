//! `POST /v1/chat/completions`, for any model or pipeline that chats.

mod request;
mod shapes;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use descant_session::ModelKind;
use futures_util::stream;
use request::ChatRequest;
use serde_json::Value;
use shapes::Writer;

use crate::app::App;
use crate::audio_json::AudioJson;
use crate::body::read_json;
use crate::error::ApiError;
use crate::headers::{event_stream, warning_header};
use crate::id::random_id;
use crate::json::parse_object;
use crate::models::find_model;
use crate::reply::{Reply, ReplyEvent};

pub async fn completions(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let parse = move |app: &Arc<App>| {
        let (fields, charge) = parse_object(body)?;
        Ok((ChatRequest::read(fields, app)?, charge))
    };
    let (ChatRequest { request, style }, charge) = app.run_blocking(parse).await?;
    let engine = app.engine()?;
    let model = find_model(&engine, request.model.as_deref(), ModelKind::Chat)?;
    // The id must not be guessable, since it stands for a transcript.
    let writer = Writer::new(random_id(""), model, style);
    drop(engine);

    let is_streamed = request.is_streamed;
    let reply = Reply::start(&app, charge.account().clone(), request);
    if is_streamed {
        streamed(app, reply, writer).await
    } else {
        whole(&app, reply, &writer).await
    }
}

async fn whole(app: &App, reply: Reply, writer: &Writer) -> Result<Response, ApiError> {
    let reply = reply.collect().await?;
    writer.keep_transcript(&app.transcripts, &reply.text);
    let json_buffer = reply.file.charge.account().buffer();
    let mut audio_json = AudioJson::new();
    let data = audio_json.add(reply.file);
    let completion = writer.completion(&reply.text, data, reply.header.as_ref(), &reply.summary);
    let response = audio_json.into_response(&completion, json_buffer)?;
    Ok((warning_header(reply.summary.warnings.line()), response).into_response())
}

/// The status waits for the first event, so that an early failure is a proper error. A later
/// failure is an event, with no `[DONE]` after it.
async fn streamed(app: Arc<App>, mut reply: Reply, writer: Writer) -> Result<Response, ApiError> {
    let first_event = reply.next().await?;
    let warning = warning_header(reply.first_warning());
    let chat = ChatStream {
        app,
        reply,
        writer,
        first_event: Some(first_event),
        text: String::new(),
        has_ended: false,
    };
    let lines = stream::unfold(chat, |mut chat| async {
        let lines = chat.next_lines().await?;
        Some((Ok::<_, Infallible>(lines), chat))
    });
    Ok((warning, event_stream(Body::from_stream(lines))).into_response())
}

struct ChatStream {
    app: Arc<App>,
    reply: Reply,
    writer: Writer,
    /// The event that the status waited for, until it is sent.
    first_event: Option<ReplyEvent>,
    /// The reply so far.
    text: String,
    has_ended: bool,
}

impl ChatStream {
    /// The server-sent events for the reply's next step, or `None` after the last.
    async fn next_lines(&mut self) -> Option<String> {
        let mut lines = String::new();
        while lines.is_empty() && !self.has_ended {
            let event = match self.first_event.take() {
                Some(event) => {
                    lines += &data_line(&self.writer.opening());
                    Ok(event)
                }
                None => self.reply.next().await,
            };
            lines += &self.lines_for(event);
        }
        (!lines.is_empty()).then_some(lines)
    }

    fn lines_for(&mut self, event: Result<ReplyEvent, ApiError>) -> String {
        match event {
            Ok(ReplyEvent::Text(text)) => {
                self.text += &text;
                data_line(&self.writer.text_chunk(&text))
            }
            Ok(ReplyEvent::Bytes(bytes)) => data_line(&self.writer.audio_chunk(&bytes)),
            Ok(ReplyEvent::FileStart(_) | ReplyEvent::FileEnd(_) | ReplyEvent::Words(_)) => {
                String::new()
            }
            Ok(ReplyEvent::Done(summary)) => {
                self.has_ended = true;
                self.writer
                    .keep_transcript(&self.app.transcripts, &self.text);
                let closing: String = self
                    .writer
                    .closing(&summary)
                    .iter()
                    .map(data_line)
                    .collect();
                closing + "data: [DONE]\n\n"
            }
            Err(error) => {
                self.has_ended = true;
                data_line(&error.body())
            }
        }
    }
}

fn data_line(chunk: &Value) -> String {
    format!("data: {chunk}\n\n")
}
