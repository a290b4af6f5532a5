//! Runs a conformance kit: stored requests, whose replies are compared with stored text and audio.
//!
//! A kit is a folder. `recipes/` describes seeded checkpoints, `cases/` has a JSON file for each
//! case with its expected audio in a safetensors file of the same name, and `media/` has the files
//! that requests refer to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use descant_backend::Precision;
use descant_config::{Backends, Deploy, ModelChoice, Overrides};
use descant_runtime::Registry;
use descant_runtime::selftest::snr;
use descant_session::{Engine, Request, Session};
use pollster::block_on;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::synth::synthesise;
use crate::tally::Tally;

#[derive(Deserialize)]
struct Case {
    /// The folder in `recipes/` that describes the case's checkpoint.
    recipe: String,
    request: StoredRequest,
    /// The expected text, if the request is a chat.
    text: Option<String>,
    /// How close the audio must be to the stored audio. Absent if the reply is text alone.
    min_snr_db: Option<f64>,
    /// The JSON file that the case was read from.
    #[serde(skip)]
    path: PathBuf,
}

/// The body of a speech or chat request, as a case stores it.
#[derive(Deserialize)]
struct StoredRequest {
    #[serde(default)]
    input: String,
    #[serde(default)]
    audio: Map<String, Value>,
    max_tokens: Option<usize>,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    extra_params: Map<String, Value>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// Runs the cases of `kit` whose names contain `name_filter`, and records each in `tally`.
///
/// A recipe's cases run all at once, so that they batch. Each is streamed if its request says so.
/// An error means that the kit could not be read, or that one of its models could not be loaded.
pub fn run(
    kit: &Path,
    name_filter: &str,
    backend: &Backends,
    registry: &Registry,
    tally: &mut Tally,
) -> Result<()> {
    for (recipe, cases) in cases_by_recipe(kit, name_filter)? {
        let checkpoint = tempfile::tempdir()?;
        synthesise(&kit.join("recipes").join(&recipe), checkpoint.path())?;
        let deploy = Deploy::default().with(Overrides {
            models: vec![ModelChoice::named(&checkpoint.path().to_string_lossy())],
            precision: Some(Precision::F32),
            backend: Some(backend.clone()),
            ..Overrides::default()
        })?;
        let engine = Engine::load(&deploy, registry)?;

        let sessions: Vec<_> = cases
            .iter()
            .map(|case| start(&engine, kit, &case.request))
            .collect();
        for (case, session) in cases.iter().zip(sessions) {
            let result = session.and_then(|session| check_reply(case, session));
            tally.record(&case_name(&case.path), result);
        }
    }
    Ok(())
}

fn cases_by_recipe(kit: &Path, name_filter: &str) -> Result<BTreeMap<String, Vec<Case>>> {
    let folder = kit.join("cases");
    let entries = fs::read_dir(&folder).with_context(|| cannot_read(&folder))?;
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        let is_json = path.extension().is_some_and(|name| name == "json");
        if is_json && case_name(&path).contains(name_filter) {
            paths.push(path);
        }
    }
    paths.sort();
    ensure!(
        !paths.is_empty(),
        "no case in {} has {name_filter:?} in its name",
        folder.display()
    );

    let mut cases = BTreeMap::<String, Vec<Case>>::new();
    for path in paths {
        let case = read_case(&path).with_context(|| cannot_read(&path))?;
        cases.entry(case.recipe.clone()).or_default().push(case);
    }
    Ok(cases)
}

fn read_case(path: &Path) -> Result<Case> {
    let json = descant_text::file::read(path)?;
    let mut case: Case = serde_json::from_str(&json)?;
    case.path = path.to_owned();
    Ok(case)
}

fn case_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into()
}

fn start(engine: &Engine, kit: &Path, stored: &StoredRequest) -> Result<Session> {
    let mut fields = stored.fields.clone();
    fields.extend(stored.extra_params.clone());
    fields.extend(stored.audio.clone());
    if let Some(limit) = stored.max_tokens {
        fields.insert("max_new_tokens".into(), limit.into());
    }
    for value in fields.values_mut() {
        inline_media(kit, value)?;
    }

    let model = &engine.models()[0];
    let mut request = if model.chats() {
        Request::chat(fields)?
    } else {
        Request::speech(stored.input.clone(), fields)?
    };
    request.is_streamed = stored.stream;
    Ok(block_on(engine.start(model, request))?)
}

/// Replaces each string such as `"@media/x.wav"`, at any depth, with a data URL of the kit's file.
fn inline_media(kit: &Path, value: &mut Value) -> Result<()> {
    match value {
        Value::String(text) if text.starts_with("@media/") || text.starts_with("@@media/") => {
            let path = kit.join(text.trim_start_matches('@'));
            let bytes = fs::read(&path).with_context(|| cannot_read(&path))?;
            *text = format!("data:;base64,{}", BASE64_STANDARD.encode(bytes));
        }
        Value::Array(items) => {
            for item in items {
                inline_media(kit, item)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                inline_media(kit, field)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Waits for the whole reply and compares it with the case. On success, says how close it was.
fn check_reply(case: &Case, session: Session) -> Result<String> {
    let reply = block_on(session.collect())?;
    let expected_text = case.text.as_deref().unwrap_or_default();
    ensure!(reply.text == expected_text, "its text is {:?}", reply.text);

    let Some(min_snr_db) = case.min_snr_db else {
        let is_text_alone = case.text.is_some() && reply.samples.is_empty();
        ensure!(is_text_alone, "the case has no `min_snr_db`");
        return Ok("the same text".into());
    };
    let expected = read_audio(&case.path.with_extension("safetensors"))?;
    ensure!(
        reply.samples.len() == expected.len(),
        "{} samples, not {}",
        reply.samples.len(),
        expected.len()
    );
    let snr_db = snr(&expected, &reply.samples);
    ensure!(
        snr_db >= min_snr_db,
        "{snr_db:.1} dB, and it needs {min_snr_db}"
    );
    Ok(format!("{snr_db:.1} dB"))
}

/// Reads the tensor `audio` of a safetensors file, clamped to full scale.
fn read_audio(path: &Path) -> Result<Vec<f32>> {
    let file = fs::read(path).with_context(|| cannot_read(path))?;
    let audio = SafeTensors::deserialize(&file)?.tensor("audio")?;
    ensure!(audio.dtype() == Dtype::F32, "its audio is not F32");
    let (samples, _) = audio.data().as_chunks();
    Ok(samples
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes).clamp(-1.0, 1.0))
        .collect())
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
