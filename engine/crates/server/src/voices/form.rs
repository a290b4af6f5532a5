//! Reads the multipart form in which a client sends a recording of a voice.

use std::sync::Arc;

use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Request};
use descant_session::voices::{IfTaken, NewVoice};
use plugin_api::Error;

use crate::app::App;
use crate::body::{self, MAX_BODY_BYTES};
use crate::error::ApiError;
use crate::memory::{Buffer, Charge};

/// The voice in a request's form, and the charge for the memory that it takes.
pub async fn read_voice(app: &Arc<App>, request: Request) -> Result<(NewVoice, Charge), ApiError> {
    let (head, body) = request.into_parts();
    let max_clip_bytes = app.settings.max_media_bytes;
    let max_form_bytes = max_clip_bytes.saturating_add(2 * MAX_BODY_BYTES);
    let Buffer { bytes, charge } = body::read(app, body, max_form_bytes).await?;
    let request = Request::from_parts(head, bytes.into());
    let Ok(form) = Multipart::from_request(request, &()).await else {
        let message = "the body must be multipart/form-data, with `name` and `audio_sample`";
        return Err(ApiError::bad_request(message));
    };
    Ok((read_form(form, max_clip_bytes).await?, charge))
}

fn malformed(error: MultipartError) -> ApiError {
    ApiError::bad_request(format!(
        "the form is malformed or cut short: {}",
        error.body_text()
    ))
}

async fn read_form(mut form: Multipart, max_clip_bytes: usize) -> Result<NewVoice, ApiError> {
    let mut voice = NewVoice::default();
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        let name = part.name().unwrap_or("").to_owned();
        if name == "audio_sample" {
            // A browser sends a file input that was left empty, with no file name.
            let has_file_name = part.file_name().is_some_and(|name| !name.is_empty());
            let clip = read_part(part, &name, max_clip_bytes).await?;
            voice.clip = (has_file_name || !clip.is_empty()).then_some(clip);
            continue;
        }
        let bytes = read_part(part, &name, MAX_BODY_BYTES).await?;
        // People send text parts from files, so any text file's encoding is accepted.
        let text = || {
            descant_text::file::decode(&bytes)
                .map_err(|error| Error::invalid(&name, format!("is not text: {error}")))
        };
        match &*name {
            "name" => voice.name = text()?,
            "consent" => voice.consent = Some(text()?),
            // A transcript that comes from a file ends with a line break that nobody speaks.
            "ref_text" => voice.transcript = Some(text()?.trim().into()),
            "speaker_description" => voice.description = Some(text()?),
            "ref_start" => voice.wanted.start = read_seconds(&name, &text()?)?,
            "ref_end" => voice.wanted.end = read_seconds(&name, &text()?)?,
            "overwrite" => voice.if_taken = read_overwrite(&text()?)?,
            "speaker_embedding" if !bytes.is_empty() => {
                let numbers = serde_json::from_str(&text()?)
                    .map_err(|_| Error::invalid(&name, "must be a JSON list of numbers"));
                voice.embedding = Some(numbers?);
            }
            _ => {}
        }
    }
    Ok(voice)
}

fn read_seconds(field: &str, text: &str) -> Result<Option<f64>, Error> {
    match text.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Ok(Some(seconds)),
        _ if text.trim().is_empty() => Ok(None),
        _ => Err(Error::invalid(
            field,
            "must be a number of seconds, such as 12.5",
        )),
    }
}

fn read_overwrite(text: &str) -> Result<IfTaken, Error> {
    match text.trim().to_lowercase().as_str() {
        "" | "true" => Ok(IfTaken::Replace),
        "false" => Ok(IfTaken::Refuse),
        _ => Err(Error::invalid("overwrite", "must be true or false")),
    }
}

async fn read_part(mut part: Field<'_>, name: &str, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = part.chunk().await.map_err(malformed)? {
        bytes.extend(chunk);
        if bytes.len() > max_bytes {
            let problem = format!("is larger than the limit of {max_bytes} bytes");
            return Err(Error::invalid(&format!("{name:.60}"), problem).into());
        }
    }
    Ok(bytes)
}
