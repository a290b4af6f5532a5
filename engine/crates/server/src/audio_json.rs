//! A JSON reply that holds audio files. Their base64 is written as the client reads it, so no file
//! is held twice.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use futures_util::stream;
use serde_json::Value;

use crate::error::ApiError;
use crate::id::random_id;
use crate::memory::Buffer;

/// A multiple of 3, so that the pieces of base64 join with no padding between them.
const PIECE_BYTES: usize = 48 << 10;

/// The audio files of a JSON reply that is being built.
pub struct AudioJson {
    /// Stands for each file in the JSON. It cannot be guessed, so no client's text contains it.
    placeholder: String,
    files: Vec<Buffer>,
}

impl AudioJson {
    /// A reply with no files yet.
    pub fn new() -> Self {
        Self {
            placeholder: random_id("file_"),
            files: Vec::new(),
        }
    }

    /// Returns the value to put where the file's base64 belongs. Files must be added in the order
    /// that they have in the JSON.
    pub fn add(&mut self, file: Buffer) -> Value {
        self.files.push(file);
        self.placeholder.as_str().into()
    }

    /// Sends `json` with the files in place of their placeholders. `text` is an empty buffer of the
    /// same request, which is charged for the JSON around the files.
    pub fn into_response(self, json: &Value, mut text: Buffer) -> Result<Response, ApiError> {
        let json = json.to_string();
        text.extend(json.as_bytes())?;
        let text = Bytes::from_owner(text);
        let mut start = 0;
        let mut parts = Vec::new();
        for part in json.split(&self.placeholder) {
            parts.push(text.slice(start..start + part.len()));
            start += part.len() + self.placeholder.len();
        }
        let text_length: usize = parts.iter().map(Bytes::len).sum();
        let base64_length: usize = self
            .files
            .iter()
            .map(|file| 4 * file.bytes.len().div_ceil(3))
            .sum();

        let mut files = self.files.into_iter();
        let pieces = parts.into_iter().flat_map(move |part| {
            // Each part of the text but the last is followed by a file.
            let file_pieces = files.next().into_iter().flat_map(base64_pieces);
            std::iter::once(part).chain(file_pieces)
        });
        let body = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
        let length = [(header::CONTENT_LENGTH, text_length + base64_length)];
        Ok(([(header::CONTENT_TYPE, "application/json")], length, body).into_response())
    }
}

fn base64_pieces(file: Buffer) -> impl Iterator<Item = Bytes> {
    let length = file.bytes.len();
    (0..length).step_by(PIECE_BYTES).map(move |start| {
        let end = length.min(start + PIECE_BYTES);
        BASE64_STANDARD.encode(&file.as_ref()[start..end]).into()
    })
}
