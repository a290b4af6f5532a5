//! The fields with which a request brings a voice of its own.

use base64::prelude::*;
use descant_media::fetch::fetch;
use descant_media::wav::{Format, pcm16};
use plugin_api::describe::{Cloning, Takes};
use plugin_api::{Error, Field, Reference, Result};
use serde_json::{Map, Value as Json};

use super::{Voices, checked_text, embedded, sha256};

pub const REFERENCE_FIELDS: [&str; 4] = ["ref_audio", "speaker_embedding", "references", "ref_text"];

#[derive(Default)]
pub struct Inline {
    /// The field, the URL or base64, and the transcript.
    clips: Vec<(&'static str, String, Option<String>)>,
    embedding: Option<Vec<f32>>,
    /// `ref_text`, which also overrides a stored voice's.
    pub transcript: Option<String>,
    /// The first of the fields that was given.
    pub field: Option<&'static str>,
}

/// Takes them out of a request. Forms send the fields that were left empty too, and those count as absent.
pub fn take_inline(fields: &mut Map<String, Json>) -> Result<Inline> {
    let is_set =
        |value: &Json| !value.is_null() && *value != "" && value.as_array().is_none_or(|list| !list.is_empty());
    let given = REFERENCE_FIELDS.map(|name| fields.remove(name).filter(is_set));
    let field = REFERENCE_FIELDS.into_iter().zip(&given).find_map(|(name, value)| value.as_ref().map(|_| name));
    let [clip, embedding, list, transcript] = given;
    let text = |field: &str, value: Json| match value {
        Json::String(text) => Ok(text),
        other => Field::new(field, Takes::Text).check(&other).map(|_| String::new()),
    };
    let transcript_in =
        |field, value: Option<Json>| checked_text(field, value.map(|value| text(field, value)).transpose()?);

    let mut inline = Inline { transcript: transcript_in("ref_text", transcript)?, field, ..Inline::default() };
    if let Some(clip) = clip {
        inline.clips.push(("ref_audio", text("ref_audio", clip)?, inline.transcript.clone()));
    }
    if let Some(list) = list {
        let malformed =
            || Error::invalid("references", "must be a list of objects, each with an `audio_path` and a `text`");
        for mut item in serde_json::from_value::<Vec<Map<String, Json>>>(list).map_err(|_| malformed())? {
            item.retain(|_, value| is_set(value));
            let clip = item.remove("audio_path").or(item.remove("data")).ok_or_else(malformed)?;
            let transcript = transcript_in("references", item.remove("text"))?.or(inline.transcript.clone());
            inline.clips.push(("references", text("references", clip)?, transcript));
        }
    }
    if let Some(values) = embedding {
        let numbers = serde_json::from_value(values)
            .map_err(|_| Error::invalid("speaker_embedding", "must be a list of numbers"));
        inline.embedding = Some(numbers?);
    }
    Ok(inline)
}

/// The field that gives a trial the cheapest voice that the model takes.
pub fn trial_voice(cloning: &Cloning) -> (String, Json) {
    if let Some(size) = cloning.embedding_size {
        return ("speaker_embedding".into(), vec![0.0; size].into());
    }
    let count = (cloning.min_seconds * cloning.sample_rate as f32) as usize + 1;
    let chirp: Vec<_> = (0..count).map(|at| 0.3 * ((at * at) as f32 / count as f32).sin()).collect();
    let file = Format::Wav.file(cloning.sample_rate, &pcm16(&chirp));
    ("ref_audio".into(), format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(file)).into())
}

impl Inline {
    /// Empty if the request brings no voice.
    pub fn resolve(self, voices: &Voices, cloning: &Cloning) -> Result<Vec<Reference>> {
        if self.clips.len() > cloning.max_clips {
            let problem = format!("makes {} clips, and this model takes {}", self.clips.len(), cloning.max_clips);
            return Err(Error::invalid("references", problem));
        }
        match self.embedding {
            Some(_) if !self.clips.is_empty() => {
                Err(Error::invalid("speaker_embedding", "cannot come with a clip; give one of them"))
            }
            Some(embedding) => Ok(vec![embedded("speaker_embedding", embedding, cloning)?]),
            None => {
                let resolve = |(field, source, transcript): (&str, String, _)| {
                    let file = fetch(&source, &voices.policy).map_err(|problem| Error::invalid(field, problem))?;
                    Ok(Reference { transcript, ..voices.clip(field, &file, &sha256(&[&file]), cloning)? })
                };
                self.clips.into_iter().map(resolve).collect()
            }
        }
    }
}
