//! What clients send, and whole replies, within the limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use descant_session::Model;
use futures_util::StreamExt;
use plugin_api::Error;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use crate::app::{App, Count, Counted};
use crate::error::ApiError;

/// Apart from any clips.
pub const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_JSON_DEPTH: usize = 64;
/// Enough for the most `codes` that a request may have.
const MAX_JSON_VALUES: usize = 3 << 20;
/// A body that comes more slowly than this runs out of time, however steadily it comes.
const LEAST_BYTES_A_SECOND: f64 = 8192.0;

pub type Object = Map<String, Value>;

/// Bytes that count against the server's `buffer_memory`.
pub struct Buffer {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

/// The memory of one request, of which each of its buffers has a part.
#[derive(Clone)]
pub struct Account {
    app: Arc<App>,
    total: Count,
}

pub struct Charge {
    account: Account,
    in_server: Counted,
    in_request: Counted,
}

impl Account {
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            total: Count::default(),
        }
    }

    /// A new charge of no bytes.
    pub fn charge(&self) -> Charge {
        Charge {
            account: self.clone(),
            in_server: self.app.buffered.add(0),
            in_request: self.total.add(0),
        }
    }

    pub fn buffer(&self) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            charge: self.charge(),
        }
    }
}

impl Charge {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.resize(self.in_server.amount().saturating_add(bytes))
    }

    /// A charge that is refused keeps its size, so that it costs other requests nothing.
    pub fn resize(&mut self, bytes: usize) -> Result<(), ApiError> {
        let Account { app, total } = &self.account;
        let budget = app.settings.buffer_bytes;
        let growth = bytes.saturating_sub(self.in_server.amount());
        if growth > 0 && total.total().saturating_add(growth) > budget {
            let message = format!(
                "it needs more than the server's {budget} bytes of buffers; send less, or ask for a stream"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        if !self.in_server.resize_within(bytes, budget) {
            return Err(ApiError::busy("the server's buffers are full"));
        }
        self.in_request.resize_within(bytes, usize::MAX);
        Ok(())
    }

    /// Counts memory that is in use already, even beyond the budget. New requests are then refused.
    pub fn resize_unchecked(&mut self, bytes: usize) {
        self.in_server.resize_within(bytes, usize::MAX);
        self.in_request.resize_within(bytes, usize::MAX);
    }
}

impl Buffer {
    /// The first buffer of a request.
    pub fn new(app: &Arc<App>) -> Self {
        Account::new(app).buffer()
    }

    /// Replaces the first bytes, as an encoder asks at the end of a file.
    pub fn overwrite_start(&mut self, head: &[u8]) {
        self.bytes[..head.len()].copy_from_slice(head);
    }

    pub fn extend(&mut self, more: &[u8]) -> Result<(), ApiError> {
        self.charge
            .grow(more.len())
            .map(|()| self.bytes.extend_from_slice(more))
    }

    /// It stays charged until the client has it.
    pub fn into_body(self) -> Body {
        axum::body::Bytes::from_owner(self).into()
    }

    /// Without its nulls, which mean that a field is absent. It may take a while.
    pub fn into_object(mut self) -> Result<(Object, Charge), ApiError> {
        let bad = |problem: String| ApiError::bad(format!("it must be a JSON object: {problem}"));
        // Some Windows tools begin even a JSON body with a byte order mark.
        let json = self
            .bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.bytes);
        self.charge
            .grow(count_values(json).map_err(bad)? * size_of::<Value>())?;
        match serde_json::from_slice(json).map_err(|error| bad(error.to_string()))? {
            Value::Object(fields) => Ok((without_nulls(fields), self.charge)),
            _ => Err(bad("it is another kind of value".into())),
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// There is room for a file, in base64, only if some model can use one.
pub async fn read_json(app: &Arc<App>, body: Body) -> Result<Buffer, ApiError> {
    let takes_files = |model: &Arc<Model>| {
        model.offer().cloning.is_some() || model.offer().chat.is_some() || model.takes_codes()
    };
    let has_room = app.engine()?.models().iter().any(takes_files);
    let room = if has_room {
        (app.settings.max_media_bytes / 3).saturating_mul(4)
    } else {
        0
    };
    read(app, body, room.saturating_add(MAX_BODY_BYTES)).await
}

pub async fn read(app: &Arc<App>, body: Body, limit: usize) -> Result<Buffer, ApiError> {
    let too_large = || {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body exceeds {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut buffer, start) =
        (body.into_data_stream(), Buffer::new(app), Instant::now());
    loop {
        let earned =
            start + Duration::from_secs_f64(buffer.bytes.len() as f64 / LEAST_BYTES_A_SECOND);
        let chunk = timeout_at(
            earned.min(Instant::now()) + app.settings.client_timeout,
            chunks.next(),
        )
        .await;
        match chunk
            .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        {
            None => return Ok(buffer),
            Some(Err(error)) => {
                return Err(ApiError::bad(format!("the body is cut short: {error}")));
            }
            Some(Ok(chunk)) if buffer.bytes.len() + chunk.len() > limit => return Err(too_large()),
            Some(Ok(chunk)) => buffer.extend(&chunk)?,
        }
    }
}

/// Before it is parsed, when a value of two bytes would become one of seventy.
fn count_values(json: &[u8]) -> Result<usize, String> {
    let (mut values, mut depth, mut is_in_string, mut bytes) =
        (0, 0usize, false, json.iter().copied());
    while let Some(byte) = bytes.next() {
        match (is_in_string, byte) {
            (_, b'"') => is_in_string = !is_in_string,
            (true, b'\\') => _ = bytes.next(),
            (false, b',' | b':') => values += 1,
            (false, b'[' | b'{') => (values, depth) = (values + 1, depth + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => continue,
        }
        if depth > MAX_JSON_DEPTH {
            return Err(format!("it is nested more than {MAX_JSON_DEPTH} deep"));
        } else if values > MAX_JSON_VALUES {
            return Err(format!("it has more than {MAX_JSON_VALUES} values"));
        }
    }
    Ok(values)
}

pub fn without_nulls(mut fields: Object) -> Object {
    fields.retain(|_, value| !value.is_null());
    fields
}

/// Brings the other spellings of the model's fields to one. `extra_params` wins over the top level.
pub fn flatten(mut fields: Object) -> Result<Object, Error> {
    match fields.remove("extra_params") {
        Some(Value::Object(extra)) => fields.extend(without_nulls(extra)),
        Some(_) => return Err(Error::invalid("extra_params", "must be an object")),
        None => {}
    }
    if let Some(voice) = fields.remove("voice").or(fields.remove("speaker")) {
        fields.insert("voice".into(), voice.get("id").cloned().unwrap_or(voice));
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::count_values;

    #[test]
    fn what_is_inside_a_string_is_no_structure() {
        assert_eq!(
            count_values(format!(r#"{{"a": "\"{}\\", "b": [1, 2]}}"#, "[,".repeat(100)).as_bytes()),
            Ok(6)
        );
        assert!(count_values(&[b'['; 64]).is_ok() && count_values(&[b'['; 65]).is_err());
    }
}
