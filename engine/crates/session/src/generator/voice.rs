//! Turns the voice that a request asks for into a built-in voice, or references to clone.

use std::sync::Arc;

use descant_media::fetch::fetch;
use plugin_api::describe::Cloning;
use plugin_api::{Error, Reference, Result, Role};

use crate::model::Step;
use crate::pool::{LONG_JOBS, SHORT_JOBS};
use crate::request::{ClipRequest, ClipSource, VoiceRequest};
use crate::voices::{
    ClipOrigin, Fitting, Voices, embedding_reference, folded, is_default_voice, samples_reference,
};

#[derive(Default)]
pub struct ChosenVoice {
    pub built_in: Option<String>,
    pub references: Vec<Reference>,
    pub transcript: Option<String>,
    /// Where those of `references` have come from that are of files or of stored voices.
    pub origins: Vec<ClipOrigin>,
}

/// Replaces each URL in `voice` with the file that it leads to.
pub async fn fetch_clips(mut voice: VoiceRequest, voices: &Arc<Voices>) -> Result<VoiceRequest> {
    for clip in voice.speakers.iter_mut().chain(&mut voice.turns) {
        let ClipSource::Url(url) = &mut clip.source else {
            continue;
        };
        let url = std::mem::take(url);
        let field = clip.field;
        let voices = voices.clone();
        let pool = if is_on_the_web(&url) {
            &LONG_JOBS
        } else {
            &SHORT_JOBS
        };
        let job =
            move || fetch(&url, &voices.policy).map_err(|problem| Error::invalid(field, problem));
        clip.source = ClipSource::File(Arc::new(pool.run(job).await?));
    }
    Ok(voice)
}

fn is_on_the_web(url: &str) -> bool {
    url.trim_start()
        .get(..4)
        .is_some_and(|start| start.eq_ignore_ascii_case("http"))
}

/// The voice in which `step` speaks. The clips of `asked` must have been fetched.
pub async fn choose(step: &Step, asked: VoiceRequest) -> Result<ChosenVoice> {
    if step.offer.cloning.is_none() {
        // Such a model has no clip to read or decode.
        return choose_blocking(step, asked);
    }
    let step = step.clone();
    SHORT_JOBS.run(move || choose_blocking(&step, asked)).await
}

fn choose_blocking(step: &Step, asked: VoiceRequest) -> Result<ChosenVoice> {
    let transcript = asked.transcript.as_deref();
    let mut chosen = ChosenVoice {
        transcript: asked.transcript.clone(),
        ..ChosenVoice::default()
    };
    if let Some(name) = name_to_use(step, &asked) {
        match step
            .offer
            .voices
            .iter()
            .find(|voice| folded(voice) == folded(name))
        {
            Some(voice) => chosen.built_in = Some(voice.clone()),
            None => {
                let reference =
                    named_reference(step, "voice", name, transcript, &mut chosen.origins)?;
                chosen.references.push(reference);
            }
        }
    }
    let Some(cloning) = &step.offer.cloning else {
        return Ok(chosen);
    };
    if let Some(embedding) = asked.embedding {
        chosen.references.push(embedding_reference(
            "speaker_embedding",
            embedding,
            cloning,
        )?);
    }
    for clip in asked.speakers.into_iter().chain(asked.turns) {
        let reference = clip_reference(step, cloning, clip, transcript, &mut chosen.origins)?;
        chosen.references.push(reference);
    }
    chosen.set_aside_transcripts_of_cut_clips()?;
    Ok(chosen)
}

impl ChosenVoice {
    /// The transcript of a whole recording does not fit a clip that is cut from it, and a model that
    /// got both would speak the words that it has not heard.
    fn set_aside_transcripts_of_cut_clips(&mut self) -> Result<()> {
        let has_one_clip = self.references.len() == 1;
        for clip in &mut self.references {
            let origin = self
                .origins
                .iter_mut()
                .find(|origin| origin.reference_hash == clip.hash);
            let Some(origin) = origin.filter(|it| it.fitting.as_ref().is_some_and(Fitting::is_cut))
            else {
                continue;
            };
            let is_turn = !matches!(clip.role, Role::Speaker(_));
            if is_turn || (self.transcript.is_some() && !has_one_clip) {
                let problem = "is longer than this model takes, and cannot be cut apart from its \
                               text; give a shorter recording";
                return Err(Error::invalid(&clip.field, problem));
            }
            self.transcript = None;
            if let Some(transcript) = clip.transcript.take() {
                origin.recording_transcript = Some(transcript);
            }
        }
        Ok(())
    }
}

/// The request's voice name or the model's default, with the plugin's aliases applied. `None` if
/// the request brings a voice, which wins over any name.
fn name_to_use<'a>(step: &'a Step, asked: &'a VoiceRequest) -> Option<&'a str> {
    if !asked.speakers.is_empty() || asked.embedding.is_some() {
        return None;
    }
    let name = match asked.name.as_deref() {
        Some(name) if !is_default_voice(name) => name,
        _ => step.offer.cloning.as_ref()?.default_voice.as_deref()?,
    };
    match step
        .offer
        .voice_aliases
        .iter()
        .find(|(alias, _)| folded(alias) == folded(name))
    {
        Some((_, voice)) => Some(voice),
        None => Some(name),
    }
}

/// `ref_text` is the request's transcript, for a clip that has none of its own.
fn clip_reference(
    step: &Step,
    cloning: &Cloning,
    clip: ClipRequest,
    ref_text: Option<&str>,
    origins: &mut Vec<ClipOrigin>,
) -> Result<Reference> {
    let ClipRequest {
        field,
        role,
        source,
        wanted,
        transcript,
    } = clip;
    let reference = match source {
        ClipSource::Voice(name) => {
            return Ok(Reference {
                role,
                ..named_reference(step, field, &name, ref_text, origins)?
            });
        }
        ClipSource::File(file) => {
            let (reference, fitting) = step.voices.file_reference(field, &file, wanted, cloning)?;
            origins.push(ClipOrigin {
                reference_hash: reference.hash.clone(),
                voice: None,
                fitting: Some(fitting),
                recording_transcript: None,
            });
            reference
        }
        ClipSource::Samples { samples, rate } => samples_reference(field, &samples, rate, cloning)?,
        ClipSource::Url(_) => unreachable!("clips are fetched before a voice is chosen"),
    };
    let transcript = transcript.or(ref_text.map(String::from));
    Ok(Reference {
        role,
        transcript,
        ..reference
    })
}

/// A precomputed voice, or a stored one, which is added to `origins`. `ref_text` overrides its
/// transcript.
fn named_reference(
    step: &Step,
    field: &str,
    name: &str,
    ref_text: Option<&str>,
    origins: &mut Vec<ClipOrigin>,
) -> Result<Reference> {
    let profile = step
        .profiles
        .iter()
        .find(|(known, _)| *known == folded(name));
    let found = match (profile, &step.offer.cloning) {
        (Some((_, profile)), _) => Some(profile.clone()),
        (None, Some(cloning)) => {
            let (reference, origin) = step.voices.stored_reference(name, cloning)?.unzip();
            origins.extend(origin);
            reference
        }
        (None, None) => None,
    };
    let mut reference = found.ok_or_else(|| unknown_voice_error(step, field, name))?;
    reference.transcript_is_stored = ref_text.is_none();
    if let Some(ref_text) = ref_text {
        reference.transcript = Some(ref_text.into());
    }
    Ok(reference)
}

/// The error for a name that is none of `step`'s voices.
pub fn unknown_voice_error(step: &Step, field: &str, name: &str) -> Error {
    let store = &step.voices.store;
    if step.offer.cloning.is_none() && store.has(name) {
        return Error::invalid(field, "is a stored voice, and this model cannot clone one");
    }
    let stored = store.list().unwrap_or_default();
    Error::not_one_of(field, name, step.voice_names(&stored))
}
