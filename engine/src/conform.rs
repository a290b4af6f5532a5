//! `engine conform`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use descant_backend::Precision;
use descant_config::{Backends, Deploy, Overrides};
use descant_runtime::selftest::snr;
use descant_session::{Collected, Engine, Session};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::flags::{inline_clip, parse_backends};
use crate::tally::Tally;

#[derive(Args)]
pub struct Conform {
    /// A folder with `cases` and `recipes`
    kit: PathBuf,
    /// The backend to test, as `engine devices` names it
    #[arg(long, default_value = "auto", value_parser = parse_backends)]
    backend: Backends,
    /// Run only the cases whose names hold this
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
}

#[derive(Deserialize)]
struct Case {
    recipe: String,
    request: Request,
    /// Of a chat's reply.
    text: Option<String>,
    /// Unless the reply is text alone.
    min_snr_db: Option<f64>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Deserialize)]
struct Request {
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

impl Conform {
    /// A recipe's cases run all at once, so that they batch. Each is streamed if its request says so.
    pub fn run(self) -> Result<Tally> {
        let mut tally = Tally::default();
        for (recipe, cases) in self.cases()? {
            let checkpoint = tempfile::tempdir()?;
            descant_devtools::synth::synthesise(
                &self.kit.join("recipes").join(&recipe),
                checkpoint.path(),
            )?;
            let flags = Overrides {
                model: Some(checkpoint.path().to_string_lossy().into()),
                precision: Some(Precision::F32),
                backend: Some(self.backend.clone()),
                ..Overrides::default()
            };
            let engine = Engine::load(
                &Deploy::default().with(flags)?,
                &crate::registry::registry(),
            )?;
            let start = |Case { request, .. }: &Case| {
                let fields = request
                    .fields
                    .clone()
                    .into_iter()
                    .chain(request.extra_params.clone())
                    .chain(request.audio.clone());
                let fields = fields.chain(
                    request
                        .max_tokens
                        .map(|limit| ("max_new_tokens".into(), limit.into())),
                );
                let fields = fields
                    .map(|(name, value)| Ok((name, self.with_media(value)?)))
                    .collect::<Result<_>>()?;
                let model = &engine.models()[0];
                let mut parsed = if model.chats() {
                    descant_session::Request::chat(fields)?
                } else {
                    descant_session::Request::speech(request.input.clone(), fields)?
                };
                parsed.is_streamed = request.stream;
                anyhow::Ok(pollster::block_on(engine.start(model, parsed))?)
            };
            let replies: Vec<_> = cases.iter().map(start).collect();
            for (case, reply) in cases.iter().zip(replies) {
                tally.record(
                    &name_of(&case.path),
                    reply.and_then(|reply| judge(case, reply)),
                );
            }
        }
        Ok(tally)
    }

    /// Each `"@media/x.wav"` becomes that file of the kit.
    fn with_media(&self, value: Value) -> Result<Value> {
        match value {
            Value::String(path) if path.starts_with("@media/") || path.starts_with("@@media/") => {
                Ok(inline_clip(&self.kit.join(path.trim_start_matches('@')))?.into())
            }
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.with_media(item))
                .collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(name, field)| Ok((name, self.with_media(field)?)))
                .collect(),
            other => Ok(other),
        }
    }

    /// By recipe.
    fn cases(&self) -> Result<BTreeMap<String, Vec<Case>>> {
        let folder = self.kit.join("cases");
        let entries =
            fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| {
            path.extension().is_some_and(|kind| kind == "json")
                && name_of(path).contains(&self.only)
        });
        paths.sort();
        ensure!(
            !paths.is_empty(),
            "no case in {} has {:?} in its name",
            folder.display(),
            self.only
        );
        let mut cases = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let read = || {
                anyhow::Ok(serde_json::from_str::<Case>(&descant_text::file::read(
                    &path,
                )?)?)
            };
            let case = read().with_context(|| format!("cannot read {}", path.display()))?;
            cases
                .entry(case.recipe.clone())
                .or_default()
                .push(Case { path, ..case });
        }
        Ok(cases)
    }
}

fn name_of(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn judge(case: &Case, session: Session) -> Result<String> {
    let Collected {
        text,
        samples: actual,
        ..
    } = pollster::block_on(session.collect())?;
    ensure!(
        text == case.text.as_deref().unwrap_or_default(),
        "its text is {text:?}"
    );
    let Some(needed) = case.min_snr_db else {
        ensure!(
            case.text.is_some() && actual.is_empty(),
            "the case has no `min_snr_db`"
        );
        return Ok("the same text".into());
    };
    let path = case.path.with_extension("safetensors");
    let stored = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let audio = SafeTensors::deserialize(&stored)?.tensor("audio")?;
    ensure!(audio.dtype() == Dtype::F32, "its audio is not F32");
    let expected: Vec<_> = audio
        .data()
        .as_chunks()
        .0
        .iter()
        .map(|&raw| f32::from_le_bytes(raw).clamp(-1.0, 1.0))
        .collect();
    ensure!(
        actual.len() == expected.len(),
        "{} samples, not {}",
        actual.len(),
        expected.len()
    );
    let snr = snr(&expected, &actual);
    ensure!(snr >= needed, "{snr:.1} dB, and it needs {needed}");
    Ok(format!("{snr:.1} dB"))
}
