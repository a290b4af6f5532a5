//! Voices that each have weights of their own, as Piper's do. Each is loaded as a model `M` when a
//! request first asks for it.

use std::sync::Arc;

use parking_lot::Mutex;
use plugin_api::describe::SeparateVoice;

use super::store::folded;
use crate::languages::closeness;

/// Stands between a voice's name and the name of one of its speakers.
pub const SPEAKER_MARK: char = ':';

/// The separate voices of one deployed model.
pub struct SeparateVoices<M> {
    /// The model's key in the deploy file.
    pub model_name: String,
    /// The default voice comes first.
    pub slots: Vec<Arc<SeparateVoiceSlot<M>>>,
}

/// One voice, and its model once that is loaded.
pub struct SeparateVoiceSlot<M> {
    pub voice: SeparateVoice,
    /// The values of the field `voice` that lists show for it.
    listed_names: Vec<String>,
    /// Held during a load, so that requests which arrive together share one.
    pub loading: Arc<tokio::sync::Mutex<()>>,
    pub model: Mutex<Option<Arc<M>>>,
}

impl<M> SeparateVoiceSlot<M> {
    /// The default voice's speakers are listed by their own names, in the model's offer.
    fn new(voice: SeparateVoice, is_default: bool) -> Self {
        let mut listed_names = Vec::new();
        if voice.sample_rate.is_some() {
            listed_names.push(voice.name.clone());
        }
        if !is_default {
            for speaker in &voice.speakers {
                listed_names.push(format!("{}{SPEAKER_MARK}{speaker}", voice.name));
            }
        }
        Self {
            voice,
            listed_names,
            loading: Arc::default(),
            model: Mutex::default(),
        }
    }

    pub fn loaded(&self) -> Option<Arc<M>> {
        self.model.lock().clone()
    }
}

impl<M> SeparateVoices<M> {
    pub fn new(model_name: &str, voices: Vec<SeparateVoice>) -> Self {
        let mut slots = Vec::new();
        for voice in voices {
            slots.push(Arc::new(SeparateVoiceSlot::new(voice, slots.is_empty())));
        }
        Self {
            model_name: model_name.into(),
            slots,
        }
    }

    pub fn default_slot(&self) -> &Arc<SeparateVoiceSlot<M>> {
        &self.slots[0]
    }

    /// The languages of all the voices, each once.
    pub fn languages(&self) -> Vec<String> {
        let mut languages = Vec::new();
        for language in self.slots.iter().flat_map(|slot| &slot.voice.languages) {
            if !languages.contains(language) {
                languages.push(language.clone());
            }
        }
        languages
    }

    /// The values of the field `voice` that name one of these voices, or a speaker of any but the
    /// default voice.
    pub fn listed_names(&self) -> impl Iterator<Item = &String> {
        self.slots.iter().flat_map(|slot| &slot.listed_names)
    }

    /// The voices whose files could be read.
    pub fn usable(&self) -> impl Iterator<Item = &SeparateVoice> {
        let voices = self.slots.iter().map(|slot| &slot.voice);
        voices.filter(|voice| voice.sample_rate.is_some())
    }

    /// The models of the voices that are loaded.
    pub fn loaded(&self) -> impl Iterator<Item = Arc<M>> {
        self.slots.iter().filter_map(|slot| slot.loaded())
    }

    /// The voice that speaks for a value of the field `voice`. A value that names none of them is
    /// left to the default voice.
    pub fn voice_for(&self, asked: &str) -> &SeparateVoice {
        match self.find(asked) {
            Some((slot, _)) => &slot.voice,
            None => &self.default_slot().voice,
        }
    }

    /// Reads `NAME` or `NAME:SPEAKER`, and returns the voice and the speaker.
    pub fn find<'a>(
        &self,
        asked: &'a str,
    ) -> Option<(&Arc<SeparateVoiceSlot<M>>, Option<&'a str>)> {
        let named = |name: &str| {
            self.slots
                .iter()
                .find(|slot| folded(&slot.voice.name) == folded(name))
        };
        if let Some(slot) = named(asked) {
            return Some((slot, None));
        }
        let (name, speaker) = asked.split_once(SPEAKER_MARK)?;
        Some((named(name)?, Some(speaker)))
    }

    /// The first of the voices that come closest to a language, or else the default voice.
    pub fn for_language(&self, asked: &str) -> &Arc<SeparateVoiceSlot<M>> {
        let best_match = |slot: &&Arc<SeparateVoiceSlot<M>>| {
            let matches = slot.voice.languages.iter().map(|own| closeness(asked, own));
            matches.max().unwrap_or(0)
        };
        // Of equal voices, `max_by_key` takes the last.
        self.slots
            .iter()
            .rev()
            .max_by_key(best_match)
            .unwrap_or(self.default_slot())
    }
}
