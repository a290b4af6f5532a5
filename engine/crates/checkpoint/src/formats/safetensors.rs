//! Reads a safetensors header. The `safetensors` crate refuses a cut file as a whole, and cannot say which tensors are
//! lost.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use descant_backend::Dtype;
use safetensors::tensor::TensorInfo;

use crate::formats::entry::{Entry, unsupported};
use crate::formats::source::Source;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

fn header_len(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?)).filter(|&len| len <= MAX_HEADER_BYTES)
}

pub fn has_signature(bytes: &[u8]) -> bool {
    header_len(bytes).is_some() && bytes.get(8) == Some(&b'{')
}

pub fn read_index(source: &Source, bytes: &[u8]) -> Result<HashMap<String, Entry>> {
    let data_start = 8 + header_len(bytes).context("it is not a safetensors file")?;
    ensure!(
        data_start <= source.len,
        "it is cut short within its header, so every tensor is lost"
    );
    let header: HashMap<String, serde_json::Value> =
        serde_json::from_slice(&bytes[8..data_start as usize]).context("its header is damaged")?;
    let entry = |(name, info): (String, _)| {
        let damaged = || format!("its header is damaged at {name}");
        let TensorInfo {
            dtype,
            shape,
            data_offsets,
        } = serde_json::from_value(info).with_context(damaged)?;
        let in_file = |offset: usize| data_start.checked_add(offset as u64).with_context(damaged);
        let span = in_file(data_offsets.0)?..in_file(data_offsets.1)?;
        let dtype = float_type(dtype).ok_or_else(|| unsupported(&format!("{dtype:?}")));
        Ok((
            name,
            Entry {
                source: source.clone(),
                shape,
                dtype,
                span,
                strides: None,
            },
        ))
    };
    header
        .into_iter()
        .filter(|(name, _)| name != "__metadata__")
        .map(entry)
        .collect()
}

pub fn float_type(dtype: safetensors::Dtype) -> Option<Dtype> {
    match dtype {
        safetensors::Dtype::F32 => Some(Dtype::F32),
        safetensors::Dtype::F16 => Some(Dtype::F16),
        safetensors::Dtype::BF16 => Some(Dtype::Bf16),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::formats::testing::{assert_refused, floats, index_of, le_bytes};

    #[test]
    fn each_tensor_is_judged_alone() {
        let tensor =
            |dtype, start, end| json!({"dtype": dtype, "shape": [2], "data_offsets": [start, end]});
        let header = json!({
            "__metadata__": {"format": "pt"},
            "whole": tensor("F32", 4, 12), "ids": tensor("I32", 0, 8), "short": tensor("F32", 0, 4),
            "lost": tensor("F32", 8, 16),
        });
        let header = header.to_string().into_bytes();
        let file = [
            (header.len() as u64).to_le_bytes().into(),
            header,
            le_bytes(&[1.0, 2.0, 3.0]),
        ]
        .concat();
        let index = index_of("a.safetensors", &file).unwrap();
        assert_eq!(floats(&index["whole"]), [2.0, 3.0]);
        assert_refused(
            index["whole"].check(&[1, 2]),
            "has the shape [2], but the config implies [1, 2]",
        );
        assert_refused(
            index["ids"].check(&[2]),
            "is I32, but only F32, F16 and BF16",
        );
        assert_refused(
            index["short"].check(&[2]),
            "has offsets that do not fit its shape",
        );
        assert_refused(index["lost"].read(&[2]), "is cut off");
        assert_refused(
            index_of("a.safetensors", &file[..20]),
            "cut short within its header",
        );
    }
}
