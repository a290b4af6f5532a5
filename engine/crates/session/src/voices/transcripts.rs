//! Has a recogniser write the transcript of a clip that came with none.

use std::sync::Arc;

use descant_audio::decode::decode;
use plugin_api::transcription::TranscriptionRequest;
use plugin_api::{Error, Reference, Result};
use tokio::sync::OnceCell;

use super::clips::{ClipOrigin, Voices};
use super::store::StoredVoice;
use crate::pool::SHORT_JOBS;
use crate::transcription::Recogniser;

/// Roughly what the transcript of a long clip takes in the cache.
const ENTRY_BYTES: usize = 1024;
/// Far longer than any clip that a model takes, and a stored clip has been checked against those.
const MAX_STORED_SECONDS: f32 = 600.0;

/// The words of `clip`, which are empty if nobody speaks. A clip is transcribed once, even if
/// several requests bring it at the same time. The words are kept with the stored voice that the
/// clip is of, if it has an `origin`.
pub async fn transcribe_clip(
    voices: &Arc<Voices>,
    clip: &Reference,
    origin: Option<&ClipOrigin>,
    recogniser: &Recogniser,
) -> Result<String> {
    let cell = cache_entry(
        voices,
        format!("{} {}", recogniser.model().checkpoint, clip.hash),
    );
    let transcription = || transcribe(&clip.samples, clip.sample_rate, recogniser);
    let heard = cell.get_or_try_init(transcription).await?;
    // The request goes on even if the voices folder is read-only.
    if let Some(origin) = origin
        && let Err(error) = keep(voices, &origin.voice, heard).await
    {
        tracing::warn!("{error}");
    }
    Ok(heard.clone())
}

/// Gives `voice`, and its file, the words of its clip. A voice that has a transcript, or no clip,
/// stays as it is.
pub async fn transcribe_stored_voice(
    voices: &Arc<Voices>,
    voice: &mut StoredVoice,
    recogniser: &Recogniser,
) -> Result<()> {
    if voice.transcript.is_some() || voice.clip_bytes == 0 {
        return Ok(());
    }
    let read = {
        let voices = voices.clone();
        let name = voice.name.clone();
        move || {
            let (_, file) = voices.store.get(&name)?.unwrap_or_default();
            decode(&file, MAX_STORED_SECONDS)
                .map_err(|problem| Error::invalid("audio_sample", problem))
        }
    };
    let clip = SHORT_JOBS.run(read).await?;
    let heard = transcribe(&clip.samples, clip.rate, recogniser).await?;
    keep(voices, voice, &heard).await?;
    voice.heard_transcript = Some(heard).filter(|heard| !heard.is_empty());
    Ok(())
}

fn cache_entry(voices: &Voices, key: String) -> Arc<OnceCell<String>> {
    let mut cache = voices.heard.lock();
    if let Some(cell) = cache.get(&key) {
        return cell.clone();
    }
    let cell = Arc::<OnceCell<String>>::default();
    cache.insert(key, cell.clone(), ENTRY_BYTES);
    cell
}

async fn transcribe(samples: &[f32], rate: u32, recogniser: &Recogniser) -> Result<String> {
    let request = TranscriptionRequest::default();
    Ok(recogniser.transcribe(samples, rate, request).await?.text)
}

async fn keep(voices: &Arc<Voices>, voice: &StoredVoice, heard: &str) -> Result<()> {
    if heard.is_empty() {
        return Ok(());
    }
    let voices = voices.clone();
    let voice = voice.clone();
    let heard = heard.to_owned();
    SHORT_JOBS
        .run(move || voices.store.add_heard_transcript(&voice, heard))
        .await
}
