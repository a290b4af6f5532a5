//! Finds a voice for a model that cannot speak without being given one.

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use descant_config::{Deploy, Overrides};
use descant_session::voices::stock_sentence;
use descant_session::{Engine, Model, Request};
use pollster::block_on;
use serde_json::{Map, Value};

use crate::catalogue::Catalogue;
use crate::registry::{SMALLEST_MODEL, registry};

const DESCRIPTION: &str = "A calm adult narrator with a clear voice and a steady pace.";

/// Adds a description or a clip to `fields`, if `model` needs one and they have none.
pub fn add_if_needed(fields: &mut Map<String, Value>, model: &Model) -> Result<()> {
    let offer = model.offer();
    if offer.designs_voices {
        fields.entry("instructions").or_insert(DESCRIPTION.into());
    }
    let needs_clip = offer
        .cloning
        .as_ref()
        .is_some_and(|cloning| !cloning.is_optional && cloning.default_voice.is_none());
    let voice = Request::speech(String::new(), fields.clone())?.voice;
    if !needs_clip || offer.designs_voices || voice.name.is_some() || voice.brings_a_voice() {
        return Ok(());
    }

    eprintln!(
        "{} needs a voice to clone, so {SMALLEST_MODEL} speaks a clip",
        model.name
    );
    let words = stock_sentence(false);
    let clip =
        speak_clip(words).context("cannot make a clip to clone; give one with --ref-audio")?;
    let url = format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(clip));
    fields.insert("ref_audio".into(), url.into());
    fields.insert("ref_text".into(), words.into());
    Ok(())
}

/// A WAV file in which the smallest model says `words`, the same each time.
fn speak_clip(words: &str) -> Result<Vec<u8>> {
    let deploy = Deploy::default().with(Overrides {
        models: vec![Catalogue::of(&Deploy::default()).choice(SMALLEST_MODEL)?],
        ..Overrides::default()
    })?;
    let engine = Engine::load(&deploy, &registry())?;
    let mut request = Request::speech(words.into(), Map::new())?;
    request.options.seed = Some(0);
    let session = block_on(engine.start(&engine.models()[0], request))?;
    let reply = block_on(session.collect())?;
    Ok(descant_audio::wav_file(
        reply.summary.sample_rate,
        &reply.samples,
    ))
}
