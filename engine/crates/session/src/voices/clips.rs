//! Turns audio files and embeddings into the references that a model clones, and stores voices.
//! Decoding and the disk are slow, so the methods here block.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use descant_audio::clip::{ClipLength, WantedPart};
use descant_audio::decode::{Decoded, resample};
use descant_config::Deploy;
use descant_media::fetch::Policy;
use descant_runtime::lru::Lru;
use parking_lot::Mutex;
use plugin_api::describe::Cloning;
use plugin_api::{Error, Reference, Result};
use tokio::sync::OnceCell;

use super::fitting::{Fitting, check_usable, fit, length_for};
use super::hash::sha256;
use super::store::{Excerpt, IfTaken, Store, StoredVoice, check_name, folded};
use crate::request::checked_text;

const DECODED_CACHE_BYTES: usize = 64 << 20;
const TRANSCRIPT_CACHE_BYTES: usize = 4 << 20;
const MAX_EMBEDDING_SIZE: usize = 16_384;
const DEFAULT_FETCH_TIMEOUT_SECONDS: u16 = 15;
/// What a stored clip may last when no model that clones is loaded to say.
const USUAL_LENGTH: ClipLength = ClipLength {
    min_seconds: 0.25,
    max_seconds: 30.0,
};
/// Speech has 12 or more bytes of text a second in any script, so this many is far too few.
const TERSE_BYTES_PER_SECOND: f32 = 3.0;

/// A deployment's stored voices, and its cache of decoded clips.
pub struct Voices {
    /// The voices on disk.
    pub store: Store,
    /// What a request may fetch.
    pub(crate) policy: Policy,
    /// By the hash of the file, the wanted part and the model's limits.
    decoded: Mutex<Lru<Arc<(Reference, Fitting)>>>,
    /// What recognisers have heard in recent clips, or are about to.
    pub(super) heard: Mutex<Lru<Arc<OnceCell<String>>>>,
}

/// Where one of a request's references has come from.
pub struct ClipOrigin {
    /// The [`Reference::hash`] of that reference.
    pub reference_hash: String,
    /// The stored voice whose transcripts are of exactly this clip.
    pub voice: Option<StoredVoice>,
    /// `None` for an embedding.
    pub fitting: Option<Fitting>,
    /// A transcript of more than the clip, in which the clip's own words have yet to be found.
    pub recording_transcript: Option<String>,
}

/// A voice to store. It has either a clip or an embedding.
#[derive(Default)]
pub struct NewVoice {
    /// What requests will call it.
    pub name: String,
    /// An audio file, which is stored as it is.
    pub clip: Option<Vec<u8>>,
    /// A speaker embedding, for a model that takes one.
    pub embedding: Option<Vec<f32>>,
    /// The part of `clip` to clone.
    pub wanted: WantedPart,
    /// Whether it may replace a voice with the same name.
    pub if_taken: IfTaken,
    /// What that part says.
    pub transcript: Option<String>,
    /// Free text about the speaker, which is only stored.
    pub description: Option<String>,
    /// A record of the speaker's consent, which is only stored.
    pub consent: Option<String>,
}

impl Voices {
    /// Opens the deployment's voices folder, which need not exist yet.
    pub fn new(deploy: &Deploy) -> Self {
        let server = &deploy.server;
        let timeout = server
            .media_timeout_seconds
            .map_or(DEFAULT_FETCH_TIMEOUT_SECONDS, u16::from);
        let policy = Policy {
            allowed_dirs: server.allowed_media_dirs.clone(),
            allowed_hosts: server.allowed_media_hosts.clone(),
            max_bytes: deploy.max_media_bytes(),
            timeout: Duration::from_secs(timeout.into()),
        };
        let store = Store::new(deploy.voices_dir());
        store.make_private();
        Self {
            store,
            policy,
            decoded: Mutex::new(Lru::new(DECODED_CACHE_BYTES)),
            heard: Mutex::new(Lru::new(TRANSCRIPT_CACHE_BYTES)),
        }
    }

    /// Stores a voice that fits one of `models`, or the usual limits if there are none. Returns
    /// what was stored, and maybe a warning about it.
    pub fn add(
        &self,
        voice: NewVoice,
        models: &[&Cloning],
    ) -> Result<(StoredVoice, Option<String>)> {
        check_name(&voice.name)?;
        if folded(&voice.name) == "default" {
            return Err(Self::built_in_name_error());
        }
        let mut stored = StoredVoice {
            name: voice.name.trim().into(),
            created_at: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs()),
            transcript: checked_text("ref_text", voice.transcript)?,
            description: checked_text("speaker_description", voice.description)?,
            consent: checked_text("consent", voice.consent)?,
            ..StoredVoice::default()
        };
        let mut warning = None;
        match (&voice.clip, voice.embedding) {
            (Some(clip), None) => {
                let (decoded, fitting) =
                    self.decode("audio_sample", clip, voice.wanted, widest_length(models))?;
                stored.media_type = Some(decoded.media_type.into());
                if fitting.is_cut() || voice.wanted != WantedPart::default() {
                    let Range { start, end } = fitting.selection.span;
                    stored.excerpt = Some(Excerpt { start, end });
                }
                if fitting.is_cut() {
                    stored.recording_transcript = stored.transcript.take();
                }
                let terse = stored.transcript.as_ref().and_then(|transcript| {
                    terse_transcript_warning(transcript, decoded.samples.len(), decoded.rate)
                });
                let warnings: Vec<_> = fitting.report().into_iter().chain(terse).collect();
                warning = (!warnings.is_empty()).then(|| warnings.join("; "));
            }
            (None, Some(embedding)) => stored.embedding = checked_embedding(embedding, models)?,
            (None, None) => {
                let problem = "is missing: give a clip, or a `speaker_embedding`";
                return Err(Error::invalid("audio_sample", problem));
            }
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "speaker_embedding",
                    "cannot come with an `audio_sample`",
                ));
            }
        }
        self.store.put(
            &mut stored,
            voice.clip.as_deref().unwrap_or_default(),
            voice.if_taken,
        )?;
        Ok((stored, warning))
    }

    /// Gives a stored voice a typed transcript of its clip, or takes that away if `transcript` is
    /// blank. `None` if there is no such voice.
    pub fn set_transcript(&self, name: &str, transcript: String) -> Result<Option<StoredVoice>> {
        let transcript = checked_text("ref_text", Some(transcript.trim().into()))?;
        self.store
            .update(name, |voice| voice.transcript = transcript)
    }

    pub(crate) fn built_in_name_error() -> Error {
        Error::invalid("name", "is that of a built-in voice; choose another")
    }

    /// The `wanted` part of an audio file as a model takes it, with no transcript yet.
    pub(crate) fn file_reference(
        &self,
        field: &str,
        file: &[u8],
        wanted: WantedPart,
        cloning: &Cloning,
    ) -> Result<(Reference, Fitting)> {
        self.cached_reference(field, file, &sha256(&[file]), wanted, cloning)
    }

    /// A stored voice as a model takes it. `None` if there is no such voice.
    pub(crate) fn stored_reference(
        &self,
        name: &str,
        cloning: &Cloning,
    ) -> Result<Option<(Reference, ClipOrigin)>> {
        let Some((stored, clip)) = self.store.get(name)? else {
            return Ok(None);
        };
        let mut fitting = None;
        let mut reference = if clip.is_empty() {
            embedding_reference("voice", stored.embedding.clone(), cloning)?
        } else {
            let (reference, how) = self.cached_reference(
                "voice",
                &clip,
                &stored.clip_sha256,
                stored.wanted_part(),
                cloning,
            )?;
            fitting = Some(how);
            reference
        };
        let mut origin = ClipOrigin {
            reference_hash: reference.hash.clone(),
            voice: None,
            recording_transcript: stored
                .transcript
                .clone()
                .or(stored.recording_transcript.clone()),
            fitting,
        };
        // This model may take less than the one for which the voice was stored.
        if !origin.fitting.as_ref().is_some_and(Fitting::is_cut) {
            if stored.transcript.is_some() {
                reference.transcript = origin.recording_transcript.take();
            }
            origin.voice = Some(stored);
        }
        Ok(Some((reference, origin)))
    }

    fn cached_reference(
        &self,
        field: &str,
        file: &[u8],
        file_hash: &str,
        wanted: WantedPart,
        cloning: &Cloning,
    ) -> Result<(Reference, Fitting)> {
        let length = length_for(cloning);
        let key = format!(
            "{file_hash} {wanted:?} {length:?} {} {}",
            cloning.sample_rate, cloning.keeps_rate
        );
        let cached = self.decoded.lock().get(&key).cloned();
        if let Some(entry) = cached {
            let (mut reference, fitting) = (*entry).clone();
            reference.field = field.into();
            return Ok((reference, fitting));
        }
        let (decoded, fitting) = self.decode(field, file, wanted, length)?;
        let reference = resampled_reference(field, &decoded.samples, decoded.rate, cloning)?;
        let bytes = size_of_val(reference.samples.as_slice());
        let entry = (reference, fitting);
        self.decoded
            .lock()
            .insert(key, Arc::new(entry.clone()), bytes);
        Ok(entry)
    }

    fn decode(
        &self,
        field: &str,
        file: &[u8],
        wanted: WantedPart,
        length: ClipLength,
    ) -> Result<(Decoded, Fitting)> {
        let max_bytes = self.policy.max_bytes;
        if file.len() > max_bytes {
            return Err(Error::invalid(
                field,
                format!("is larger than the limit of {max_bytes} bytes"),
            ));
        }
        fit(field, file, wanted, length)
    }
}

impl StoredVoice {
    /// The part of the recording that is cloned.
    pub(super) fn wanted_part(&self) -> WantedPart {
        WantedPart {
            start: self.excerpt.map(|excerpt| excerpt.start),
            end: self.excerpt.map(|excerpt| excerpt.end),
        }
    }
}

/// The lengths that any of `models` takes.
fn widest_length(models: &[&Cloning]) -> ClipLength {
    let lengths = models.iter().map(|cloning| length_for(cloning));
    let widest = lengths.reduce(|left, right| ClipLength {
        min_seconds: left.min_seconds.min(right.min_seconds),
        max_seconds: left.max_seconds.max(right.max_seconds),
    });
    widest.unwrap_or(USUAL_LENGTH)
}

/// Audio that the engine has made itself, as a model takes it.
pub fn samples_reference(
    field: &str,
    samples: &[f32],
    rate: u32,
    cloning: &Cloning,
) -> Result<Reference> {
    // At 16 bits the voice is the same whether it is cloned now, from the segment cache, or from
    // the file that the client got.
    let mut samples = samples.to_vec();
    descant_audio::round_to_16_bits(&mut samples);
    check_usable(field, &samples, rate, cloning.min_seconds)?;
    resampled_reference(field, &samples, rate, cloning)
}

fn resampled_reference(
    field: &str,
    samples: &[f32],
    own_rate: u32,
    cloning: &Cloning,
) -> Result<Reference> {
    let model_rate = cloning.sample_rate;
    let rate = if cloning.keeps_rate {
        own_rate
    } else {
        model_rate
    };
    if rate < model_rate {
        let problem =
            format!("is sampled at {rate} Hz, and this model needs {model_rate} Hz or more");
        return Err(Error::invalid(field, problem));
    }
    let samples =
        resample(samples, own_rate, rate).map_err(|problem| Error::invalid(field, problem))?;
    let hash = sha256(&[
        b"samples",
        &rate.to_le_bytes(),
        bytemuck::cast_slice(&samples),
    ]);
    Ok(Reference {
        field: field.into(),
        hash,
        sample_rate: rate,
        samples,
        ..Reference::default()
    })
}

/// A speaker embedding as a model takes it.
pub fn embedding_reference(
    field: &str,
    embedding: Vec<f32>,
    cloning: &Cloning,
) -> Result<Reference> {
    let Some(size) = cloning.embedding_size else {
        return Err(Error::invalid(
            field,
            "is an embedding, and this model clones only from a clip",
        ));
    };
    if embedding.len() != size {
        let problem = format!(
            "is an embedding of {} values, and this model takes {size}",
            embedding.len()
        );
        return Err(Error::invalid(field, problem));
    }
    if !embedding.iter().all(|value| value.is_finite()) {
        return Err(Error::invalid(field, "holds a value that is not finite"));
    }
    let hash = sha256(&[b"embedding", bytemuck::cast_slice(&embedding)]);
    Ok(Reference {
        field: field.into(),
        hash,
        embedding,
        ..Reference::default()
    })
}

/// Checks an embedding that is to be stored against the model that it fits best.
fn checked_embedding(embedding: Vec<f32>, models: &[&Cloning]) -> Result<Vec<f32>> {
    let any_size = Cloning {
        embedding_size: Some(embedding.len().clamp(1, MAX_EMBEDDING_SIZE)),
        ..Cloning::default()
    };
    let fitting = models
        .iter()
        .find(|cloning| cloning.embedding_size == Some(embedding.len()));
    let cloning = fitting.or(models.first()).copied().unwrap_or(&any_size);
    Ok(embedding_reference("speaker_embedding", embedding, cloning)?.embedding)
}

/// Warns of a transcript that is far too short for its clip, since a model that is told less than
/// it hears tends to speak the rest.
pub fn terse_transcript_warning(transcript: &str, samples: usize, rate: u32) -> Option<String> {
    let transcript = transcript.trim();
    let seconds = samples as f32 / rate as f32;
    // A reference with no samples has no rate either, and this comparison with NaN is false.
    let is_terse = (transcript.len() as f32) < TERSE_BYTES_PER_SECOND * seconds;
    if !is_terse {
        return None;
    }
    let characters = transcript.chars().count();
    let warning = format!(
        "the transcript has {characters} characters for {seconds:.1} s of audio; it should hold \
         every word of the clip"
    );
    tracing::warn!("{warning}");
    Some(warning)
}
