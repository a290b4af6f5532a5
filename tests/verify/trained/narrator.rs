//! A trained Piper voice, whose durations tell when each word starts, and a recogniser beside it.

use std::sync::{Arc, Mutex};

use descant_session::Engine;
use descant_session::listening::{Listener, Verdict};
use descant_text::TimedWord;
use plugin_api::Rows;
use pollster::block_on;
use serde_json::json;

use crate::support::*;

/// In every Piper voice, these are the ids of the padding, the start, the end and the space.
const SILENT_IDS: [i32; 4] = [0, 1, 2, 3];
const SPACE_ID: i32 = 3;
/// Piper puts so much silence between two sentences.
const GAP_SECONDS: f32 = 0.2;

/// A text as the voice has spoken it.
pub struct Speech {
    pub text: String,
    pub samples: Vec<f32>,
    pub rate: u32,
    /// The sample at which the first phoneme of each spoken word begins.
    pub word_starts: Vec<usize>,
}

impl Speech {
    /// Several sentences as one segment.
    pub fn joined(sentences: &[Self]) -> Self {
        let rate = sentences[0].rate;
        let mut samples = Vec::new();
        let mut word_starts = Vec::new();
        for sentence in sentences {
            if !samples.is_empty() {
                samples.extend(vec![0.0; (GAP_SECONDS * rate as f32) as usize]);
            }
            word_starts.extend(
                sentence
                    .word_starts
                    .iter()
                    .map(|start| start + samples.len()),
            );
            samples.extend(&sentence.samples);
        }
        let texts: Vec<_> = sentences
            .iter()
            .map(|sentence| sentence.text.as_str())
            .collect();
        Self {
            text: texts.join(" "),
            samples,
            rate,
            word_starts,
        }
    }
}

/// What Piper's text encoder has read and predicted, for each phoneme.
#[derive(Default)]
struct Phonemes {
    ids: Vec<i32>,
    log_durations: Vec<f32>,
}

impl Phonemes {
    /// The sample at which each word begins, in one sentence of so many `samples`.
    fn word_starts(&self, samples: usize) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut frames = 0;
        let mut is_between_words = true;
        for (id, log_duration) in self.ids.iter().zip(&self.log_durations) {
            if is_between_words && !SILENT_IDS.contains(id) {
                starts.push(frames);
                is_between_words = false;
            }
            is_between_words |= *id == SPACE_ID;
            frames += log_duration.exp().ceil() as usize;
        }
        assert_eq!(
            samples % frames,
            0,
            "the durations do not add up to the audio"
        );
        starts
            .iter()
            .map(|frame| frame * (samples / frames))
            .collect()
    }
}

pub struct Narrator {
    engine: Engine,
    phonemes: Arc<Mutex<Phonemes>>,
    seed: i64,
}

impl Narrator {
    pub fn load(voice: &str, seed: i64) -> Self {
        let phonemes = Arc::<Mutex<Phonemes>>::default();
        let sink = phonemes.clone();
        let tap = move |label: &str, rows: Rows| {
            let mut phonemes = sink.lock().unwrap();
            match label {
                "phoneme_ids" => phonemes.ids.extend(rows.as_ids().unwrap()),
                "log_durations" => phonemes.log_durations.extend(rows.as_floats().unwrap()),
                _ => {}
            }
        };
        let recogniser =
            std::env::var("DESCANT_RECOGNISER").unwrap_or("openai/whisper-base".into());
        let settings = format!(
            "plugin = 'piper'\noptions = {{ voice = {voice:?}, length_scale = 1, sentence_silence = 0 }}\n\
             [models.recogniser]\ncheckpoint = {recogniser:?}"
        );
        let engine = load("rhasspy/piper-voices", &settings, Some(Arc::new(tap)));
        Self {
            engine,
            phonemes,
            seed,
        }
    }

    /// Speaks a sentence. There are no words unless the request `times_words`.
    pub fn speak(&self, text: &str, times_words: bool) -> (Speech, Vec<TimedWord>) {
        *self.phonemes.lock().unwrap() = Phonemes::default();
        let body = json!({"input": text, "seed": self.seed, "word_timestamps": times_words});
        let request = parse_request(&body, false).unwrap();
        let session = block_on(self.engine.start(&self.engine.models()[0], request)).unwrap();
        let reply = block_on(session.collect()).unwrap();
        let speech = Speech {
            text: text.into(),
            word_starts: self
                .phonemes
                .lock()
                .unwrap()
                .word_starts(reply.samples.len()),
            samples: reply.samples,
            rate: reply.summary.sample_rate,
        };
        (speech, reply.summary.words.unwrap_or_default())
    }

    /// Judges a segment of this voice, as a request with `verify` does.
    pub fn check(&self, text: &str, samples: &[f32]) -> Verdict {
        let request = parse_request(&json!({}), false).unwrap();
        let recogniser = self.engine.recogniser().unwrap();
        let listener = Listener::new(recogniser, &self.engine.models()[0], &request);
        block_on(listener.check(text.into(), samples.into())).unwrap()
    }
}
