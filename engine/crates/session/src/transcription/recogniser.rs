//! A handle with which the engine transcribes audio for its own work.

use std::sync::Arc;

use plugin_api::transcription::TranscriptionRequest;
use plugin_api::{Error, Result};

use super::language::offered_code;
use super::transcriber::Transcriber;
use super::transcript::Transcript;
use crate::model::Model;
use crate::request::{Recording, Request, Transcription};

/// The end of a sentence about something that a deployment with no recogniser cannot do.
pub const RECOGNISER_IS_MISSING: &str = "needs a speech recogniser, and none is deployed; start \
    the server with --model whisper too, or give its deploy file [models.whisper] with checkpoint = \
    \"openai/whisper-base\"";

/// A deployed model that turns speech into text. A clone is cheap.
#[derive(Clone)]
pub struct Recogniser(Arc<Model>);

impl Recogniser {
    /// `None` unless `model` [transcribes](Model::transcribes).
    pub fn of(model: &Model) -> Option<Self> {
        model.transcribes().then(|| Self(Arc::new(model.clone())))
    }

    /// As [`Self::of`], without copying what the model offers.
    pub(crate) fn shared(model: &Arc<Model>) -> Option<Self> {
        model.transcribes().then(|| Self(model.clone()))
    }

    /// The model, for its name and for what it offers.
    pub fn model(&self) -> &Model {
        &self.0
    }

    /// Whether the recogniser has the language with this name or code.
    pub fn knows_language(&self, language: &str) -> bool {
        offered_code(Some(language), &self.0.offer().languages).is_ok()
    }

    /// Transcribes mono samples, at a rate from 8 to 192 kHz. The request's language may be a name
    /// or a code. No samples give an empty transcript.
    ///
    /// A full queue never refuses the work, since it is a part of a request that was admitted.
    /// Dropping the future cancels it.
    pub async fn transcribe(
        &self,
        samples: &[f32],
        sample_rate: u32,
        request: TranscriptionRequest,
    ) -> Result<Transcript> {
        if samples.is_empty() {
            return Ok(Transcript::default());
        }
        let transcription = Transcription {
            recording: Recording::samples(samples, sample_rate),
            request,
        };
        let step = self.0.voice_step();
        let no_fields = Request::default();
        let transcriber = Transcriber::prepare(&self.0.name, step, transcription, &no_fields);
        transcriber.await?.collect(true).await
    }
}

/// The error for a `field` that needs a recogniser, in a deployment that has none.
pub fn no_recogniser_error(field: &str) -> Error {
    Error::invalid(field, RECOGNISER_IS_MISSING)
}
