//! Writes safetensors files, and the indexes of those that are shards.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, json};

use crate::synth::table::{Files, Tensor};

pub fn write(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let mut header = Map::from_iter([("__metadata__".into(), json!({"format": "pt"}))]);
    let mut end = 0;
    for tensor in tensors {
        let offsets = [end, end + tensor.bytes()];
        header.insert(
            tensor.name.clone(),
            json!({"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}),
        );
        end = offsets[1];
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors
        .iter()
        .try_for_each(|tensor| tensor.write(&mut out))?;
    Ok(out.flush()?)
}

pub fn write_shard_indexes(out: &Path, files: &Files) -> Result<()> {
    let mut folders = BTreeMap::<_, (usize, Map<_, _>)>::new();
    for (file, tensors) in files.iter().filter(|(file, _)| file.contains("-of-")) {
        let (folder, shard) = file.rsplit_once('/').unwrap_or(("", file));
        let (total, map) = folders.entry(folder).or_default();
        *total += tensors.iter().map(Tensor::bytes).sum::<usize>();
        map.extend(
            tensors
                .iter()
                .map(|tensor| (tensor.name.clone(), shard.into())),
        );
    }
    for (folder, (total, map)) in folders {
        let index = json!({"metadata": {"total_size": total}, "weight_map": map});
        fs::write(
            out.join(folder).join("model.safetensors.index.json"),
            index.to_string(),
        )?;
    }
    Ok(())
}
