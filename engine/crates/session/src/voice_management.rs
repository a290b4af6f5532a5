//! What an engine does with voices outside a request: storing them, and trying a clip.

use descant_audio::clip::WantedPart;
use plugin_api::{Error, Result};

use crate::engine::Engine;
use crate::model::Model;
use crate::pool::SHORT_JOBS;
use crate::voices::{
    Excerpt, NewVoice, Store, StoredVoice, Voices, transcribe_clip, transcribe_stored_voice,
};

/// What a model would clone from a recording.
pub struct ClipPreview {
    /// The part of the recording.
    pub excerpt: Excerpt,
    /// The length of the whole recording.
    pub recording_seconds: f64,
    /// What was done to the recording, for the user.
    pub report: Option<String>,
    /// What a recogniser hears in the part, if one is deployed.
    pub heard: Option<String>,
}

impl Engine {
    /// The stored voices.
    pub fn voice_store(&self) -> &Store {
        &self.factory.voices.store
    }

    /// Checks a voice against the deployed models, and stores it. Returns what was stored, and
    /// maybe a warning about it. This blocks.
    pub fn add_voice(&self, voice: NewVoice) -> Result<(StoredVoice, Option<String>)> {
        if self
            .models()
            .iter()
            .any(|model| model.voice_step().has_own_voice(&voice.name))
        {
            return Err(Voices::built_in_name_error());
        }
        let limits: Vec<_> = self
            .models()
            .iter()
            .filter_map(|model| model.offer().cloning.as_ref())
            .collect();
        self.factory.voices.add(voice, &limits)
    }

    /// Whether a deployed model refuses a clip that has no transcript.
    pub fn needs_transcripts(&self) -> bool {
        let mut cloners = self
            .models()
            .iter()
            .filter_map(|model| model.offer().cloning.as_ref());
        cloners.any(|cloning| cloning.needs_transcript)
    }

    /// Has the recogniser, if there is one, transcribe a stored `voice` that has a clip and no
    /// transcript. What it hears is kept with the voice, and put in `voice`.
    pub async fn transcribe_voice(&self, voice: &mut StoredVoice) -> Result<()> {
        match self.recogniser() {
            Some(recogniser) => {
                transcribe_stored_voice(&self.factory.voices, voice, &recogniser).await
            }
            None => Ok(()),
        }
    }

    /// Corrects the transcript of a stored voice. `None` if there is no such voice. This blocks.
    pub fn set_voice_transcript(
        &self,
        name: &str,
        transcript: String,
    ) -> Result<Option<StoredVoice>> {
        self.factory.voices.set_transcript(name, transcript)
    }

    /// Checks a recording as `model` would for a request, and stores nothing.
    pub async fn preview_clip(
        &self,
        model: &Model,
        file: Vec<u8>,
        wanted: WantedPart,
    ) -> Result<ClipPreview> {
        let Some(cloning) = model.offer().cloning.clone() else {
            return Err(Error::invalid(
                "model",
                format!("is {}, which cannot clone a voice", model.name),
            ));
        };
        let voices = self.factory.voices.clone();
        let decode = move || voices.file_reference("audio_sample", &file, wanted, &cloning);
        let (clip, fitting) = SHORT_JOBS.run(decode).await?;
        let mut heard = None;
        if let Some(recogniser) = self.recogniser() {
            heard = Some(transcribe_clip(&self.factory.voices, &clip, None, &recogniser).await?);
        }
        let span = &fitting.selection.span;
        Ok(ClipPreview {
            excerpt: Excerpt {
                start: span.start,
                end: span.end,
            },
            recording_seconds: fitting.selection.recording_seconds,
            report: fitting.report(),
            heard,
        })
    }
}
