//! What one request asks for, from its own fields and the deployment's options.

use plugin_api::describe::FieldType;
use plugin_api::transcription::TranscriptionTask;
use plugin_api::{Error, Field, Fields, Request, Result};

use crate::vocabulary::{ENGLISH, Vocabulary};

/// Each window of a batch holds a KV cache, and more than a few gain little on a CPU.
/// Only the first window of a batch has the text before it, and the others make more errors.
const DEFAULT_BATCH_WINDOWS: usize = 2;
const MAX_BATCH_WINDOWS: i64 = 64;
/// The temperatures that are tried in turn, until a window's text is plausible.
const FALLBACK_TEMPERATURES: [f32; 6] = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0];

/// The fields that a request or a deployment may set.
pub fn fields() -> Vec<Field> {
    let windows = FieldType::Integer {
        min: 1,
        max: MAX_BATCH_WINDOWS,
    };
    vec![
        Field::new("batch_windows", windows),
        Field::new("condition_on_previous_text", FieldType::Flag),
        Field::new("temperature_fallback", FieldType::Flag),
        Field::new("skip_non_speech", FieldType::Flag),
        Field::new("without_timestamps", FieldType::Flag),
    ]
}

pub struct Settings {
    pub task: TranscriptionTask,
    /// `None` if it is to be detected.
    pub language: Option<String>,
    pub prompt: String,
    pub temperatures: Vec<f32>,
    pub seed: i64,
    pub wants_word_times: bool,
    /// How many windows of one recording are decoded together.
    pub batch_windows: usize,
    pub conditions_on_previous_text: bool,
    /// A window that seems to hold no speech gives no text.
    pub skips_non_speech: bool,
    pub has_timestamps: bool,
}

impl Settings {
    pub fn new(request: Request, defaults: &Fields, vocabulary: &Vocabulary) -> Result<Self> {
        let Some(asked) = request.transcription else {
            return Err(Error::invalid(
                "model",
                "turns speech into text, and needs a recording",
            ));
        };
        if let Some(language) = &asked.language
            && !vocabulary.language_codes().contains(language)
        {
            return Err(Error::invalid(
                "language",
                "is not one that this model knows",
            ));
        }
        let mut language = asked.language;
        if !vocabulary.is_multilingual() {
            if asked.task == TranscriptionTask::Translate {
                return Err(Error::invalid(
                    "model",
                    "knows only English, and cannot translate",
                ));
            }
            language = Some(ENGLISH.into());
        }

        let fields = request.fields.or(defaults);
        let falls_back = fields.flag("temperature_fallback").unwrap_or(true);
        let temperatures = if asked.temperature == 0.0 && falls_back {
            FALLBACK_TEMPERATURES.into()
        } else {
            vec![asked.temperature]
        };
        // At a temperature of 0 a client expects the same text each time, even after a fallback.
        let is_random = request.is_seeded || asked.temperature > 0.0;
        let is_alignment = matches!(asked.task, TranscriptionTask::Align { .. });
        let omits_timestamps = is_alignment || fields.flag("without_timestamps") == Some(true);
        Ok(Self {
            task: asked.task,
            language,
            prompt: asked.prompt.unwrap_or_default(),
            temperatures,
            seed: if is_random { request.seed } else { 0 },
            wants_word_times: asked.wants_word_times,
            batch_windows: fields
                .count("batch_windows")
                .unwrap_or(DEFAULT_BATCH_WINDOWS),
            conditions_on_previous_text: fields.flag("condition_on_previous_text").unwrap_or(true),
            skips_non_speech: fields.flag("skip_non_speech").unwrap_or(true),
            has_timestamps: !omits_timestamps,
        })
    }

    pub fn translates(&self) -> bool {
        self.task == TranscriptionTask::Translate
    }
}
