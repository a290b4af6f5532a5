//! The fields with which a request names a voice, or brings voices of its own.

use std::sync::Arc;

use descant_audio::clip::{MAX_RECORDING_SECONDS, WantedPart};
use plugin_api::describe::Cloning;
use plugin_api::{Error, Result, Role};
use serde_json::{Map, Value as Json};

use super::fields::{FieldReader, checked_text, into_text, is_set, unusable_field};

/// The fields that bring a voice to any model that clones.
pub(crate) const REFERENCE_FIELDS: [&str; 4] =
    ["ref_audio", "speaker_embedding", "references", "ref_text"];
/// The fields that choose the part of the first clip's recording that is cloned.
pub(crate) const PART_FIELDS: [&str; 2] = ["ref_start", "ref_end"];
/// The fields that only a model with [`Cloning::takes_dialogue`] follows.
pub(crate) const DIALOGUE_FIELDS: [&str; 3] = ["ref_audio_2", "voices", "context"];
/// Far more speakers than any model takes, so a longer list is refused without being read whole.
const MAX_LISTED_SPEAKERS: usize = 256;

/// The voice that a request asks for. What it brings wins over the name that it gives.
#[derive(Clone, Default)]
pub struct VoiceRequest {
    /// A built-in voice, a stored one, an alias, or one of OpenAI's names.
    pub name: Option<String>,
    /// One clip for each speaker that has a voice, in the speakers' order.
    pub(crate) speakers: Vec<ClipRequest>,
    /// The earlier turns of a dialogue.
    pub(crate) turns: Vec<ClipRequest>,
    pub(crate) embedding: Option<Vec<f32>>,
    /// The field `ref_text`, which also overrides a stored voice's transcript.
    pub(crate) transcript: Option<String>,
    /// Which of [`REFERENCE_FIELDS`] and [`DIALOGUE_FIELDS`] were given, in that order.
    given_fields: Vec<&'static str>,
    /// The field `ref_audio` was a list, which only a dialogue may have.
    lists_clips: bool,
}

/// A clip that is not decoded yet.
#[derive(Clone)]
pub(crate) struct ClipRequest {
    /// The field that brought the clip, for errors.
    pub field: &'static str,
    pub role: Role,
    pub source: ClipSource,
    pub wanted: WantedPart,
    pub transcript: Option<String>,
}

#[derive(Clone)]
pub(crate) enum ClipSource {
    /// A URL, or base64.
    Url(String),
    /// The file that a URL has led to.
    File(Arc<Vec<u8>>),
    /// The name of a stored or precomputed voice.
    Voice(String),
    /// Audio that the engine has made itself.
    Samples { samples: Arc<[f32]>, rate: u32 },
}

impl VoiceRequest {
    pub(super) fn read(fields: &mut FieldReader) -> Result<Self> {
        let mut voice = Self {
            name: fields.text("voice")?,
            ..Self::default()
        };
        let [clip, embedding, references, transcript] =
            REFERENCE_FIELDS.map(|name| voice.take(fields, name));
        let [second_clip, stored_voices, context] =
            DIALOGUE_FIELDS.map(|name| voice.take(fields, name));

        voice.transcript = read_transcript("ref_text", transcript)?;
        match clip {
            Some(Json::Array(clips)) => {
                voice.lists_clips = true;
                voice.add_each("ref_audio", clips, ClipSource::Url)?;
            }
            Some(clip) => voice.add_url("ref_audio", 0, clip, None)?,
            None => {}
        }
        if let Some(clip) = second_clip {
            voice.add_url("ref_audio_2", 1, clip, None)?;
        }
        match stored_voices {
            Some(Json::Array(names)) => voice.add_each("voices", names, ClipSource::Voice)?,
            Some(_) => {
                let problem = "must be a list of stored voices, one for each speaker";
                return Err(Error::invalid("voices", problem));
            }
            None => {}
        }
        if let Some(references) = references {
            voice.add_references(references)?;
        }
        if let Some(embedding) = embedding {
            let not_numbers = |_| Error::invalid("speaker_embedding", "must be a list of numbers");
            voice.embedding = Some(serde_json::from_value(embedding).map_err(not_numbers)?);
        }
        if let Some(context) = context {
            voice.turns = read_turns(context)?;
        }
        voice.speakers.sort_by_key(ClipRequest::speaker);
        voice.read_wanted_part(fields)?;
        Ok(voice)
    }

    fn read_wanted_part(&mut self, fields: &mut FieldReader) -> Result<()> {
        let seconds = 0.0..=f64::from(MAX_RECORDING_SECONDS);
        let [start_field, end_field] = PART_FIELDS;
        let wanted = WantedPart {
            start: fields.number(start_field, seconds.clone())?.map(f64::from),
            end: fields.number(end_field, seconds)?.map(f64::from),
        };
        match self.speakers.first_mut() {
            Some(clip) if matches!(clip.source, ClipSource::Url(_)) => clip.wanted = wanted,
            _ if wanted == WantedPart::default() => {}
            _ => {
                let field = if wanted.start.is_some() {
                    start_field
                } else {
                    end_field
                };
                return Err(Error::invalid(field, "needs a recording in `ref_audio`"));
            }
        }
        Ok(())
    }

    /// Whether the request has a clip or an embedding to clone.
    pub(crate) fn brings_a_clip(&self) -> bool {
        !self.speakers.is_empty() || self.embedding.is_some()
    }

    /// Asks to clone audio that the engine has made itself.
    pub(crate) fn from_samples(samples: &[f32], rate: u32, transcript: Option<String>) -> Self {
        let source = ClipSource::Samples {
            samples: samples.into(),
            rate,
        };
        let clip = ClipRequest {
            field: "references",
            role: Role::Speaker(0),
            source,
            wanted: WantedPart::default(),
            transcript,
        };
        Self {
            speakers: vec![clip],
            ..Self::default()
        }
    }

    pub(crate) fn from_embedding(embedding: Vec<f32>) -> Self {
        Self {
            embedding: Some(embedding),
            ..Self::default()
        }
    }

    /// Whether the request has any field about clips or embeddings.
    pub fn brings_a_voice(&self) -> bool {
        !self.given_fields.is_empty() || self.brings_a_clip()
    }

    /// Refuses what a model with this `cloning` cannot take, before anything is fetched.
    pub(crate) fn check(&self, cloning: Option<&Cloning>) -> Result<()> {
        if !cloning.is_some_and(|cloning| cloning.takes_dialogue) {
            if let Some(field) = self
                .given_fields
                .iter()
                .find(|field| DIALOGUE_FIELDS.contains(field))
            {
                return Err(unusable_field(field));
            }
            if self.lists_clips {
                return Err(Error::invalid("ref_audio", "must be a string, not a list"));
            }
        }
        let Some(cloning) = cloning else {
            let problem = "is for cloning a voice, which this model cannot do";
            return match self.given_fields.first() {
                Some(field) => Err(Error::invalid(field, problem)),
                None => Ok(()),
            };
        };

        let Cloning {
            max_clips,
            max_turns,
            ..
        } = *cloning;
        if let Some(last) = self.speakers.last()
            && last.speaker() >= max_clips
        {
            let problem = format!(
                "makes {} clips, and this model takes {max_clips}",
                last.speaker() + 1
            );
            return Err(Error::invalid(last.field, problem));
        }
        if self.turns.len() > max_turns {
            let problem = format!(
                "has {} earlier turns, and this model takes {max_turns}",
                self.turns.len()
            );
            return Err(Error::invalid("context", problem));
        }
        if self.embedding.is_some() && !self.speakers.is_empty() {
            let problem = "cannot come with a clip; give one of them";
            return Err(Error::invalid("speaker_embedding", problem));
        }
        Ok(())
    }

    fn take(&mut self, fields: &mut FieldReader, name: &'static str) -> Option<Json> {
        let value = fields.take_if_set(name)?;
        self.given_fields.push(name);
        Some(value)
    }

    fn add(&mut self, clip: ClipRequest) -> Result<()> {
        if let Some(other) = self.speakers.iter().find(|other| other.role == clip.role) {
            let number = clip.speaker() + 1;
            let problem = format!(
                "gives speaker {number} a voice, and so does `{}`",
                other.field
            );
            return Err(Error::invalid(clip.field, problem));
        }
        self.speakers.push(clip);
        Ok(())
    }

    fn add_url(
        &mut self,
        field: &'static str,
        speaker: usize,
        url: Json,
        transcript: Option<String>,
    ) -> Result<()> {
        let source = ClipSource::Url(into_text(field, url)?);
        self.add(ClipRequest {
            field,
            role: Role::Speaker(speaker),
            source,
            wanted: WantedPart::default(),
            transcript,
        })
    }

    /// Adds a list with an item for each speaker. A null is a speaker with no voice given.
    fn add_each(
        &mut self,
        field: &'static str,
        items: Vec<Json>,
        source: fn(String) -> ClipSource,
    ) -> Result<()> {
        let given = items
            .into_iter()
            .enumerate()
            .filter(|(_, item)| !item.is_null());
        for (speaker, item) in given.take(MAX_LISTED_SPEAKERS) {
            let source = match item {
                Json::String(text) if !text.trim().is_empty() => source(text),
                _ => {
                    let number = speaker + 1;
                    let problem = format!(
                        "must list strings or nulls, and item {number} is neither, or is blank"
                    );
                    return Err(Error::invalid(field, problem));
                }
            };
            self.add(ClipRequest {
                field,
                role: Role::Speaker(speaker),
                source,
                wanted: WantedPart::default(),
                transcript: None,
            })?;
        }
        Ok(())
    }

    /// The references are for the speakers after those that other fields have named.
    fn add_references(&mut self, list: Json) -> Result<()> {
        let problem = "must be a list of objects, each with an `audio_path` and a `text`";
        let malformed = || Error::invalid("references", problem);
        let items = read_objects(list).ok_or_else(malformed)?;
        let first_speaker = self
            .speakers
            .iter()
            .map(|clip| clip.speaker() + 1)
            .max()
            .unwrap_or(0);
        for (speaker, mut item) in (first_speaker..).zip(items).take(MAX_LISTED_SPEAKERS) {
            let url = item
                .remove("audio_path")
                .or(item.remove("data"))
                .ok_or_else(malformed)?;
            let transcript = read_transcript("references", item.remove("text"))?;
            self.add_url("references", speaker, url, transcript)?;
        }
        Ok(())
    }
}

impl ClipRequest {
    /// The speaker's index. An earlier turn comes after all speakers.
    fn speaker(&self) -> usize {
        match self.role {
            Role::Speaker(index) => index,
            Role::UserTurn | Role::AssistantTurn => usize::MAX,
        }
    }
}

fn read_transcript(field: &str, value: Option<Json>) -> Result<Option<String>> {
    let text = value.map(|value| into_text(field, value)).transpose()?;
    checked_text(field, text)
}

/// The objects in a list, without their empty values. `None` if it is not a list of objects.
fn read_objects(list: Json) -> Option<Vec<Map<String, Json>>> {
    let mut items: Vec<Map<String, Json>> = serde_json::from_value(list).ok()?;
    for item in &mut items {
        item.retain(|_, value| is_set(value));
    }
    Some(items)
}

fn read_turns(list: Json) -> Result<Vec<ClipRequest>> {
    let items = read_objects(list).ok_or_else(|| malformed_context(""))?;
    (1..)
        .zip(items)
        .map(|(number, item)| read_turn(number, item))
        .collect()
}

fn read_turn(number: usize, mut item: Map<String, Json>) -> Result<ClipRequest> {
    let lacks = |name: &str| malformed_context(&format!("; turn {number} has no `{name}`"));
    let role = item.remove("role").ok_or_else(|| lacks("role"))?;
    let role = match into_text("context", role)?.as_str() {
        "user" => Role::UserTurn,
        "assistant" => Role::AssistantTurn,
        _ => {
            let detail =
                format!("; the role of turn {number} is neither \"user\" nor \"assistant\"");
            return Err(malformed_context(&detail));
        }
    };
    let transcript =
        read_transcript("context", item.remove("text"))?.ok_or_else(|| lacks("text"))?;
    let audio = item.remove("audio").ok_or_else(|| lacks("audio"))?;
    Ok(ClipRequest {
        field: "context",
        role,
        source: ClipSource::Url(into_text("context", audio)?),
        wanted: WantedPart::default(),
        transcript: Some(transcript),
    })
}

fn malformed_context(detail: &str) -> Error {
    let problem = format!("must list turns, each with a `role`, a `text` and an `audio`{detail}");
    Error::invalid("context", problem)
}
