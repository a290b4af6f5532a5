//! Voices to clone: the clips that requests bring, and those that are stored. None of it depends on a family.
//!
//! Fetching, decoding and the disk are slow, so all of this blocks.

mod choice;
mod invented;
mod privacy;
pub(crate) mod profiles;
mod request;
pub(crate) mod separate;
mod stand_in;
mod store;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

pub(crate) use choice::Choice;
pub use choice::VoiceDetails;
use descant_audio::decode as audio;
use descant_media::fetch::Policy;
pub(crate) use invented::Inventions;
pub use invented::Sample;
use plugin_api::describe::Cloning;
use plugin_api::{Error, Reference, Result};
pub use request::{DIALOGUE_FIELDS, REFERENCE_FIELDS};
pub(crate) use request::{is_set, trial_voice};
pub use separate::SPEAKER_MARK;
use sha2::{Digest, Sha256};
pub use store::{About, Store, check_name, folded};

use crate::Model;
use crate::lru::Lru;
use crate::schedule::lock;
use descant_config::Deploy;

const DECODED_BYTES: usize = 64 << 20;
const MAX_TEXT_BYTES: usize = 8192;
const MAX_EMBEDDING: usize = 16_384;
/// What a stored clip may last when no model that clones is loaded to say.
const USUAL_SECONDS: (f32, f32) = (0.25, 30.0);

pub struct Voices {
    pub store: Store,
    pub policy: Policy,
    /// Samples and their hash, by the hash of the file and the model's limits.
    decoded: Mutex<Lru<Arc<Reference>>>,
}

/// A voice to store. It has a clip or an embedding.
#[derive(Default)]
pub struct NewVoice {
    pub name: String,
    pub clip: Option<Vec<u8>>,
    pub embedding: Option<Vec<f32>>,
    pub transcript: Option<String>,
    pub description: Option<String>,
    pub consent: Option<String>,
}

impl Voices {
    pub fn new(deploy: &Deploy) -> Self {
        let server = &deploy.server;
        let policy = Policy {
            allowed_dirs: server.allowed_media_dirs.clone(),
            allowed_hosts: server.allowed_media_hosts.clone(),
            max_bytes: deploy.max_media_bytes(),
            timeout: Duration::from_secs(
                server
                    .media_timeout_seconds
                    .map_or(15, |seconds| seconds.get().into()),
            ),
        };
        let store = Store::new(deploy.voices_dir());
        store.make_private();
        Self {
            store,
            policy,
            decoded: Mutex::new(Lru::new(DECODED_BYTES)),
        }
    }

    /// Checks it against the models that are loaded, and stores it. With it may come a warning.
    pub fn add(&self, voice: NewVoice, models: &[Arc<Model>]) -> Result<(About, Option<String>)> {
        check_name(&voice.name)?;
        if folded(&voice.name) == "default"
            || models.iter().any(|model| model.has_own_voice(&voice.name))
        {
            return Err(Error::invalid(
                "name",
                "is that of a built-in voice; choose another",
            ));
        }
        let mut about = About {
            name: voice.name.trim().into(),
            created_at: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs()),
            transcript: checked_text("ref_text", voice.transcript)?,
            description: checked_text("speaker_description", voice.description)?,
            consent: checked_text("consent", voice.consent)?,
            ..About::default()
        };
        let (limits, mut warning) = (
            Vec::from_iter(
                models
                    .iter()
                    .filter_map(|model| model.offer().cloning.as_ref()),
            ),
            None,
        );
        match (&voice.clip, voice.embedding) {
            (Some(clip), None) => {
                let ranges = limits
                    .iter()
                    .map(|cloning| (cloning.min_seconds, cloning.max_seconds));
                let widest = ranges
                    .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
                    .unwrap_or(USUAL_SECONDS);
                let decoded = self.decode("audio_sample", clip, widest)?;
                about.media_type = Some(decoded.media_type.into());
                warning = about
                    .transcript
                    .as_ref()
                    .and_then(|text| too_terse(text, decoded.samples.len(), decoded.rate));
            }
            (None, Some(embedding)) => {
                let any_size = Cloning {
                    embedding_size: Some(embedding.len().clamp(1, MAX_EMBEDDING)),
                    ..Cloning::default()
                };
                let fitting = limits
                    .iter()
                    .find(|cloning| cloning.embedding_size == Some(embedding.len()))
                    .or(limits.first());
                about.embedding = embedded(
                    "speaker_embedding",
                    embedding,
                    fitting.copied().unwrap_or(&any_size),
                )?
                .embedding;
            }
            (None, None) => {
                return Err(Error::invalid(
                    "audio_sample",
                    "is missing: give a clip, or a `speaker_embedding`",
                ));
            }
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "speaker_embedding",
                    "cannot come with an `audio_sample`",
                ));
            }
        }
        self.store
            .put(&mut about, voice.clip.as_deref().unwrap_or_default())?;
        Ok((about, warning))
    }

    fn decode(
        &self,
        field: &str,
        file: &[u8],
        (shortest, longest): (f32, f32),
    ) -> Result<audio::Decoded> {
        if file.len() > self.policy.max_bytes {
            return Err(Error::invalid(
                field,
                format!(
                    "is larger than the limit of {} bytes",
                    self.policy.max_bytes
                ),
            ));
        }
        let decoded =
            audio::decode(file, longest).map_err(|problem| Error::invalid(field, problem))?;
        let seconds = decoded.samples.len() as f64 / f64::from(decoded.rate);
        if (seconds as f32) < shortest {
            let seconds = (seconds * 1e3).floor() / 1e3;
            return Err(Error::invalid(
                field,
                format!("is too short: it lasts {seconds} s, and the least is {shortest} s"),
            ));
        }
        if is_silent(&decoded.samples) {
            return Err(Error::invalid(
                field,
                "is silent: it must hold the voice to clone",
            ));
        }
        Ok(decoded)
    }

    /// The file as the model takes it, with no transcript yet.
    fn clip(
        &self,
        field: &str,
        file: &[u8],
        file_sha256: &str,
        cloning: &Cloning,
    ) -> Result<Reference> {
        let Cloning {
            sample_rate,
            keeps_rate,
            min_seconds,
            max_seconds,
            ..
        } = *cloning;
        let key = format!("{file_sha256} {sample_rate} {keeps_rate} {min_seconds} {max_seconds}");
        let known = lock(&self.decoded).get(&key).cloned();
        let clip = match known {
            Some(clip) => clip,
            None => {
                let decoded = self.decode(field, file, (min_seconds, max_seconds))?;
                let rate = if keeps_rate {
                    decoded.rate
                } else {
                    sample_rate
                };
                if rate < sample_rate {
                    let problem = format!(
                        "is sampled at {rate} Hz, and this model needs {sample_rate} Hz or more"
                    );
                    return Err(Error::invalid(field, problem));
                }
                let samples = audio::resample(&decoded.samples, decoded.rate, rate);
                let samples = samples.map_err(|problem| Error::invalid(field, problem))?;
                let hash = sha256(&[
                    b"samples",
                    &rate.to_le_bytes(),
                    bytemuck::cast_slice(&samples),
                ]);
                let bytes = 4 * samples.len();
                let clip = Arc::new(Reference {
                    hash,
                    sample_rate: rate,
                    samples,
                    ..Reference::default()
                });
                lock(&self.decoded).insert(key, clip.clone(), bytes);
                clip
            }
        };
        Ok(Reference {
            field: field.into(),
            ..(*clip).clone()
        })
    }

    pub(crate) fn stored(&self, name: &str, cloning: &Cloning) -> Result<Option<Reference>> {
        let Some((about, clip)) = self.store.get(name)? else {
            return Ok(None);
        };
        let reference = if clip.is_empty() {
            embedded("voice", about.embedding, cloning)
        } else {
            self.clip("voice", &clip, &about.clip_sha256, cloning)
        };
        Ok(Some(Reference {
            transcript: about.transcript,
            ..reference?
        }))
    }
}

/// A muted microphone gives zeros, a constant, or the last bit of dither. All stay within -66 dB of one level.
fn is_silent(samples: &[f32]) -> bool {
    let lowest = samples.iter().copied().fold(f32::INFINITY, f32::min);
    samples.iter().all(|sample| sample - lowest < 1e-3)
}

fn embedded(field: &str, embedding: Vec<f32>, cloning: &Cloning) -> Result<Reference> {
    let problem = match cloning.embedding_size {
        None => "is an embedding, and this model clones only from a clip".into(),
        Some(size) if size != embedding.len() => {
            format!(
                "is an embedding of {} values, and this model takes {size}",
                embedding.len()
            )
        }
        _ if !embedding.iter().all(|value| value.is_finite()) => {
            "holds a value that is not finite".into()
        }
        _ => {
            let hash = sha256(&[b"embedding", bytemuck::cast_slice(&embedding)]);
            return Ok(Reference {
                field: field.into(),
                hash,
                embedding,
                ..Reference::default()
            });
        }
    };
    Err(Error::invalid(field, problem))
}

/// `None` if it is blank.
fn checked_text(field: &str, text: Option<String>) -> Result<Option<String>> {
    match text.filter(|text| !text.trim().is_empty()) {
        Some(text) if text.len() > MAX_TEXT_BYTES => Err(Error::invalid(
            field,
            format!("must be at most {MAX_TEXT_BYTES} bytes"),
        )),
        text => Ok(text),
    }
}

/// A model that is told less than it hears tends to speak the rest. Speech has 12 or more bytes a second in any script.
pub(crate) fn too_terse(transcript: &str, samples: usize, rate: u32) -> Option<String> {
    const FEWEST_BYTES_A_SECOND: f32 = 3.0;
    let (seconds, characters) = (
        samples as f32 / rate as f32,
        transcript.trim().chars().count(),
    );
    let warning = format!(
        "the transcript has {characters} characters for {seconds:.1} s of audio; it should hold every word of the clip"
    );
    let is_terse = (transcript.trim().len() as f32) < FEWEST_BYTES_A_SECOND * seconds;
    is_terse
        .then_some(warning)
        .inspect(|warning| tracing::warn!("{warning}"))
}

pub(crate) fn sha256(parts: &[&[u8]]) -> String {
    let digest = parts
        .iter()
        .fold(Sha256::new(), |hash, part| hash.chain_update(part))
        .finalize();
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
