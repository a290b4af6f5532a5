//! Writes safetensors files, and the indexes of the files that are shards.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::table::Table;
use super::tensor::{Tensor, WRITE_BUFFER_BYTES};

/// The header is padded with spaces so that the data starts at a multiple of this many bytes.
const DATA_ALIGNMENT: usize = 8;

pub(super) fn write(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let header = header(tensors)?;
    let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, File::create(path)?);
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for tensor in tensors {
        tensor.write(&mut out)?;
    }
    Ok(out.flush()?)
}

fn header(tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut header = Map::new();
    header.insert("__metadata__".into(), json!({"format": "pt"}));
    let mut start = 0;
    for tensor in tensors {
        let end = start + tensor.byte_count();
        let info = json!({
            "dtype": tensor.dtype.name(),
            "shape": tensor.shape,
            "data_offsets": [start, end],
        });
        header.insert(tensor.name.clone(), info);
        start = end;
    }
    let mut bytes = serde_json::to_vec(&header)?;
    bytes.resize(bytes.len().next_multiple_of(DATA_ALIGNMENT), b' ');
    Ok(bytes)
}

#[derive(Default)]
struct ShardIndex {
    total_bytes: usize,
    /// Maps each tensor's name to its shard's name.
    weight_map: Map<String, Value>,
}

/// Writes an index into each folder that holds shards, such as `model-00001-of-00002.safetensors`.
pub(super) fn write_shard_indexes(out: &Path, table: &Table) -> Result<()> {
    let mut indexes = BTreeMap::<&str, ShardIndex>::new();
    for (file, tensors) in table {
        if !file.contains("-of-") {
            continue;
        }
        let (folder, shard) = file.rsplit_once('/').unwrap_or(("", file));
        let index = indexes.entry(folder).or_default();
        for tensor in tensors {
            index.total_bytes += tensor.byte_count();
            index.weight_map.insert(tensor.name.clone(), shard.into());
        }
    }
    for (folder, index) in indexes {
        let json = json!({
            "metadata": {"total_size": index.total_bytes},
            "weight_map": index.weight_map,
        });
        let path = out.join(folder).join("model.safetensors.index.json");
        fs::write(path, json.to_string())?;
    }
    Ok(())
}
