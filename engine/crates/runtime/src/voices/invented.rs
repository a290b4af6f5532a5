//! Keeps to a voice that a model has made up: the model speaks a sample, and later requests clone that.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use plugin_api::describe::Sex;
use plugin_api::{Error, FinishReason, Reference, Result, Role};
use serde_json::{Map, Value as Json, json};

use super::{Choice, sha256};
use crate::languages::{asked_language, closeness};
use crate::lru::Lru;
use crate::schedule::lock;
use crate::{Model, Speech};

const ENGLISH_WORDS: &str = "The morning train leaves the harbour at seven, so please be on time.";
const CHINESE_WORDS: &str = "早班火车七点从港口出发，请大家准时到达。";
/// Most women speak above this pitch in Hz, and most men below it.
const PITCH_BETWEEN_SEXES: f32 = 160.0;
/// A new voice is of the wanted sex about half of the time.
const MOST_TRIES: usize = 6;
/// A model whose samples are not speech gains nothing from more tries.
const MOST_FAILURES: usize = 2;
const CACHE_BYTES: usize = 32 << 20;

/// A model's own speech, to be cloned.
pub struct Sample {
    pub words: String,
    pub audio: Vec<f32>,
    pub rate: u32,
    /// The audio holds all the words, and nothing else.
    pub is_complete: bool,
}

/// The samples that one model has made for steady voices.
pub struct Inventions {
    /// Held while a sample is spoken, so that requests which arrive together share one.
    speaking: Mutex<()>,
    samples: Mutex<Lru<Arc<Sample>>>,
}

impl Default for Inventions {
    fn default() -> Self {
        Self {
            speaking: Mutex::default(),
            samples: Mutex::new(Lru::new(CACHE_BYTES)),
        }
    }
}

impl Sample {
    /// A sentence that is long enough to clone.
    pub fn stock_words(is_chinese: bool) -> &'static str {
        if is_chinese {
            CHINESE_WORDS
        } else {
            ENGLISH_WORDS
        }
    }

    fn sex(&self) -> Option<Sex> {
        let pitch = descant_audio::median_pitch(&self.audio, self.rate)?;
        Some(if pitch > PITCH_BETWEEN_SEXES {
            Sex::Female
        } else {
            Sex::Male
        })
    }
}

impl Model {
    pub(crate) fn can_invent_a_voice(&self) -> bool {
        let is_clip_optional = self
            .offer
            .cloning
            .as_ref()
            .is_some_and(|cloning| cloning.is_optional);
        // A model that takes blank text makes sounds, which have no voice to keep.
        (self.offer.designs_voices || is_clip_optional) && !self.offer.takes_blank_text
    }

    /// Speaks `words` in a new voice, which depends on the seed and on any description in `fields`. This blocks.
    pub fn speak_sample(
        &self,
        words: &str,
        seed: i64,
        fields: &Map<String, Json>,
    ) -> Result<Sample> {
        let mut own_fields = self.description_in(fields);
        own_fields.insert("seed".into(), seed.into());
        // A model that ends at once would leave nothing to clone.
        own_fields.insert("min_tokens".into(), 16.into());
        let unvoiced = Self {
            pinned: Some(Arc::default()),
            ..self.clone()
        };
        let (audio, finish) = unvoiced
            .speak(Speech {
                text: words.into(),
                fields: own_fields,
                incremental: false,
            })?
            .collect()?;
        Ok(Sample {
            words: words.into(),
            audio,
            rate: self.offer.sample_rate,
            is_complete: finish.reason == FinishReason::Stop,
        })
    }

    /// The sample for the steady voice with this number. It is spoken at its first use, from fixed seeds. A description
    /// in `fields` outranks `sex`.
    pub(crate) fn steady_sample(
        &self,
        number: usize,
        sex: Option<Sex>,
        fields: &Map<String, Json>,
    ) -> Result<Arc<Sample>> {
        let words = Sample::stock_words(
            asked_language(fields).is_some_and(|language| closeness(language, "zh") > 0),
        );
        let key = format!(
            "{number} {words} {}",
            Json::from(self.description_in(fields))
        );
        let cached = || lock(&self.inventions.samples).get(&key).cloned();
        if let Some(sample) = cached() {
            return Ok(sample);
        }
        let _speaking = lock(&self.inventions.speaking);
        if let Some(sample) = cached() {
            return Ok(sample);
        }
        let sex = sex.filter(|_| !self.offer.designs_voices);
        let sample = Arc::new(self.find_sample(words, number * MOST_TRIES, sex, fields)?);
        lock(&self.inventions.samples).insert(key, sample.clone(), size_of_val(&sample.audio[..]));
        Ok(sample)
    }

    /// Tries seeds until a sample is complete and of the wanted sex. Failing that, it gives the first complete one.
    fn find_sample(
        &self,
        words: &str,
        first_seed: usize,
        sex: Option<Sex>,
        fields: &Map<String, Json>,
    ) -> Result<Sample> {
        let mut others = Vec::new();
        let mut failures = 0;
        while others.len() < MOST_TRIES && failures < MOST_FAILURES {
            let sample = self.speak_sample(words, (first_seed + others.len()) as i64, fields)?;
            match sample.sex().filter(|_| sample.is_complete) {
                Some(found) if sex.is_none_or(|wanted| wanted == found) => return Ok(sample),
                Some(_) => {}
                None => failures += 1,
            }
            others.push(sample);
        }
        let best = others
            .iter()
            .position(|sample| sample.is_complete)
            .unwrap_or(0);
        Ok(others.swap_remove(best))
    }

    /// The field that describes the voice, for a model that designs voices.
    fn description_in(&self, fields: &Map<String, Json>) -> Map<String, Json> {
        let description = fields
            .get("instructions")
            .filter(|_| self.offer.designs_voices);
        description
            .map(|description| ("instructions".into(), description.clone()))
            .into_iter()
            .collect()
    }

    /// Rewrites `fields` so that this model clones the sample, which may be another model's.
    pub fn ask_to_clone(&self, sample: &Sample, fields: &mut Map<String, Json>) {
        let longest = self
            .offer
            .cloning
            .as_ref()
            .map_or(0.0, |cloning| cloning.max_seconds);
        let clip = &sample.audio[..sample
            .audio
            .len()
            .min((longest * sample.rate as f32) as usize)];
        let file = BASE64_STANDARD.encode(descant_audio::wav_file(sample.rate, clip));
        // A transcript must hold just what the clip says.
        let transcript =
            (sample.is_complete && clip.len() == sample.audio.len()).then_some(&sample.words);
        fields.retain(|name, _| !["task_type", "voice"].contains(&name.as_str()));
        // The sample has followed the description, so its sender needs no warning that this model does not.
        if !self.uses_field("instructions")
            && self
                .offer
                .cloning
                .as_ref()
                .is_some_and(|it| !it.is_optional)
        {
            fields.remove("instructions");
        }
        if transcript.is_none() && self.uses_field("x_vector_only_mode") {
            fields.insert("x_vector_only_mode".into(), true.into());
        }
        let reference =
            json!({"audio_path": format!("data:audio/wav;base64,{file}"), "text": transcript});
        fields.insert("references".into(), json!([reference]));
    }

    /// Of a handle from [`Self::with_voice_of`]: whether the model takes a clip for this speaker of a dialogue, and has
    /// none. Speakers are counted from 0.
    pub fn lacks_speaker(&self, speaker: usize) -> bool {
        let Some((voice, cloning)) = self.pinned.as_ref().zip(self.offer.cloning.as_ref()) else {
            return false;
        };
        let takes_speaker =
            cloning.takes_dialogue && cloning.max_clips > 1 && speaker < cloning.max_clips;
        takes_speaker
            && self.can_invent_a_voice()
            && voice
                .references
                .iter()
                .all(|clip| clip.role != Role::Speaker(speaker))
    }

    /// A handle in which a speaker that this one [lacks](Self::lacks_speaker) has the sample's voice.
    pub fn with_speaker(&self, speaker: usize, sample: &Sample) -> Result<Self> {
        let cloning = self
            .offer
            .cloning
            .as_ref()
            .ok_or_else(|| Error::failed("the model cannot clone a voice"))?;
        let longest = (cloning.max_seconds * sample.rate as f32) as usize;
        let file = descant_audio::wav_file(
            sample.rate,
            &sample.audio[..sample.audio.len().min(longest)],
        );
        let clip = self
            .clones
            .clip("voices", &file, &sha256(&[&file]), cloning)
            .map_err(Error::failed)?;

        let mut voice = self
            .pinned
            .as_deref()
            .cloned()
            .unwrap_or_else(Choice::default);
        let place = voice
            .references
            .partition_point(|clip| matches!(clip.role, Role::Speaker(other) if other < speaker));
        // The request's transcript is of all its clips in order, and a model that continues them needs the words of each.
        let tagged = format!("[S{}] {}", speaker + 1, sample.words);
        voice.transcript = voice.transcript.map(|given| {
            if place == 0 {
                format!("{tagged} {given}")
            } else {
                format!("{given} {tagged}")
            }
        });
        let needs_words = voice
            .references
            .iter()
            .any(|clip| clip.transcript.is_some());
        let transcript = (sample.is_complete || needs_words).then(|| sample.words.clone());
        voice.references.insert(
            place,
            Reference {
                role: Role::Speaker(speaker),
                transcript,
                transcript_is_stored: true,
                ..clip
            },
        );
        Ok(Self {
            pinned: Some(voice.into()),
            ..self.clone()
        })
    }
}
