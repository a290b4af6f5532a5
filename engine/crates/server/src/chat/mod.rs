//! `POST /v1/chat/completions`, for any model that declares it.

mod request;
mod shapes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use descant_runtime::lru::Lru;
use descant_runtime::{Event, Reply, Seat};
use futures_util::stream;
use plugin_api::Error;
use request::ChatBody;
use serde_json::Value;
use shapes::{WholeAudio, Writer};
use tokio::task::block_in_place;

use crate::app::{App, Counted, new_id};
use crate::audio_json::AudioJson;
use crate::body::{Buffer, read_json};
use crate::error::{ApiError, find_model};
use crate::metrics::Watch;
use crate::speech::{event_stream, warning_header};

const TRANSCRIPT_BYTES: usize = 16 << 20;

/// OpenAI's clients send only a spoken reply's id back in the next turn.
pub struct Transcripts(Mutex<Lru<String>>);

impl Default for Transcripts {
    fn default() -> Self {
        Self(Mutex::new(Lru::new(TRANSCRIPT_BYTES)))
    }
}

impl Transcripts {
    fn lock(&self) -> MutexGuard<'_, Lru<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A chat that is under way.
struct Turn {
    app: Arc<App>,
    reply: Reply,
    writer: Writer,
    watch: Watch,
    seat: Seat,
    _work: Counted,
}

pub async fn completions(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let turn = app.blocking(move |app| Turn::start(app, body)).await?;
    if turn.writer.wishes.is_streamed {
        turn.streamed().await
    } else {
        turn.whole().await
    }
}

impl Turn {
    fn start(app: &Arc<App>, body: Buffer) -> Result<Self, ApiError> {
        let ((fields, _charge), engine) = (body.into_object()?, app.engine()?);
        let ChatBody {
            model,
            wishes,
            mut speech,
        } = ChatBody::read(fields, app)?;
        let model = find_model(&engine, model.as_deref(), true)?;
        if model.offer().chat.is_none() {
            let problem = format!(
                "is {}, which answers only POST /v1/audio/speech",
                model.name
            );
            return Err(Error::invalid("model", problem).into());
        }
        let model = &engine.model_for_voice(model, &mut speech.fields)?;
        let mut watch = Watch::new(app, wishes.is_streamed && wishes.audio.is_some());
        watch.model = model.name.clone();
        let started = model
            .admit(1.0)
            .and_then(|seat| Ok((seat, model.speak(speech)?)))
            .map_err(ApiError::from);
        let (seat, reply) = started.inspect_err(|error| watch.end(Err(error)))?;
        // An id must not be guessable, since it stands for a transcript.
        let writer = Writer::new(new_id(""), model, wishes);
        Ok(Self {
            app: app.clone(),
            reply,
            writer,
            watch,
            seat,
            _work: app.work.add(1),
        })
    }

    async fn next(&mut self) -> Result<Event, ApiError> {
        let event = tokio::time::timeout(self.app.settings.reply_timeout, self.reply.next()).await;
        let event = event
            .map_err(|_| self.app.reply_timed_out())
            .and_then(|event| Ok(event?));
        match &event {
            Ok(Event::Text(text)) => self.writer.text += text,
            Ok(Event::Audio(samples)) => {
                self.watch
                    .audio(samples.len(), self.writer.rate, &self.seat)
            }
            Ok(Event::Done(finish)) => {
                self.watch.end(Ok(*finish));
                if let Some((id, transcript)) = self.writer.spoken() {
                    let bytes = transcript.len() + 128;
                    self.app.transcripts.lock().insert(id, transcript, bytes);
                }
            }
            Err(error) => self.watch.end(Err(error)),
        }
        event
    }

    async fn whole(mut self) -> Result<Response, ApiError> {
        let mut file = Buffer::new(&self.app);
        let mut encoder = self.writer.file_encoder()?;
        let mut sample_count = 0;
        let finish = loop {
            match self.next().await? {
                Event::Text(_) => {}
                Event::Audio(samples) => {
                    sample_count += samples.len();
                    file.extend(
                        &block_in_place(|| encoder.push(&samples)).map_err(Error::failed)?,
                    )?;
                }
                Event::Done(finish) => break finish,
            }
        };
        let rate = encoder.rate();
        if sample_count > 0 {
            let ending = encoder.finish().map_err(Error::failed)?;
            file.extend(&ending.tail)?;
            file.overwrite_start(&ending.head);
        }
        let text = file.charge.account().buffer();
        let mut reply = AudioJson::new();
        let audio = WholeAudio {
            data: reply.add(file),
            sample_count,
            rate,
            tokens: self.reply.audio_frames(),
        };
        let response = reply.into_response(&self.writer.completion(audio, finish), text)?;
        Ok((warning_header(self.reply.take_warnings().line()), response).into_response())
    }

    /// The status waits for the first event, so that an early failure is a proper error. A later one is an event, with no
    /// `[DONE]` after it.
    async fn streamed(mut self) -> Result<Response, ApiError> {
        let first = self.next().await?;
        let warning = warning_header(self.reply.take_warnings().line());
        let events = stream::unfold(Some((self, Some(first))), |state| async {
            let (mut turn, first) = state?;
            let line = |chunk: &Value| format!("data: {chunk}\n\n");
            let mut lines: String = first.iter().map(|_| line(&turn.writer.opening())).collect();
            let event = if let Some(first) = first {
                Ok(first)
            } else {
                turn.next().await
            };
            let is_done = matches!(event, Ok(Event::Done(_)));
            let chunks =
                event.and_then(|event| Ok(turn.writer.chunks(event, turn.reply.audio_frames())?));
            match &chunks {
                Ok(chunks) => lines.extend(
                    chunks
                        .iter()
                        .map(line)
                        .chain(is_done.then(|| "data: [DONE]\n\n".into())),
                ),
                Err(error) => lines += &line(&error.body()),
            }
            Some((
                Ok::<_, Error>(lines),
                (chunks.is_ok() && !is_done).then_some((turn, None)),
            ))
        });
        Ok((warning, event_stream(Body::from_stream(events))).into_response())
    }
}
