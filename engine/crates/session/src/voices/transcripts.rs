//! Has a recogniser write the transcript of a clip that came with none.

use std::sync::Arc;

use descant_audio::clip::ClipLength;
use descant_text::excerpt_like;
use plugin_api::transcription::TranscriptionRequest;
use plugin_api::{Reference, Result};
use tokio::sync::OnceCell;

use super::clips::{ClipOrigin, Voices};
use super::fitting::fit;
use super::store::StoredVoice;
use crate::pool::SHORT_JOBS;
use crate::transcription::Recogniser;

/// Roughly what the transcript of a long clip takes in the cache.
const ENTRY_BYTES: usize = 1024;
/// Far longer than any clip that a model takes, and a stored clip has been checked against those.
const ANY_STORED_LENGTH: ClipLength = ClipLength {
    min_seconds: 0.0,
    max_seconds: 600.0,
};

/// The words of `clip`, which are empty if nobody speaks. A clip is transcribed once, even if
/// several requests bring it at the same time. The words are kept with the stored voice that the
/// clip is of. They are spelled as in the transcript of the clip's recording, if there is one.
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
    if let Some(voice) = origin.and_then(|origin| origin.voice.as_ref())
        && let Err(error) = keep(voices, voice, heard).await
    {
        tracing::warn!("{error}");
    }
    let typed = origin.and_then(|origin| origin.recording_transcript.as_ref());
    let typed = typed.and_then(|typed| excerpt_like(typed, heard));
    Ok(typed.unwrap_or(heard).into())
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
        let wanted = voice.wanted_part();
        move || {
            let (_, file) = voices.store.get(&name)?.unwrap_or_default();
            fit("audio_sample", &file, wanted, ANY_STORED_LENGTH)
        }
    };
    let (clip, _) = SHORT_JOBS.run(read).await?;
    let heard = transcribe(&clip.samples, clip.rate, recogniser).await?;
    keep(voices, voice, &heard).await?;
    add_heard_words(voice, &heard);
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

/// Stores what was `heard` in the clip of `voice`, unless that voice has been replaced or deleted.
async fn keep(voices: &Arc<Voices>, voice: &StoredVoice, heard: &str) -> Result<()> {
    let voices = voices.clone();
    let voice = voice.clone();
    let heard = heard.to_owned();
    let update = move || {
        voices.store.update(&voice.name, |stored| {
            if *stored == voice {
                add_heard_words(stored, &heard);
            }
        })
    };
    SHORT_JOBS.run(update).await?;
    Ok(())
}

/// A user who has typed the whole recording's words gets a typed transcript of the excerpt.
fn add_heard_words(voice: &mut StoredVoice, heard: &str) {
    if heard.is_empty() {
        return;
    }
    match &voice.recording_transcript {
        Some(typed) => voice.transcript = Some(excerpt_like(typed, heard).unwrap_or(heard).into()),
        None => voice.heard_transcript = Some(heard.into()),
    }
}
