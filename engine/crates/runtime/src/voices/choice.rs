//! From a request's fields to the voices that a model speaks in.

use std::sync::Arc;

use descant_media::fetch::fetch;
use plugin_api::describe::{Cloning, FieldType};
use plugin_api::{Error, Field, Fields, Reference, Result};
use serde_json::{Map, Value as Json};

use super::request::{Clip, Inline, Source};
use super::{About, embedded, folded, sha256};
use crate::Model;
use crate::languages::language_codes;

/// A built-in voice, or references to clone.
#[derive(Clone, Default)]
pub(crate) struct Choice {
    pub built_in: Option<String>,
    pub references: Vec<Reference>,
    pub transcript: Option<String>,
}

/// What a voice speaks, and at which rate.
pub struct VoiceDetails {
    /// As codes, such as `en` or `en-US`.
    pub languages: Vec<String>,
    pub sample_rate: u32,
}

impl Model {
    /// A handle that speaks in the request's voice. A clip is fetched once, and a stored voice that is replaced meanwhile
    /// stays as it was. The clips are taken out of the fields.
    pub fn with_voice_of(&self, fields: &mut Map<String, Json>) -> Result<Self> {
        if self.joint.is_some() {
            return Ok(self.clone());
        }
        let asked = Fields::checked(&[Field::new("voice", FieldType::Text)], fields)?;
        Ok(Self {
            pinned: Some(Arc::new(self.choose(asked.text("voice"), fields)?)),
            ..self.clone()
        })
    }

    /// Of a handle from [`Self::with_voice_of`]: the model makes up a new voice for each request.
    pub fn invents_its_voice(&self) -> bool {
        self.can_invent_a_voice()
            && self
                .pinned
                .as_ref()
                .is_some_and(|voice| voice.built_in.is_none() && voice.references.is_empty())
    }

    /// Of such a handle: it differs when the checkpoint's files, the clips or their transcripts do.
    pub fn voice_identity(&self) -> String {
        let clips = self.pinned.iter().flat_map(|voice| &voice.references);
        let clips: String = clips
            .map(|clip| format!("{} {:?} ", clip.hash, clip.transcript))
            .collect();
        format!("{:?} {clips}", self.files)
    }

    /// Whether `voice` can be this name.
    pub(crate) fn knows_voice(&self, name: &str) -> bool {
        self.has_own_voice(name)
            || self.has_separate_voice(name)
            || self
                .offer
                .voice_aliases
                .iter()
                .any(|(alias, _)| folded(alias) == folded(name))
            || self.offer.cloning.is_some() && self.clones.store.has(name)
    }

    /// What the request brings wins over the name that it asks for.
    pub(crate) fn choose(
        &self,
        asked: Option<&str>,
        fields: &mut Map<String, Json>,
    ) -> Result<Choice> {
        let cloning = self.offer().cloning.as_ref();
        let mut inline = Inline::take(
            fields,
            cloning.is_some_and(|cloning| cloning.takes_dialogue),
        )?;
        let mut choice = Choice {
            transcript: inline.transcript.clone(),
            ..Choice::default()
        };
        match (cloning, inline.field) {
            (Some(cloning), _) => inline.check(cloning)?,
            (None, Some(field)) => {
                return Err(Error::invalid(
                    field,
                    "is for cloning a voice, which this model cannot do",
                ));
            }
            (None, None) => {}
        }

        let asked = asked.filter(|asked| !matches!(&*folded(asked), "" | "default"));
        let asked = asked.or(cloning.and_then(|cloning| cloning.default_voice.as_deref()));
        if let Some(asked) =
            asked.filter(|_| inline.speakers.is_empty() && inline.embedding.is_none())
        {
            let alias = self
                .offer()
                .voice_aliases
                .iter()
                .find(|(alias, _)| folded(alias) == folded(asked));
            let asked = alias.map_or(asked, |(_, voice)| voice);
            match self
                .offer()
                .voices
                .iter()
                .find(|voice| folded(voice) == folded(asked))
            {
                Some(voice) => choice.built_in = Some(voice.clone()),
                None => choice
                    .references
                    .push(self.named("voice", asked, &choice.transcript)?),
            }
        }
        let Some(cloning) = cloning else {
            return Ok(choice);
        };
        if let Some(embedding) = inline.embedding.take() {
            choice
                .references
                .push(embedded("speaker_embedding", embedding, cloning)?);
        }
        for clip in inline.speakers.into_iter().chain(inline.turns) {
            choice
                .references
                .push(self.resolve(clip, &choice.transcript, cloning)?);
        }
        Ok(choice)
    }

    fn resolve(
        &self,
        clip: Clip,
        ref_text: &Option<String>,
        cloning: &Cloning,
    ) -> Result<Reference> {
        let Clip {
            field,
            role,
            source,
            transcript,
        } = clip;
        let reference = match source {
            Source::Voice(name) => self.named(field, &name, ref_text)?,
            Source::File(source) => {
                let file = fetch(&source, &self.clones.policy)
                    .map_err(|problem| Error::invalid(field, problem))?;
                let clip = self.clones.clip(field, &file, &sha256(&[&file]), cloning)?;
                Reference {
                    transcript: transcript.or(ref_text.clone()),
                    ..clip
                }
            }
        };
        Ok(Reference { role, ..reference })
    }

    /// A precomputed or a stored voice.
    fn named(&self, field: &str, name: &str, ref_text: &Option<String>) -> Result<Reference> {
        let profile = self
            .profiles
            .iter()
            .find(|(known, _)| *known == folded(name));
        let found = match (profile, &self.offer().cloning) {
            (Some((_, profile)), _) => Some(profile.clone()),
            (None, Some(cloning)) => self.clones.stored(name, cloning)?,
            (None, None) => None,
        };
        let found = found.ok_or_else(|| self.unknown_voice(field, name))?;
        let transcript = ref_text.clone().or(found.transcript.clone());
        Ok(Reference {
            transcript,
            transcript_is_stored: ref_text.is_none(),
            ..found
        })
    }

    /// The error for a name that is none of its voices.
    pub(crate) fn unknown_voice(&self, field: &str, name: &str) -> Error {
        if self.offer.cloning.is_none()
            && self
                .clones
                .store
                .get(name)
                .is_ok_and(|voice| voice.is_some())
        {
            return Error::invalid(field, "is a stored voice, and this model cannot clone one");
        }
        Error::not_one_of(
            field,
            name,
            self.voices(&self.clones.store.list().unwrap_or_default()),
        )
    }

    /// One that came with the checkpoint or the deployment, and that no stored voice can replace.
    pub(crate) fn has_own_voice(&self, name: &str) -> bool {
        self.voices(&[])
            .iter()
            .any(|voice| folded(voice) == folded(name))
    }

    /// The values that `voice` takes, given the voices that are stored.
    pub fn voices<'a>(&'a self, stored: &'a [About]) -> Vec<&'a str> {
        let separate = self
            .separate_voices
            .iter()
            .flat_map(|voices| voices.listed_names());
        let own = self.built_in_voices().chain(separate);
        let stored = stored
            .iter()
            .map(|about| &about.name)
            .filter(|name| self.offer().cloning.is_some() && !self.has_own_voice(name));
        own.chain(stored)
            .map(String::as_str)
            .chain(["default"])
            .collect()
    }

    /// The voices that the default weights have, and the precomputed ones.
    pub(crate) fn built_in_voices(&self) -> impl Iterator<Item = &String> {
        self.offer
            .voices
            .iter()
            .chain(self.profiles.iter().map(|(name, _)| name))
    }

    /// What clients are told of one of its [voices](Self::voices).
    pub fn voice_details(&self, name: &str) -> VoiceDetails {
        let separate = self
            .separate_voices
            .as_ref()
            .map(|voices| voices.voice_for(name));
        VoiceDetails {
            languages: language_codes(
                separate.map_or(&self.offer.languages, |voice| &voice.languages),
            ),
            sample_rate: separate
                .and_then(|voice| voice.sample_rate)
                .unwrap_or(self.offer.sample_rate),
        }
    }
}
