//! Keeps to a voice that a model has made up: the model speaks a sample, and later generations
//! clone that sample.

use std::sync::Arc;

use plugin_api::describe::Sex;
use plugin_api::{FinishReason, Result};

use crate::generation::Output;
use crate::generator::{Generator, StartOptions};
use crate::languages::closeness;
use crate::model::Model;
use crate::request::{Options, Request, VoiceRequest};
use crate::voices::{Sample, stock_sentence};

/// A model that ended at once would leave nothing to clone.
const MIN_SAMPLE_FRAMES: usize = 16;
/// A new voice is of the wanted sex about half of the time.
const MAX_ATTEMPTS: usize = 6;
/// A model whose samples are not speech gains nothing from more attempts.
const MAX_FAILURES: usize = 2;

/// Has `model` speak `words` in a new voice, which depends on `seed` and on any description in
/// `options`.
pub async fn speak_sample(
    model: &Model,
    words: &str,
    seed: i64,
    options: &Options,
) -> Result<Sample> {
    let mut request = Request::default();
    request.options.seed = Some(seed);
    request.options.instructions = description(model, options).map(String::from);
    request
        .plugin_fields
        .insert("min_tokens".into(), MIN_SAMPLE_FRAMES.into());
    let mut generator = Generator::prepare(&model.name, &model.steps, &mut request).await?;
    // The deployment may have given the model a default voice, which a new voice must not copy.
    generator.voice_request_mut().references.clear();

    let options = StartOptions {
        is_admitted: true,
        ..StartOptions::default()
    };
    let mut generation = generator.start(words, options).await?;
    let mut audio = Vec::new();
    let finish = loop {
        match generation.next().await? {
            Output::Audio(samples) => audio.extend(samples),
            Output::Text(_) => {}
            Output::Done(finish) => break finish,
        }
    };
    Ok(Sample {
        words: words.into(),
        audio,
        rate: model.offer().sample_rate,
        is_complete: finish.reason == FinishReason::Stop,
    })
}

/// The sample of `model`'s steady voice with this number. It is spoken at its first use, from fixed
/// seeds. A description in `options` outranks `sex`.
pub async fn steady_sample(
    model: &Model,
    number: usize,
    sex: Option<Sex>,
    options: &Options,
) -> Result<Arc<Sample>> {
    let is_chinese = options
        .asked_language()
        .is_some_and(|language| closeness(language, "zh") > 0);
    let words = stock_sentence(is_chinese);
    let key = format!("{number} {words} {:?}", description(model, options));
    let cache = &model.voice_step().invented_voices;
    if let Some(sample) = cache.get(&key) {
        return Ok(sample);
    }
    let _speaking = cache.speaking.lock().await;
    if let Some(sample) = cache.get(&key) {
        return Ok(sample);
    }
    let sex = sex.filter(|_| !model.offer().designs_voices);
    let sample = Arc::new(find_sample(model, words, number * MAX_ATTEMPTS, sex, options).await?);
    cache.insert(key, sample.clone());
    Ok(sample)
}

/// Tries seeds until a sample is complete and of the wanted sex. Failing that, it returns the first
/// complete sample, or else the first of all.
async fn find_sample(
    model: &Model,
    words: &str,
    first_seed: usize,
    wanted_sex: Option<Sex>,
    options: &Options,
) -> Result<Sample> {
    let mut rejected = Vec::new();
    let mut failures = 0;
    while rejected.len() < MAX_ATTEMPTS && failures < MAX_FAILURES {
        let seed = (first_seed + rejected.len()) as i64;
        let sample = speak_sample(model, words, seed, options).await?;
        let sex = if sample.is_complete {
            sample.sex()
        } else {
            None
        };
        if sex.is_none() {
            failures += 1;
        } else if wanted_sex.is_none() || sex == wanted_sex {
            return Ok(sample);
        }
        rejected.push(sample);
    }
    let best = rejected
        .iter()
        .position(|sample| sample.is_complete)
        .unwrap_or(0);
    Ok(rejected.swap_remove(best))
}

/// What describes the voice, for a model that designs voices.
fn description<'a>(model: &Model, options: &'a Options) -> Option<&'a str> {
    options
        .instructions
        .as_deref()
        .filter(|_| model.offer().designs_voices)
}

/// Changes `request` so that `cloner` speaks in the voice of `sample`, which may be another
/// model's. `cloner` must be able to clone.
pub fn ask_to_clone(cloner: &Model, sample: &Sample, request: &mut Request) {
    let cloning = cloner.offer().cloning.as_ref().expect("a cloner can clone");
    let clip = sample.first_seconds(cloning.max_seconds);
    // A transcript must hold just what the clip says.
    let is_whole = sample.is_complete && clip.len() == sample.audio.len();
    let transcript = is_whole.then(|| sample.words.clone());
    request.voice = VoiceRequest::from_samples(clip, sample.rate, transcript);

    request
        .plugin_fields
        .retain(|name, _| !cloning.fields_to_drop.contains(name));
    if !is_whole {
        request
            .plugin_fields
            .extend(cloning.fields_without_transcript.0.clone());
    }
    // The sample has followed the description, so the client needs no warning that the cloner does
    // not.
    if !cloning.is_optional && !cloner.uses_field("instructions") {
        request.options.instructions = None;
    }
}
