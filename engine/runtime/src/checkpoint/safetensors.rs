//! Reads a safetensors header, and maps tensors one at a time, so that a packed weight's pages are released at once.
//! The `safetensors` crate refuses a cut file as a whole, and cannot say which tensors are lost.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use descant_backend::{Dtype, Tensor};
use safetensors::tensor::TensorInfo;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub struct Entry {
    file: Arc<File>,
    data_start: u64,
    file_len: u64,
    info: TensorInfo,
}

pub fn read_header(path: &Path) -> Result<HashMap<String, Entry>> {
    let mut file = File::open(path)?;
    let file_len = file.metadata()?.len();
    let mut first = [0; 8];
    file.read_exact(&mut first).ok().with_context(|| format!("it is cut short: only {file_len} bytes"))?;
    ensure!(&first != b"version ", "it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
    let header_len = u64::from_le_bytes(first);
    ensure!(header_len <= MAX_HEADER_BYTES, "it is not a safetensors file");
    ensure!(8 + header_len <= file_len, "it is cut short within its header, so every tensor is lost");
    let mut header = vec![0; header_len as usize];
    file.read_exact(&mut header)?;

    let header: HashMap<String, serde_json::Value> =
        serde_json::from_slice(&header).context("its header is damaged")?;
    let file = Arc::new(file);
    let entry = |(name, info): (String, _)| {
        let info = serde_json::from_value(info).with_context(|| format!("its header is damaged at {name}"))?;
        Ok((name, Entry { file: file.clone(), data_start: 8 + header_len, file_len, info }))
    };
    header.into_iter().filter(|(name, _)| name != "__metadata__").map(entry).collect()
}

pub fn float_type(dtype: safetensors::Dtype) -> Option<Dtype> {
    match dtype {
        safetensors::Dtype::F32 => Some(Dtype::F32),
        safetensors::Dtype::F16 => Some(Dtype::F16),
        safetensors::Dtype::BF16 => Some(Dtype::Bf16),
        _ => None,
    }
}

impl Entry {
    /// Its type, if it is whole and has this shape.
    pub fn check(&self, shape: &[usize]) -> Result<Dtype> {
        let TensorInfo { dtype, shape: found, data_offsets: (start, end) } = &self.info;
        ensure!(found == shape, "has the shape {found:?}, but the config implies {shape:?}");
        let dtype = float_type(*dtype)
            .with_context(|| format!("is {dtype:?}, but only F32, F16 and BF16 weights are supported"))?;
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        ensure!(bytes.is_some() && end.checked_sub(*start) == bytes, "has offsets that do not fit its shape");
        let is_whole = self.data_start.saturating_add(*end as u64) <= self.file_len;
        ensure!(is_whole, "is cut off: the file ends early, at byte {}", self.file_len);
        Ok(dtype)
    }

    pub fn map(&self, shape: &[usize]) -> Result<Tensor> {
        let (dtype, (start, end)) = (self.check(shape)?, self.info.data_offsets);
        #[allow(unsafe_code)]
        // SAFETY: the range is inside the file. The docs forbid rewriting a checkpoint in place while it is served.
        let bytes = unsafe {
            memmap2::MmapOptions::new().offset(self.data_start + start as u64).len(end - start).map(&*self.file)
        }?;
        Ok(Tensor::new(shape.into(), dtype, bytes))
    }
}
