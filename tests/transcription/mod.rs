//! Speech to text, with the toy as the recogniser. It hears exactly what the toy speaks.

mod bad_input;
mod command;
mod pipelines;
mod recogniser;
mod routes;
mod wyoming;

use crate::plugins::toy_audio;
use crate::support::{Response, Server, form, wav};

pub const TRANSCRIPTIONS: &str = "/v1/audio/transcriptions";
pub const FORM: (&str, &str) = ("content-type", "multipart/form-data; boundary=cut-here");

/// The table of a toy recogniser, for a deploy file.
pub const EARS: &str = "[models.ears]\ncheckpoint = 'toy'\noptions.listens = true\n";
/// The rate at which the toy speaks and listens.
pub const TOY_RATE: u32 = 8000;

/// A WAV file in which the toy says `text`, at 2,000 characters a second.
pub fn toy_wav(text: &str) -> Vec<u8> {
    wav(TOY_RATE, &toy_audio(text))
}

/// A form with `file` and then the other fields.
pub fn form_of(file: &[u8], fields: &[(&str, &str)]) -> Vec<u8> {
    let mut parts = vec![("file", file)];
    parts.extend(fields.iter().map(|(name, text)| (*name, text.as_bytes())));
    form(&parts)
}

/// Posts a recording to the transcription route.
pub fn transcribe(server: &Server, file: &[u8], fields: &[(&str, &str)]) -> Response {
    server.ask("POST", TRANSCRIPTIONS, &[FORM], &form_of(file, fields))
}
