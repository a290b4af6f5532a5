//! `POST /v1/audio/convert`, which encodes audio that a client already has in another format. The
//! page uses it, so that a download is the very audio that was heard.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use descant_audio::decode::{FileBytes, RecordingReader};
use descant_audio::{Encoder, Format};
use descant_session::pool::LONG_JOBS;
use plugin_api::Error;

use crate::app::App;
use crate::body;
use crate::error::ApiError;
use crate::memory::Buffer;

/// Three hours of 16-bit samples at 24 kHz are a little less.
const MAX_BYTES: usize = 512 << 20;
const MAX_SECONDS: f32 = 3.0 * 3600.0;
const PIECE_SECONDS: f64 = 10.0;

/// Takes an audio file as the body, and the format in the query's `response_format`.
pub async fn convert(
    State(app): State<Arc<App>>,
    Query(query): Query<HashMap<String, String>>,
    body: Body,
) -> Result<Response, ApiError> {
    let name = query.get("response_format").map_or("", String::as_str);
    let format = Format::named(name)
        .ok_or_else(|| Error::not_one_of("response_format", name, Format::NAMES))?;
    let input = body::read(&app, body, MAX_BYTES).await?;
    let output = Buffer::new(&app);
    let output = LONG_JOBS.run(move || encode(input, format, output)).await?;
    Ok((
        [(header::CONTENT_TYPE, format.media_type())],
        output.into_body(),
    )
        .into_response())
}

fn encode(input: Buffer, format: Format, mut output: Buffer) -> Result<Buffer, ApiError> {
    let Buffer {
        bytes,
        charge: _charge,
    } = input;
    let bad_audio = |problem: String| ApiError::bad_request(format!("the body {problem}"));
    let cannot_encode =
        |problem: String| ApiError::bad_request(format!("the audio cannot be encoded: {problem}"));

    let mut reader =
        RecordingReader::at_own_rate(FileBytes::new(bytes), MAX_SECONDS).map_err(bad_audio)?;
    let mut encoder = Encoder::file(format, reader.own_rate(), None).map_err(cannot_encode)?;
    while !reader.has_ended() {
        let samples = reader.read(PIECE_SECONDS).map_err(bad_audio)?;
        output.extend(&encoder.push(&samples).map_err(cannot_encode)?)?;
    }
    let ending = encoder.finish().map_err(cannot_encode)?;
    output.extend(&ending.tail)?;
    output.overwrite_start(&ending.head);
    Ok(output)
}
