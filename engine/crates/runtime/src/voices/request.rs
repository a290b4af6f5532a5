//! The fields with which a request brings voices of its own.

use base64::prelude::*;
use plugin_api::describe::{Cloning, FieldType};
use plugin_api::{Error, Field, Result, Role};
use serde_json::{Map, Value as Json};

use super::checked_text;
use crate::unused_fields::unusable_field;

pub const REFERENCE_FIELDS: [&str; 4] =
    ["ref_audio", "speaker_embedding", "references", "ref_text"];
/// Only for a model with [`Cloning::takes_dialogue`].
pub const DIALOGUE_FIELDS: [&str; 3] = ["ref_audio_2", "voices", "context"];

#[derive(Default)]
pub struct Inline {
    pub speakers: Vec<Clip>,
    pub turns: Vec<Clip>,
    pub embedding: Option<Vec<f32>>,
    /// `ref_text`, which also overrides a stored voice's.
    pub transcript: Option<String>,
    /// The first of the fields that was given.
    pub field: Option<&'static str>,
}

pub struct Clip {
    pub field: &'static str,
    pub role: Role,
    pub source: Source,
    pub transcript: Option<String>,
}

pub enum Source {
    /// A URL, or base64.
    File(String),
    Voice(String),
}

/// Forms send the fields that were left empty too, and those count as absent.
pub(crate) fn is_set(value: &Json) -> bool {
    match value {
        Json::Null => false,
        Json::String(text) => !text.is_empty(),
        Json::Array(items) => !items.is_empty(),
        Json::Object(entries) => !entries.is_empty(),
        Json::Bool(_) | Json::Number(_) => true,
    }
}

fn text(field: &str, value: Json) -> Result<String> {
    match value {
        Json::String(text) => Ok(text),
        other => Field::new(field, FieldType::Text)
            .check(&other)
            .map(|_| String::new()),
    }
}

fn transcript_in(field: &str, value: Option<Json>) -> Result<Option<String>> {
    checked_text(field, value.map(|value| text(field, value)).transpose()?)
}

fn objects(list: Json) -> Option<impl Iterator<Item = Map<String, Json>>> {
    let items = serde_json::from_value::<Vec<Map<String, Json>>>(list).ok()?;
    Some(items.into_iter().map(|item| {
        item.into_iter()
            .filter(|(_, value)| is_set(value))
            .collect()
    }))
}

impl Inline {
    /// Takes the fields out of a request.
    pub fn take(fields: &mut Map<String, Json>, is_dialogue: bool) -> Result<Self> {
        let given = REFERENCE_FIELDS.map(|name| fields.remove(name).filter(is_set));
        let field = REFERENCE_FIELDS
            .into_iter()
            .zip(&given)
            .find_map(|(name, value)| value.as_ref().map(|_| name));
        let [clip, embedding, list, transcript] = given;
        if !is_dialogue
            && let Some(name) = DIALOGUE_FIELDS
                .iter()
                .find(|&&name| fields.get(name).is_some_and(is_set))
        {
            return Err(unusable_field(name));
        }
        let [second, voices, context] =
            DIALOGUE_FIELDS.map(|name| fields.remove(name).filter(is_set));

        let mut inline = Self {
            transcript: transcript_in("ref_text", transcript)?,
            field,
            ..Self::default()
        };
        match clip {
            Some(Json::Array(clips)) if is_dialogue => {
                inline.add_each("ref_audio", clips, Source::File)?
            }
            Some(clip) => {
                inline.add("ref_audio", 0, Source::File(text("ref_audio", clip)?), None)?
            }
            None => {}
        }
        if let Some(clip) = second {
            inline.add(
                "ref_audio_2",
                1,
                Source::File(text("ref_audio_2", clip)?),
                None,
            )?;
        }
        match voices {
            Some(Json::Array(names)) => inline.add_each("voices", names, Source::Voice)?,
            Some(_) => {
                return Err(Error::invalid(
                    "voices",
                    "must be a list of stored voices, one for each speaker",
                ));
            }
            None => {}
        }
        if let Some(list) = list {
            inline.add_references(list)?;
        }
        if let Some(values) = embedding {
            let numbers = serde_json::from_value(values)
                .map_err(|_| Error::invalid("speaker_embedding", "must be a list of numbers"));
            inline.embedding = Some(numbers?);
        }
        inline.turns = context.map_or(Ok(Vec::new()), turns)?;
        inline.speakers.sort_by_key(Clip::speaker);
        Ok(inline)
    }

    fn add(
        &mut self,
        field: &'static str,
        speaker: usize,
        source: Source,
        transcript: Option<String>,
    ) -> Result<()> {
        if let Some(other) = self.speakers.iter().find(|clip| clip.speaker() == speaker) {
            return Err(Error::invalid(
                field,
                format!(
                    "gives speaker {} a voice, and so does `{}`",
                    speaker + 1,
                    other.field
                ),
            ));
        }
        self.speakers.push(Clip {
            field,
            role: Role::Speaker(speaker),
            source,
            transcript,
        });
        Ok(())
    }

    /// A null is a speaker with no voice given.
    fn add_each(
        &mut self,
        field: &'static str,
        items: Vec<Json>,
        source: fn(String) -> Source,
    ) -> Result<()> {
        for (speaker, item) in items
            .into_iter()
            .enumerate()
            .filter(|(_, item)| !item.is_null())
            .take(MOST_LISTED)
        {
            match item {
                Json::String(text) if !text.trim().is_empty() => {
                    self.add(field, speaker, source(text), None)?
                }
                _ => {
                    return Err(Error::invalid(
                        field,
                        format!(
                            "must list strings or nulls, and item {} is neither, or is blank",
                            speaker + 1
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    /// They go on from the speakers that other fields have named.
    fn add_references(&mut self, list: Json) -> Result<()> {
        let malformed = || {
            Error::invalid(
                "references",
                "must be a list of objects, each with an `audio_path` and a `text`",
            )
        };
        let first = self
            .speakers
            .iter()
            .map(|clip| clip.speaker() + 1)
            .max()
            .unwrap_or(0);
        for (speaker, mut item) in (first..)
            .zip(objects(list).ok_or_else(malformed)?)
            .take(MOST_LISTED)
        {
            let clip = text(
                "references",
                item.remove("audio_path")
                    .or(item.remove("data"))
                    .ok_or_else(malformed)?,
            )?;
            self.add(
                "references",
                speaker,
                Source::File(clip),
                transcript_in("references", item.remove("text"))?,
            )?;
        }
        Ok(())
    }

    /// Before anything is fetched.
    pub fn check(&self, cloning: &Cloning) -> Result<()> {
        let Cloning {
            max_clips,
            max_turns,
            ..
        } = *cloning;
        if let Some(clip) = self
            .speakers
            .last()
            .filter(|clip| clip.speaker() >= max_clips)
        {
            let problem = format!(
                "makes {} clips, and this model takes {max_clips}",
                clip.speaker() + 1
            );
            return Err(Error::invalid(clip.field, problem));
        }
        if self.turns.len() > max_turns {
            let problem = format!(
                "has {} earlier turns, and this model takes {max_turns}",
                self.turns.len()
            );
            return Err(Error::invalid("context", problem));
        }
        if self.embedding.is_some() && !self.speakers.is_empty() {
            return Err(Error::invalid(
                "speaker_embedding",
                "cannot come with a clip; give one of them",
            ));
        }
        Ok(())
    }
}

/// Far more speakers than any model takes, so a longer list is refused without being read to its end.
const MOST_LISTED: usize = 256;

impl Clip {
    fn speaker(&self) -> usize {
        if let Role::Speaker(number) = self.role {
            number
        } else {
            usize::MAX
        }
    }
}

fn turns(list: Json) -> Result<Vec<Clip>> {
    let malformed = |what: String| {
        Error::invalid(
            "context",
            format!("must list turns, each with a `role`, a `text` and an `audio`{what}"),
        )
    };
    let turn = |(number, mut item): (usize, Map<String, Json>)| {
        let lacks = |name: &str| malformed(format!("; turn {number} has no `{name}`"));
        let role =
            match text("context", item.remove("role").ok_or_else(|| lacks("role"))?)?.as_str() {
                "user" => Role::UserTurn,
                "assistant" => Role::AssistantTurn,
                _ => {
                    return Err(malformed(format!(
                        "; the role of turn {number} is neither \"user\" nor \"assistant\""
                    )));
                }
            };
        let transcript =
            Some(transcript_in("context", item.remove("text"))?.ok_or_else(|| lacks("text"))?);
        let source = Source::File(text(
            "context",
            item.remove("audio").ok_or_else(|| lacks("audio"))?,
        )?);
        Ok(Clip {
            field: "context",
            role,
            source,
            transcript,
        })
    };
    (1..)
        .zip(objects(list).ok_or_else(|| malformed(String::new()))?)
        .map(turn)
        .collect()
}

/// The field that gives a trial the cheapest voice that the model takes.
pub fn trial_voice(cloning: &Cloning) -> (String, Json) {
    if let Some(size) = cloning.embedding_size {
        return ("speaker_embedding".into(), vec![0.0; size].into());
    }
    let count = (cloning.min_seconds * cloning.sample_rate as f32) as usize + 1;
    let chirp: Vec<_> = (0..count)
        .map(|at| 0.3 * ((at * at) as f32 / count as f32).sin())
        .collect();
    let file = descant_audio::wav_file(cloning.sample_rate, &chirp);
    (
        "ref_audio".into(),
        format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(file)).into(),
    )
}
