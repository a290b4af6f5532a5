//! Gives a clip a recogniser's transcript, where the model would refuse the clip without one.

use plugin_api::{Error, ErrorKind, Reference, Result};

use super::Generator;
use crate::transcription::{RECOGNISER_IS_MISSING, Recogniser};
use crate::voices::{ClipOrigin, transcribe_clip};

impl Generator {
    /// A mode that takes no transcript gets none, even if the voice has been transcribed before.
    pub async fn add_missing_transcripts(&mut self, recogniser: Option<&Recogniser>) -> Result<()> {
        self.cut_recording_transcripts(recogniser).await?;
        if !self.voice_request().references.iter().any(lacks_transcript) {
            return Ok(());
        }
        if self.declares_need_for_transcript() {
            self.use_stored_transcripts();
        }
        let Some(refusal) = self.refusal_for_lack_of_transcript() else {
            return Ok(());
        };
        self.use_stored_transcripts();

        let voices = self.steps[0].0.voices.clone();
        for clip in &mut self.steps[0].1.references {
            if !lacks_transcript(clip) {
                continue;
            }
            let recogniser = recogniser.ok_or_else(|| with_advice(refusal.clone()))?;
            let heard =
                transcribe_clip(&voices, clip, origin_of(clip, &self.origins), recogniser).await?;
            if heard.is_empty() {
                let problem =
                    "is missing, and no words can be heard in the clip; give its transcript";
                return Err(Error::invalid("ref_text", problem));
            }
            set_transcript(clip, heard);
        }
        Ok(())
    }

    /// Gives each clip that is cut from a recording with a transcript its own part of that transcript.
    async fn cut_recording_transcripts(&mut self, recogniser: Option<&Recogniser>) -> Result<()> {
        let voices = self.steps[0].0.voices.clone();
        for clip in &mut self.steps[0].1.references {
            let origin = origin_of(clip, &self.origins);
            let has_longer_transcript = origin.is_some_and(|it| it.recording_transcript.is_some());
            if !lacks_transcript(clip) || !has_longer_transcript {
                continue;
            }
            let Some(recogniser) = recogniser else {
                let problem = format!(
                    "is of a recording that has to be cut. Give `ref_start` and `ref_end` with the \
                     words of that part, since finding them {RECOGNISER_IS_MISSING}"
                );
                return Err(Error::invalid("ref_text", problem));
            };
            let words = transcribe_clip(&voices, clip, origin, recogniser).await?;
            clip.transcript = Some(words).filter(|words| !words.is_empty());
        }
        Ok(())
    }

    fn declares_need_for_transcript(&self) -> bool {
        let (step, request) = &self.steps[0];
        let Some(cloning) = &step.offer.cloning else {
            return false;
        };
        let mut exemptions = cloning.transcript_is_optional_with.0.iter();
        cloning.needs_transcript
            && !exemptions.any(|(name, value)| request.fields.0.get(name) == Some(value))
    }

    /// Asks the plugin, whose answer may depend on any of its fields and options.
    fn refusal_for_lack_of_transcript(&mut self) -> Option<Error> {
        let error = self.check().err()?;
        let is_about_transcript =
            matches!(&error.kind, ErrorKind::Invalid { field } if field == "ref_text");
        is_about_transcript.then_some(error)
    }

    fn use_stored_transcripts(&mut self) {
        for clip in &mut self.steps[0].1.references {
            let origin = origin_of(clip, &self.origins);
            if lacks_transcript(clip)
                && let Some(heard) =
                    origin.and_then(|origin| origin.voice.as_ref()?.heard_transcript.clone())
            {
                set_transcript(clip, heard);
            }
        }
    }
}

fn lacks_transcript(clip: &Reference) -> bool {
    clip.transcript.is_none() && !clip.samples.is_empty()
}

/// The client has not given the transcript, so it must not outrank the request's other fields.
fn set_transcript(clip: &mut Reference, heard: String) {
    clip.transcript = Some(heard);
    clip.transcript_is_stored = true;
}

/// The plugin's `refusal`, and how to add a recogniser.
fn with_advice(mut refusal: Error) -> Error {
    refusal.message += &format!(". Transcribing the clip {RECOGNISER_IS_MISSING}");
    refusal
}

fn origin_of<'a>(clip: &Reference, origins: &'a [ClipOrigin]) -> Option<&'a ClipOrigin> {
    origins
        .iter()
        .find(|origin| origin.reference_hash == clip.hash)
}
