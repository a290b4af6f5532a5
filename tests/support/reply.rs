//! Sessions for tests that block, with requests written as JSON.

use descant_session::request::{Split, TextWriter, live_text};
use descant_session::{Engine, Input, Model, Request, Session};
use plugin_api::{Finish, Result};
use pollster::block_on;
use serde_json::Value;

/// The events of a session that tests look at.
#[derive(Debug)]
pub enum Event {
    Audio(Vec<f32>),
    Text(String),
    Done(Finish),
}

/// A request that is under way. Dropping it cancels the request.
pub struct Reply(Session);

/// Reads the body of a speech or a chat request. A text to speak is not cut into segments.
pub fn parse_request(body: &Value, is_streamed: bool) -> Result<Request> {
    let mut fields = body.as_object().unwrap().clone();
    for nested in ["extra_params", "audio"] {
        fields.extend(body[nested].as_object().cloned().unwrap_or_default());
    }
    if let Some(limit) = body.get("max_tokens") {
        fields.insert("max_new_tokens".into(), limit.clone());
    }
    let mut request = if fields.contains_key("messages") {
        Request::chat(fields)?
    } else {
        Request::speech(body["input"].as_str().unwrap_or_default().into(), fields)?
    };
    request.is_streamed = is_streamed;
    if matches!(request.input, Input::Text(_)) {
        request.split = Split::Never;
    }
    Ok(request)
}

/// Starts a request on the engine's first model.
pub fn try_start(engine: &Engine, body: &Value, is_streamed: bool) -> Result<Reply> {
    try_start_on(engine, &engine.models()[0], body, is_streamed)
}

pub fn try_start_on(
    engine: &Engine,
    model: &Model,
    body: &Value,
    is_streamed: bool,
) -> Result<Reply> {
    Reply::start(engine, model, parse_request(body, is_streamed)?)
}

/// Starts a stream whose text begins with the body's `input`, and goes on with what is written.
pub fn start_live(engine: &Engine, model: &Model, body: &Value) -> (Reply, TextWriter) {
    let (writer, reader) = live_text();
    writer.push(body["input"].as_str().unwrap_or_default().into());
    let mut request = parse_request(body, true).unwrap();
    request.input = Input::LiveText(reader);
    (Reply::start(engine, model, request).unwrap(), writer)
}

impl Reply {
    pub fn start(engine: &Engine, model: &Model, request: Request) -> Result<Self> {
        block_on(engine.start(model, request)).map(Self)
    }

    /// Waits for more audio or text, or for the end.
    pub fn wait(&mut self) -> Result<Event> {
        loop {
            match block_on(self.0.next())? {
                descant_session::Event::Samples(samples) => return Ok(Event::Audio(samples)),
                descant_session::Event::Text(text) => return Ok(Event::Text(text)),
                descant_session::Event::Done(summary) => return Ok(Event::Done(summary.finish)),
                _ => {}
            }
        }
    }

    /// Waits for the end, and returns the rest of the text and of the audio.
    pub fn gather(self) -> Result<(String, Vec<f32>, Finish)> {
        let whole = block_on(self.0.collect())?;
        Ok((whole.text, whole.samples, whole.summary.finish))
    }

    /// As [`Self::gather`], without the text.
    pub fn collect(self) -> Result<(Vec<f32>, Finish)> {
        let (_, samples, finish) = self.gather()?;
        Ok((samples, finish))
    }
}
