//! What a plugin says about itself: before a checkpoint is known, and once one is loaded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::chat::Chat;
use crate::{Blueprint, Error, Result, error::excerpt};

/// What [`Model::describe`](crate::Model::describe) gives. It needs no checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// What a deploy file's `plugin` key calls it.
    pub name: String,
    /// A checkpoint is of this family if any of these matches.
    pub signatures: Vec<Signature>,
    /// The weight files in a checkpoint, by the names that [`Scope::file`](crate::Scope::file) takes: safetensors,
    /// which may be sharded, torch pickles, or ONNX files, where `NODE.0` is the first initializer that a node reads.
    /// Only those that a model uses are fetched.
    pub weight_files: BTreeMap<String, String>,
    /// The name of every stage that `load` may declare. A deploy file's `stages` are checked against them.
    pub stages: Vec<String>,
    /// The keys of `[models.X.options]`.
    pub options: Vec<Field>,
    /// What a request may hold beyond the fields of [`Request`](crate::Request).
    pub request_fields: Vec<Field>,
    /// A small program for each custom op and each way in which it is used, with which the host tests the op's kernels.
    /// Each takes one input of floats with [`Extent::Steps`](crate::op::Extent::Steps). That input and the stored
    /// weights are seeded noise.
    pub examples: Blueprint,
}

/// A voice with weights of its own. The host loads it as a model, under the name of the one that lists it.
///
/// All of a model's separate voices must declare the same stages and ports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeparateVoice {
    /// What a request's `voice` calls it. `NAME:SPEAKER` asks for one of its `speakers`.
    pub name: String,
    /// They override the deployment's options when [`Model::load`](crate::Model::load) is called for this voice.
    pub options: Fields,
    /// What its [`Offer::voices`] will be.
    pub speakers: Vec<String>,
    /// What its [`Offer::languages`] will be.
    pub languages: Vec<String>,
    /// What its [`Offer::sample_rate`] will be. `None` if its files cannot be read: the voice is then left out of lists,
    /// and a request for it gets the error of loading it.
    pub sample_rate: Option<u32>,
    /// `None` if it is not known, or if the voice has speakers of both.
    pub sex: Option<Sex>,
}

/// How a voice sounds. The host uses it to choose a voice for each of OpenAI's voice names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sex {
    /// A woman's voice.
    Female,
    /// A man's voice.
    Male,
}

/// What is known about the speaker of a built-in voice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Speaker {
    /// One of [`Offer::voices`].
    pub voice: String,
    /// `None` if it is not known.
    pub sex: Option<Sex>,
    /// The speaker's own language, by its English name or its code.
    pub native_language: Option<String>,
    /// The speaker has a regional dialect, so the voice is chosen only where no other fits.
    pub has_dialect: bool,
}

/// A file that only this family's checkpoints have, or a string in a JSON file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    /// Its path in the checkpoint. `*.onnx.json` stands for any file of a local folder whose name ends so.
    pub file: String,
    /// A JSON pointer, and the string that it must lead to.
    pub holds: Option<(String, String)>,
}

/// What a loaded checkpoint can do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    /// The built-in voices. A request may name one in any case.
    pub voices: Vec<String>,
    /// What is known about the `voices`. A voice may be left out.
    pub speakers: Vec<Speaker>,
    /// For clients to list. A plugin with the request field `language` checks that field itself. For any other plugin,
    /// the host refuses a language that is not listed.
    pub languages: Vec<String>,
    /// The request field `language` may name any real language, and the host refuses other values.
    pub takes_any_language: bool,
    /// Those of [`Description::request_fields`] that this checkpoint does not follow. The host refuses a request with
    /// one of them, or warns if stock clients send that field to every model.
    pub unused_fields: Vec<String>,
    /// Of the reply's audio, in Hz. A model with an audio port must set it.
    pub sample_rate: u32,
    /// A request may have blank text.
    pub takes_blank_text: bool,
    /// Request fields with which the host can speak a few words, to warm the model up or to time it. The host adds
    /// a voice to clone.
    pub trial_fields: Fields,
    /// It makes a voice from the description in `instructions`.
    pub designs_voices: bool,
    /// It honours [`Request::speed`](crate::Request::speed) in a whole reply.
    pub has_native_speed: bool,
    /// `None` if it cannot clone a voice.
    pub cloning: Option<Cloning>,
    /// Other names for some of the `voices`: the alias, then the voice.
    pub voice_aliases: Vec<(String, String)>,
    /// It answers conversations, and takes no text to speak.
    pub chat: Option<Chat>,
    /// It begins to speak before its text has ended. Other models get live text as a request for each sentence.
    pub takes_live_text: bool,
    /// Request fields that describe the whole text, such as its duration. With one of them a long text is not split.
    pub whole_text_fields: Vec<String>,
    /// The silence that the host puts between the segments of a text, for a model that ends with none of its own.
    pub segment_gap_seconds: f32,
    /// A request field that gives those seconds, and wins over `segment_gap_seconds`.
    pub segment_gap_field: Option<String>,
    /// With one seed, a streamed reply has the same samples as a whole one. `engine plugin check` tests it.
    pub streams_exactly: bool,
}

/// What a model takes as a [`Reference`](crate::Reference). The host fetches, decodes and checks it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cloning {
    /// In Hz. The host resamples each clip to it.
    pub sample_rate: u32,
    /// The plugin resamples, so a clip comes at its own rate, and `sample_rate` is the least that it may have.
    pub keeps_rate: bool,
    /// The shortest that a clip may be.
    pub min_seconds: f32,
    /// The longest that a clip may be.
    pub max_seconds: f32,
    /// The most speakers' clips in one request.
    pub max_clips: usize,
    /// It also speaks with no reference.
    pub is_optional: bool,
    /// A request may give a clip for each of `max_clips` speakers, and earlier turns up to `max_turns`.
    pub takes_dialogue: bool,
    /// The most earlier turns in a dialogue.
    pub max_turns: usize,
    /// The size of an embedding that can stand for a clip.
    pub embedding_size: Option<usize>,
    /// `None` if it takes no precomputed voices.
    pub profiles: Option<Profiles>,
    /// The stored voice of a request that brings none.
    pub default_voice: Option<String>,
}

/// The precomputed voices of vLLM-Omni that fit a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profiles {
    /// As their manifest names it.
    pub model_type: String,
    /// The codes in one frame.
    pub code_groups: usize,
    /// Every code is less than this.
    pub codebook_size: usize,
}

/// The schema of an option or a request field. The host checks values against it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    /// Its key in the request's JSON, or in the deploy file.
    pub name: String,
    /// The values that it accepts.
    pub takes: FieldType,
}

/// The values that a [`Field`] accepts. Any field may also be absent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    /// `true` or `false`.
    Flag,
    /// A whole number, which may be written as `50.0`.
    Integer {
        /// Inclusive.
        min: i64,
        /// Inclusive.
        max: i64,
    },
    /// Any number in a range.
    Number {
        /// Inclusive.
        min: f64,
        /// Inclusive. JSON has no infinity, so both bounds must be finite.
        max: f64,
    },
    /// Any string.
    Text,
    /// For an option: a hub id, or a folder, which the host resolves from the deploy file.
    Checkpoint,
    /// The plugin checks it.
    Anything,
}

impl Field {
    /// A field of any type. [`Self::count`] abbreviates the commonest.
    pub fn new(name: &str, takes: FieldType) -> Self {
        Self {
            name: name.into(),
            takes,
        }
    }

    /// An integer from `min` up.
    pub fn count(name: &str, min: i64) -> Self {
        Self::new(
            name,
            FieldType::Integer {
                min,
                max: i32::MAX.into(),
            },
        )
    }

    /// The value in its plain form, or an error that says what the field takes.
    pub fn check(&self, value: &Json) -> Result<Json> {
        let wanted = match self.takes {
            FieldType::Flag if !value.is_boolean() => "true or false".into(),
            FieldType::Text | FieldType::Checkpoint if !value.is_string() => "a string".into(),
            FieldType::Integer { min, max } => {
                match whole_number(value).filter(|n| (min..=max).contains(n)) {
                    Some(number) => return Ok(number.into()),
                    None => format!("an integer from {min} to {max}"),
                }
            }
            FieldType::Number { min, max }
                if !value.as_f64().is_some_and(|n| (min..=max).contains(&n)) =>
            {
                format!("a number from {min} to {max}")
            }
            _ => return Ok(value.clone()),
        };
        Err(Error::invalid(
            &self.name,
            format!("must be {wanted}, not {}", excerpt(&value.to_string())),
        ))
    }
}

/// Many clients write 50 as 50.0.
fn whole_number(value: &Json) -> Option<i64> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    value
        .as_i64()
        .or_else(|| value.as_f64().filter(exact).map(|number| number as i64))
}

/// Named values that have been checked against their [`Field`]s.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fields(pub serde_json::Map<String, Json>);

impl Fields {
    /// Those of `given` that `schema` names. A null counts as absent.
    pub fn checked(schema: &[Field], given: &serde_json::Map<String, Json>) -> Result<Self> {
        let present = schema
            .iter()
            .filter_map(|field| Some((field, given.get(&field.name).filter(|v| !v.is_null())?)));
        present
            .map(|(field, value)| Ok((field.name.clone(), field.check(value)?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// These fields, with `defaults` for those that are absent.
    pub fn or(&self, defaults: &Self) -> Self {
        Self(
            defaults
                .0
                .clone()
                .into_iter()
                .chain(self.0.clone())
                .collect(),
        )
    }

    /// `None` if it is absent, or not a boolean.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.0.get(name)?.as_bool()
    }

    /// `None` if it is absent, or not an integer.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.0.get(name)?.as_i64()
    }

    /// An integer, with negative values read as 0.
    pub fn count(&self, name: &str) -> Option<usize> {
        self.integer(name).map(|number| number.max(0) as usize)
    }

    /// Any number, rounded to f32. `None` if it is absent, or not a number.
    pub fn number(&self, name: &str) -> Option<f32> {
        self.0.get(name)?.as_f64().map(|number| number as f32)
    }

    /// `None` if it is absent, or not a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }
}
