//! Requests that the engine makes itself: to warm a model up, and to measure its capacity.

use std::time::{Duration, Instant};

use descant_audio::playback::Player;
use descant_runtime::AUDIBLE_GAP;
use futures_util::future::join_all;
use plugin_api::describe::Cloning;
use plugin_api::transcription::TranscriptionTask;
use plugin_api::{ErrorKind, Fields, Result};
use serde_json::{Map, Value as Json};
use tracing::subscriber::NoSubscriber;

use crate::model::Model;
use crate::prepare::Prepared;
use crate::request::{Conversation, Input, Recording, Request, Split, VoiceRequest};
use crate::session::{Event, Session};
use crate::voices::stock_sentence;

/// Streams pass the capacity trial if they are made this much faster than they play. The rest of
/// the time is for longer contexts, prefills and encoding.
const HEADROOM: f64 = 1.5;
const CAPACITY_TRIAL_FRAMES: usize = 48;
/// They last over a second in every family.
const TIMING_TRIAL_FRAMES: usize = 64;
const MAX_STREAMS: usize = 256;

impl Model {
    /// A streamed request for exactly `frames` frames, with whatever else the model needs to speak.
    /// The request's `fields` win over those of the trial. A recogniser gets a made-up sound in
    /// place of `text`, and writes at most `frames` tokens.
    pub fn trial(&self, text: &str, frames: usize, fields: Map<String, Json>) -> Result<Request> {
        let offer = self.offer();
        if let Some(recogniser) = &offer.recogniser {
            let fields = Fields(fields).or(&offer.trial_fields).0;
            return transcription_trial(recogniser.sample_rate, frames, fields);
        }
        let mut request = Request::speech(text.into(), Fields(fields).or(&offer.trial_fields).0)?;
        let has_voice = request.voice.name.is_some() || request.voice.brings_a_voice();
        if let Some(cloning) = &offer.cloning
            && !cloning.is_optional
            && !has_voice
        {
            request.voice = cheapest_voice(cloning);
        }
        if self.chats() {
            request.input = Input::Chat(Conversation::from_question(text, self.speaks()));
            request.options.max_audio_tokens.get_or_insert(frames);
        } else {
            request.split = Split::Never;
        }
        request.options.max_new_tokens.get_or_insert(frames);
        request.options.ignore_eos.get_or_insert(true);
        request.options.seed.get_or_insert(0);
        request.is_streamed = true;
        Ok(request)
    }

    /// Starts a stream of a sentence, whose chunks show how fast the model speaks.
    pub async fn start_timing_trial(&self) -> Result<Session> {
        start_trial(self, stock_sentence(false), TIMING_TRIAL_FRAMES).await
    }
}

/// The sound lasts a tenth of a second for each token.
fn transcription_trial(rate: u32, tokens: usize, fields: Map<String, Json>) -> Result<Request> {
    let recording = Recording::samples(&chirp(tokens * rate as usize / 10), rate);
    let task = TranscriptionTask::Transcribe;
    let mut request = Request::transcription(recording, task, false, fields)?;
    request.options.max_new_tokens.get_or_insert(tokens);
    request.options.seed.get_or_insert(0);
    request.is_streamed = true;
    Ok(request)
}

/// A tone that rises from nothing.
fn chirp(length: usize) -> Vec<f32> {
    let sample = |index: usize| 0.3 * ((index * index) as f32 / length as f32).sin();
    (0..length).map(sample).collect()
}

/// An embedding if the model takes one, and otherwise the shortest clip that it takes.
fn cheapest_voice(cloning: &Cloning) -> VoiceRequest {
    if let Some(size) = cloning.embedding_size {
        return VoiceRequest::from_embedding(vec![0.0; size]);
    }
    let length = (cloning.min_seconds * cloning.sample_rate as f32) as usize + 1;
    VoiceRequest::from_samples(&chirp(length), cloning.sample_rate, None)
}

async fn start_trial(model: &Model, text: &str, frames: usize) -> Result<Session> {
    Session::new(Prepared::new(model.clone(), model.trial(text, frames, Map::new())?).await?)
}

/// Has the model run once, so that its faults show at the start. This blocks.
pub(crate) fn warm_up(model: &Model) -> Result<()> {
    pollster::block_on(async { start_trial(model, "Hello.", 2).await?.collect().await })?;
    Ok(())
}

/// The most streams that can start together and all play on, and at least 1. This blocks.
pub(crate) fn measure_capacity(model: &Model) -> Result<usize> {
    let limits = model.all_steps().map(|step| step.stages.max_requests());
    let limit = limits.fold(MAX_STREAMS, usize::min);
    let streams = largest_passing(limit, |streams| all_keep_up(model, streams))?;
    let name = &model.name;
    if streams == 0 {
        tracing::warn!("{name} cannot keep even one stream free of gaps here; one is admitted");
        return Ok(1);
    }
    tracing::info!("{name} keeps {streams} streams free of gaps");
    Ok(streams)
}

/// Runs trials, which would otherwise fill the log.
pub fn without_logging<T>(trials: impl FnOnce() -> T) -> T {
    // Under `Dispatch::none`, a log statement that first ran in a trial would stay off for good.
    tracing::subscriber::with_default(NoSubscriber::new(), trials)
}

fn all_keep_up(model: &Model, streams: usize) -> Result<bool> {
    let listeners = join_all((0..streams).map(|_| keeps_up(model)));
    let outcomes = without_logging(|| pollster::block_on(listeners));
    for outcome in outcomes {
        match outcome {
            Ok(true) => {}
            Err(error) if error.kind != ErrorKind::Busy => return Err(error),
            Ok(false) | Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

async fn keeps_up(model: &Model) -> Result<bool> {
    let mut session = start_trial(model, stock_sentence(false), CAPACITY_TRIAL_FRAMES).await?;
    let start = Instant::now();
    let mut player = Player::default();
    while player.stalled <= AUDIBLE_GAP / 2 {
        match session.next().await? {
            Event::Samples(samples) => {
                let length = Duration::from_secs(samples.len() as u64) / session.sample_rate();
                player.receive(start.elapsed(), length);
            }
            Event::Done(_) => return Ok(start.elapsed().mul_f64(HEADROOM) <= player.audio),
            _ => {}
        }
    }
    Ok(false)
}

/// The largest count up to `limit` that passes, to within an eighth. The count doubles until it
/// fails, and then the search bisects.
fn largest_passing(limit: usize, mut passes: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    let mut good = 0;
    let mut bad = loop {
        if good == limit {
            return Ok(good);
        }
        let next = (2 * good).clamp(1, limit);
        if !passes(next)? {
            break next;
        }
        good = next;
    };
    while bad - good > (good / 8).max(1) {
        let middle = good.midpoint(bad);
        if passes(middle)? {
            good = middle;
        } else {
            bad = middle;
        }
    }
    Ok(good)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_never_overestimates_and_is_within_an_eighth() {
        for limit in [1, 5, 64, 256] {
            for capacity in 0..300 {
                let found = largest_passing(limit, |streams| Ok(streams <= capacity)).unwrap();
                let best = capacity.min(limit);
                let accepted = best - best / 8..=best;
                assert!(
                    accepted.contains(&found),
                    "{found} for {capacity} of {limit}"
                );
            }
        }
    }
}
