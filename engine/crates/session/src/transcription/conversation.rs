//! Lets a chat model that reads only text hear a conversation, in a pipeline that starts with a
//! recogniser.

use descant_media::fetch::fetch;
use plugin_api::transcription::TranscriptionRequest;
use plugin_api::{Error, Result};

use super::transcriber::Transcriber;
use crate::model::Step;
use crate::pool::LONG_JOBS;
use crate::request::{Conversation, MediaKind, PartRequest, Recording, Request, Transcription};

/// The limit on all the sounds of a conversation together. An hour of speech is more text than most
/// chat models' contexts hold.
const MAX_SECONDS: f32 = 3600.0;
/// The sounds are bounded because each may be a download.
const MAX_SOUNDS: usize = 256;

/// Replaces each sound in `conversation` with its transcript by the recogniser of `step`.
pub(crate) async fn transcribe_sounds(
    model_name: &str,
    step: &Step,
    conversation: &mut Conversation,
) -> Result<()> {
    if conversation.parts().filter_map(sound_of).count() > MAX_SOUNDS {
        let problem = format!("have more than the {MAX_SOUNDS} sounds that a request may have");
        return Err(Error::invalid("messages", problem));
    }
    let mut seconds = 0.0;
    for message in &mut conversation.messages {
        let part_count = message.parts.len();
        for (index, part) in message.parts.iter_mut().enumerate() {
            let Some((url, field)) = sound_of(part) else {
                continue;
            };
            let transcriber = prepare(model_name, step, url.into(), field.into()).await?;
            let is_admitted = seconds > 0.0;
            seconds += transcriber.progress().seconds_in_all;
            if seconds > f64::from(MAX_SECONDS) {
                let problem = format!("brings the sounds to more than {MAX_SECONDS} s in all");
                return Err(Error::invalid(field, problem));
            }
            let text = transcriber.collect(is_admitted).await?.text;
            // A chat model joins a message's parts with nothing between them.
            let before = if index > 0 { "\n" } else { "" };
            let after = if index + 1 < part_count { "\n" } else { "" };
            *part = PartRequest::Text(format!("{before}{text}{after}"));
        }
    }
    Ok(())
}

/// The URL of a part that is a sound, and the part's place in the request.
fn sound_of(part: &PartRequest) -> Option<(&str, &str)> {
    match part {
        PartRequest::Media {
            kind: MediaKind::Sound,
            url,
            field,
        } => Some((url, field)),
        PartRequest::Media { .. } | PartRequest::Text(_) => None,
    }
}

async fn prepare(model_name: &str, step: &Step, url: String, field: String) -> Result<Transcriber> {
    let voices = step.voices.clone();
    let fetch_recording = move || match fetch(&url, &voices.policy) {
        Ok(file) => Ok(Recording {
            field,
            ..Recording::file(file, MAX_SECONDS)
        }),
        Err(problem) => Err(Error::invalid(&field, problem)),
    };
    let transcription = Transcription {
        recording: LONG_JOBS.run(fetch_recording).await?,
        request: TranscriptionRequest::default(),
    };
    Transcriber::prepare(model_name, step, transcription, &Request::default()).await
}
