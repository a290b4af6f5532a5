//! A few words that a model has spoken in a voice of its own making. Cloning the sample keeps that
//! voice from one request to the next.

use std::sync::Arc;

use descant_runtime::lru::Lru;
use parking_lot::Mutex;
use plugin_api::describe::Sex;

const ENGLISH_SENTENCE: &str =
    "The morning train leaves the harbour at seven, so please be on time.";
const CHINESE_SENTENCE: &str = "早班火车七点从港口出发，请大家准时到达。";
/// Most women speak above this pitch in Hz, and most men below it.
const PITCH_BETWEEN_SEXES: f32 = 160.0;
const CACHE_BYTES: usize = 32 << 20;

pub struct Sample {
    pub words: String,
    pub audio: Vec<f32>,
    pub rate: u32,
    /// The model ended by itself, so the audio holds all the words and nothing else.
    pub is_complete: bool,
}

/// The samples that one model has made for steady voices.
pub struct SampleCache {
    /// Held while a sample is spoken, so that requests which arrive together share one.
    pub speaking: tokio::sync::Mutex<()>,
    samples: Mutex<Lru<Arc<Sample>>>,
}

/// A sentence that is long enough to clone a voice from.
pub fn stock_sentence(is_chinese: bool) -> &'static str {
    if is_chinese {
        CHINESE_SENTENCE
    } else {
        ENGLISH_SENTENCE
    }
}

impl Sample {
    /// The speaker's sex, going by pitch. `None` if the audio has no pitch.
    pub fn sex(&self) -> Option<Sex> {
        let pitch = descant_audio::median_pitch(&self.audio, self.rate)?;
        Some(if pitch > PITCH_BETWEEN_SEXES {
            Sex::Female
        } else {
            Sex::Male
        })
    }

    /// The start of the audio, up to this length.
    pub fn first_seconds(&self, seconds: f32) -> &[f32] {
        let length = (seconds * self.rate as f32) as usize;
        &self.audio[..self.audio.len().min(length)]
    }
}

impl Default for SampleCache {
    fn default() -> Self {
        Self {
            speaking: Default::default(),
            samples: Mutex::new(Lru::new(CACHE_BYTES)),
        }
    }
}

impl SampleCache {
    pub fn get(&self, key: &str) -> Option<Arc<Sample>> {
        self.samples.lock().get(key).cloned()
    }

    pub fn insert(&self, key: String, sample: Arc<Sample>) {
        let bytes = size_of_val(sample.audio.as_slice());
        self.samples.lock().insert(key, sample, bytes);
    }
}
