//! Reads a safetensors header. The `safetensors` crate's own reader is not used because it refuses
//! a truncated file as a whole, and cannot say which tensors are lost.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use descant_backend::Dtype;
use safetensors::tensor::TensorInfo;

use super::entry::{Entry, unsupported};
use super::source::Source;

/// The JSON header follows its own length, which is a little-endian `u64`.
const HEADER_START: usize = size_of::<u64>();
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

fn header_len(bytes: &[u8]) -> Option<u64> {
    let len = u64::from_le_bytes(*bytes.first_chunk()?);
    (len <= MAX_HEADER_BYTES).then_some(len)
}

pub(super) fn has_signature(bytes: &[u8]) -> bool {
    header_len(bytes).is_some() && bytes.get(HEADER_START) == Some(&b'{')
}

/// `bytes` are the contents of `source`.
pub(super) fn read_index(source: &Source, bytes: &[u8]) -> Result<HashMap<String, Entry>> {
    let header_len = header_len(bytes).context("it is not a safetensors file")?;
    let data_start = HEADER_START as u64 + header_len;
    ensure!(
        data_start <= source.len,
        "it is cut short within its header, so every tensor is lost"
    );
    let header = &bytes[HEADER_START..data_start as usize];
    let header: HashMap<String, serde_json::Value> =
        serde_json::from_slice(header).context("its header is damaged")?;

    let mut entries = HashMap::new();
    for (name, info) in header {
        if name == "__metadata__" {
            continue;
        }
        let damaged = || format!("its header is damaged at {name}");
        let info: TensorInfo = serde_json::from_value(info).with_context(damaged)?;
        let in_file = |offset: usize| data_start.checked_add(offset as u64).with_context(damaged);
        let (start, end) = info.data_offsets;
        let dtype = float_type(info.dtype).ok_or_else(|| unsupported(&format!("{:?}", info.dtype)));
        let entry = Entry {
            source: source.clone(),
            shape: info.shape,
            dtype,
            span: in_file(start)?..in_file(end)?,
            strides: None,
        };
        entries.insert(name, entry);
    }
    Ok(entries)
}

/// The engine's type for a safetensors type. `None` if weights cannot have that type.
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
            "whole": tensor("F32", 4, 12),
            "ids": tensor("I32", 0, 8),
            "short": tensor("F32", 0, 4),
            "lost": tensor("F32", 8, 16),
        });
        let header = header.to_string().into_bytes();
        let mut file = (header.len() as u64).to_le_bytes().to_vec();
        file.extend(header);
        file.extend(le_bytes(&[1.0, 2.0, 3.0]));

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
