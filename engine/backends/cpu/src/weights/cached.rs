//! Gets a program's matrices, and large embedding tables, from the weight cache on disk.

use std::collections::HashMap;
use std::ops::Range;

use descant_backend::{Tensor, Weights};
use plugin_api::{Blueprint, Result, WeightId};

use super::key::MatrixKey;
use crate::arena::Region;
use crate::cache::{self, Access};
use crate::matmul::Layout;
use crate::workers::Workers;

/// Fewer bytes than this are packed in a moment, and are not worth a file.
const MIN_CACHED_BYTES: usize = 8 << 20;
/// A table is copied in parts of about this many bytes.
const TABLE_PART_BYTES: usize = 64 << 10;

/// One packed weight in a program's file.
struct Part {
    weight: WeightId,
    layout: Layout,
    bytes: Range<usize>,
}

/// The packed bytes of each matrix that has an identity. The map is empty if the cache is not used.
pub(crate) fn matrices(
    workers: &Workers,
    model: &Blueprint,
    keys: &[MatrixKey],
    source: &dyn Weights,
) -> Result<HashMap<MatrixKey, Region>> {
    // The file's name has a line for each part. Keys whose lines are equal share a part.
    let mut name = String::new();
    let mut parts: Vec<Part> = Vec::new();
    let mut part_of_line = HashMap::new();
    let mut part_of_key = Vec::new();
    let mut file_len = 0;
    for &key in keys {
        let MatrixKey { weight, packing } = key;
        let Some(identity) = source.identity(weight) else {
            continue;
        };
        let Some(layout) = key.layout(model) else {
            continue;
        };
        let line = format!("{identity} {packing:?}\n");
        if !part_of_line.contains_key(&line) {
            name += &line;
            part_of_line.insert(line.clone(), parts.len());
            let bytes = file_len..file_len + packing.groups * layout.bytes();
            file_len = bytes.end;
            parts.push(Part {
                weight,
                layout,
                bytes,
            });
        }
        part_of_key.push((key, part_of_line[&line]));
    }

    let mut regions = HashMap::new();
    let Some(cache) = source.cache() else {
        return Ok(regions);
    };
    if file_len < MIN_CACHED_BYTES {
        return Ok(regions);
    }
    let lens: Vec<_> = parts.iter().map(|part| part.bytes.len()).collect();
    let pack = |index: usize, out: &mut [u8]| {
        let part = &parts[index];
        part.layout.pack(workers, &source.get(part.weight)?, out);
        Ok(())
    };
    if let Some(file) = cache::get_or_make(cache, &name, &lens, Access::Streamed, &pack)? {
        for (key, index) in part_of_key {
            regions.insert(key, file.part(parts[index].bytes.clone()));
        }
    }
    Ok(regions)
}

/// A mapped copy of a large stored table, made a few rows at a time. The checkpoint's own file is
/// not mapped, since it may be overwritten while the model is served.
pub(crate) fn table(id: WeightId, shape: &[usize], source: &dyn Weights) -> Result<Option<Tensor>> {
    let Some((cache, identity)) = source.cache().zip(source.identity(id)) else {
        return Ok(None);
    };
    let Some(first_row) = source.stored_rows(id, 0..1).transpose()? else {
        return Ok(None);
    };
    let rows = shape[0];
    let row_bytes = first_row.bytes().len();
    if rows * row_bytes < MIN_CACHED_BYTES {
        return Ok(None);
    }
    let part_rows = TABLE_PART_BYTES.div_ceil(row_bytes);
    let parts: Vec<_> = (0..rows)
        .step_by(part_rows)
        .map(|start| start..rows.min(start + part_rows))
        .collect();
    let lens: Vec<_> = parts.iter().map(|rows| rows.len() * row_bytes).collect();
    let copy = |index: usize, out: &mut [u8]| {
        let rows = source
            .stored_rows(id, parts[index].clone())
            .expect("the first row was stored")?;
        out.copy_from_slice(rows.bytes());
        Ok(())
    };
    let name = format!("table {identity}");
    let file = cache::get_or_make(cache, &name, &lens, Access::Sparse, &copy)?;
    Ok(file.map(|bytes| Tensor::new(shape.into(), first_row.dtype, bytes)))
}
