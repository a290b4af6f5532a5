//! Reads the precomputed voices of a vLLM-Omni `custom_voice_dir`, once, when a model is loaded.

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
    let Some(wanted) = &cloning.profiles else {
        return Ok(Vec::new());
    };
    let path = folder.join(MANIFEST);
    let manifest =
        read_manifest(&path).with_context(|| format!("cannot read {}", path.display()))?;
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
    let mut voices = Vec::new();
    for (key, entry) in manifest.voices {
        match read_voice(folder, &key, entry, cloning, wanted) {
            Ok(voice) => voices.push(voice),
            Err(error) => tracing::warn!(
                "the voice {key:?} in {} is passed over: {error:#}",
                path.display()
            ),
        }
    }
    Ok(voices)
}

fn read_manifest(path: &Path) -> Result<Manifest> {
    let text = descant_text::file::read(path)?;
    Ok(serde_json::from_str(&text)?)
}

fn read_voice(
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

    let mut reference = embedding_reference("voice", read_embedding(&tensors)?, cloning)?;
    match folded(mode.as_deref().unwrap_or("xvec")).as_str() {
        "xvec" => {}
        "icl" => {
            let transcript = ref_text
                .filter(|text| !text.trim().is_empty())
                .context("its mode is icl, and it has no ref_text")?;
            let codes = read_codes(&tensors, wanted)?;
            reference.hash = sha256(&[reference.hash.as_bytes(), bytemuck::cast_slice(&codes)]);
            reference.transcript = Some(transcript);
            reference.codes = codes;
        }
        other => bail!("its mode is {other:?}, not \"xvec\" or \"icl\""),
    }
    Ok((name, reference))
}

fn read_embedding(tensors: &SafeTensors) -> Result<Vec<f32>> {
    let stored = tensors
        .tensor("speaker_embedding")
        .context("it has no speaker_embedding")?;
    let dtype = float_type(stored.dtype())
        .with_context(|| format!("its speaker_embedding is {:?}", stored.dtype()))?;
    Ok(Tensor::new(stored.shape().into(), dtype, stored.data().to_vec()).to_floats())
}

/// The codec's codes for the voice's clip, frame by frame.
fn read_codes(tensors: &SafeTensors, wanted: &Profiles) -> Result<Vec<i32>> {
    let stored = tensors
        .tensor("ref_code")
        .context("its mode is icl, and it has no ref_code")?;
    let codes = match stored.dtype() {
        Dtype::I64 => integers(stored.data(), i64::from_le_bytes),
        Dtype::I32 => integers(stored.data(), i32::from_le_bytes),
        Dtype::I16 => integers(stored.data(), i16::from_le_bytes),
        other => bail!("its ref_code is {other:?}, not integers"),
    };
    let Profiles {
        code_groups,
        codebook_size,
        ..
    } = *wanted;
    let shape = stored.shape();
    let fits = shape.last() == Some(&code_groups) && !codes.is_empty();
    ensure!(
        fits,
        "its ref_code is {shape:?}, not frames of {code_groups}"
    );
    let codebook = 0..codebook_size as i64;
    let are_valid = codes.iter().all(|code| codebook.contains(code));
    ensure!(are_valid, "a code is not below {codebook_size}");
    Ok(codes.into_iter().map(|code| code as i32).collect())
}

fn integers<const N: usize, T: Into<i64>>(bytes: &[u8], decode: fn([u8; N]) -> T) -> Vec<i64> {
    let (values, _) = bytes.as_chunks();
    values.iter().map(|&value| decode(value).into()).collect()
}
