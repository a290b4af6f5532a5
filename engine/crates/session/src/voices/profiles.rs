//! The precomputed voices of a vLLM-Omni `custom_voice_dir`. They are read once, at load, and never changed.

use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use descant_backend::Tensor;
use descant_checkpoint::formats::float_type;
use descant_config::Deploy;
use indexmap::IndexMap;
use plugin_api::describe::{Cloning, Profiles};
use plugin_api::{Offer, Reference};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::clips::embedding_reference;
use super::hash::sha256;
use super::store::folded;

const MANIFEST: &str = "custom_voice_manifest.json";

#[derive(Deserialize)]
struct Manifest {
    model_type: Option<String>,
    voices: IndexMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    #[serde(alias = "filename")]
    file: Option<String>,
    mode: Option<String>,
    ref_text: Option<String>,
}

/// The deployment's precomputed voices that fit a model, by name. The voices folder may itself be
/// one of vLLM-Omni's.
pub fn load_for(deploy: &Deploy, offer: &Offer) -> Result<Vec<(String, Reference)>> {
    let Some(cloning) = &offer.cloning else {
        return Ok(Vec::new());
    };
    let voices_dir = deploy.voices_dir();
    match &deploy.server.custom_voice_dir {
        Some(folder) => load(folder, cloning),
        None if voices_dir.join(MANIFEST).exists() => load(&voices_dir, cloning),
        None => Ok(Vec::new()),
    }
}

/// Voices that do not fit the model are passed over with a warning.
fn load(folder: &Path, cloning: &Cloning) -> Result<Vec<(String, Reference)>> {
    let (path, Some(wanted)) = (folder.join(MANIFEST), &cloning.profiles) else {
        return Ok(Vec::new());
    };
    let read = || {
        anyhow::Ok(serde_json::from_str::<Manifest>(
            &descant_text::file::read(&path)?,
        )?)
    };
    let manifest = read().with_context(|| format!("cannot read {}", path.display()))?;
    if let Some(other) = manifest
        .model_type
        .filter(|given| *given != wanted.model_type)
    {
        tracing::warn!(
            "{} is passed over: it is for {other:?}, not {:?}",
            path.display(),
            wanted.model_type
        );
        return Ok(Vec::new());
    }
    let voice = |(key, entry): (String, _)| {
        let voice = voice(folder, &key, entry, cloning, wanted);
        voice
            .inspect_err(|error| {
                tracing::warn!(
                    "the voice {key:?} in {} is passed over: {error:#}",
                    path.display()
                )
            })
            .ok()
    };
    Ok(manifest.voices.into_iter().filter_map(voice).collect())
}

fn voice(
    folder: &Path,
    key: &str,
    entry: serde_json::Value,
    cloning: &Cloning,
    wanted: &Profiles,
) -> Result<(String, Reference)> {
    let Entry {
        name,
        file,
        mode,
        ref_text,
    } = serde_json::from_value(entry)?;
    let name = folded(name.as_deref().unwrap_or(key));
    let file = file.unwrap_or(format!("{name}.safetensors"));
    let is_inside = Path::new(&file)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "its file is outside the folder");
    let bytes = std::fs::read(folder.join(&file)).with_context(|| format!("cannot read {file}"))?;
    let tensors = SafeTensors::deserialize(&bytes).with_context(|| format!("{file} is damaged"))?;

    let stored = tensors
        .tensor("speaker_embedding")
        .context("it has no speaker_embedding")?;
    let dtype = float_type(stored.dtype())
        .with_context(|| format!("its speaker_embedding is {:?}", stored.dtype()))?;
    let embedding = Tensor::new(stored.shape().into(), dtype, stored.data().to_vec()).to_floats();
    let reference = embedding_reference("voice", embedding, cloning)?;
    match mode.as_deref().map_or("xvec".into(), folded).as_str() {
        "xvec" => return Ok((name, reference)),
        "icl" => {}
        other => bail!("its mode is {other:?}, not \"xvec\" or \"icl\""),
    }

    let transcript = Some(
        ref_text
            .filter(|text| !text.trim().is_empty())
            .context("its mode is icl, and it has no ref_text")?,
    );
    let stored = tensors
        .tensor("ref_code")
        .context("its mode is icl, and it has no ref_code")?;
    let codes: Vec<i64> = match (stored.dtype(), stored.data()) {
        (Dtype::I64, data) => data
            .as_chunks()
            .0
            .iter()
            .map(|&raw| i64::from_le_bytes(raw))
            .collect(),
        (Dtype::I32, data) => data
            .as_chunks()
            .0
            .iter()
            .map(|&raw| i32::from_le_bytes(raw).into())
            .collect(),
        (Dtype::I16, data) => data
            .as_chunks()
            .0
            .iter()
            .map(|&raw| i16::from_le_bytes(raw).into())
            .collect(),
        (other, _) => bail!("its ref_code is {other:?}, not integers"),
    };
    let Profiles {
        code_groups,
        codebook_size,
        ..
    } = *wanted;
    let fits = stored.shape().last() == Some(&code_groups) && !codes.is_empty();
    ensure!(
        fits,
        "its ref_code is {:?}, not frames of {code_groups}",
        stored.shape()
    );
    ensure!(
        codes
            .iter()
            .all(|code| (0..codebook_size as i64).contains(code)),
        "a code is not below {codebook_size}"
    );
    let codes: Vec<_> = codes.into_iter().map(|code| code as i32).collect();
    let hash = sha256(&[reference.hash.as_bytes(), bytemuck::cast_slice(&codes)]);
    Ok((
        name,
        Reference {
            hash,
            transcript,
            codes,
            ..reference
        },
    ))
}
