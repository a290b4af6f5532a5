//! Where one tensor lies in its file, whatever the format.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use descant_backend::{Dtype, Tensor};

use super::source::Source;

/// The size limit for a view that repeats its elements, as one from PyTorch's `expand` does.
const MAX_EXPANDED_BYTES: u64 = 1 << 24;

/// One tensor in a file's index. An entry keeps its file open, and holds none of the data.
#[derive(Clone)]
pub struct Entry {
    pub(super) source: Source,
    pub(super) shape: Vec<usize>,
    /// The type, or why the tensor cannot be a weight. That matters only if a model asks for it.
    pub(super) dtype: Result<Dtype, String>,
    /// The bytes of the file from the tensor's first element to the end of its last.
    pub(super) span: Range<u64>,
    /// The strides in elements, which reach nothing outside `span`. `None` if it is row-major.
    pub(super) strides: Option<Vec<usize>>,
}

/// The reason why a tensor of this type cannot be a weight.
pub(super) fn unsupported(type_name: &str) -> String {
    format!("is {type_name}, but only F32, F16 and BF16 weights are supported")
}

/// The size of a row-major tensor. `None` if the size overflows.
pub(super) fn byte_count(shape: &[usize], dtype: Dtype) -> Option<u64> {
    let mut bytes = dtype.size();
    for &size in shape {
        bytes = bytes.checked_mul(size)?;
    }
    Some(bytes as u64)
}

impl Entry {
    /// The shape that the file states, which [`Self::check`] compares with the data.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A key that two entries share only if they are the same tensor of the same file, by whatever
    /// path the file was opened.
    pub fn identity(&self) -> String {
        format!(
            "{:?} {:?} {:?} {:?}",
            self.source.stamp, self.span, self.strides, self.dtype
        )
    }

    /// Checks that the tensor is a complete weight of this shape, and returns its type. An error
    /// message is meant to follow the tensor's name.
    pub fn check(&self, shape: &[usize]) -> Result<Dtype> {
        ensure!(
            self.shape == shape,
            "has the shape {:?}, but the config implies {shape:?}",
            self.shape
        );
        let dtype = self.dtype.clone().map_err(|reason| anyhow!(reason))?;
        let needed_bytes = byte_count(shape, dtype);
        let stored_bytes = self.span.end.checked_sub(self.span.start);
        if self.is_row_major() {
            ensure!(
                needed_bytes.is_some() && stored_bytes == needed_bytes,
                "has offsets that do not fit its shape"
            );
        } else {
            let limit = stored_bytes.unwrap_or(0).max(MAX_EXPANDED_BYTES);
            ensure!(
                needed_bytes.is_some_and(|bytes| bytes <= limit),
                "is a view far larger than its data; save it after `.contiguous()`"
            );
        }
        ensure!(
            self.span.end <= self.source.len,
            "is cut off: the file ends early, at byte {}",
            self.source.len
        );
        Ok(dtype)
    }

    /// Whether the elements lie in the file contiguously, with the last axis changing fastest.
    pub fn is_row_major(&self) -> bool {
        self.strides.is_none()
    }

    /// Reads part of the first axis of a [row-major](Self::is_row_major) tensor.
    pub fn read_rows(&self, shape: &[usize], rows: Range<usize>) -> Result<Tensor> {
        let dtype = self.check(shape)?;
        ensure!(
            self.is_row_major(),
            "is a strided view, which is read only whole"
        );
        let is_inside = shape
            .first()
            .is_some_and(|&count| rows.start <= rows.end && rows.end <= count);
        ensure!(is_inside, "has no rows {rows:?}: its shape is {shape:?}");
        let row_bytes = shape[1..].iter().product::<usize>() * dtype.size();
        let start = self.span.start + (rows.start * row_bytes) as u64;
        let end = self.span.start + (rows.end * row_bytes) as u64;
        let bytes = self.source.read(start..end)?;
        let mut part_shape = shape.to_vec();
        part_shape[0] = rows.len();
        Ok(Tensor::new(part_shape, dtype, bytes))
    }

    /// [Checks](Self::check) the tensor, and reads all of it in row-major order.
    pub fn read(&self, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.check(shape)?;
        let bytes = self.source.read(self.span.clone())?;
        let Some(strides) = &self.strides else {
            return Ok(Tensor::new(shape.into(), dtype, bytes));
        };
        let mut gathered = Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
        gather(&bytes, shape, strides, dtype.size(), &mut gathered);
        Ok(Tensor::new(shape.into(), dtype, gathered))
    }
}

/// Appends the elements of a strided view to `out` in row-major order.
fn gather(
    bytes: &[u8],
    shape: &[usize],
    strides: &[usize],
    element_bytes: usize,
    out: &mut Vec<u8>,
) {
    let Some((&size, inner_shape)) = shape.split_first() else {
        out.extend_from_slice(&bytes[..element_bytes]);
        return;
    };
    for index in 0..size {
        let inner_bytes = &bytes[index * strides[0] * element_bytes..];
        gather(inner_bytes, inner_shape, &strides[1..], element_bytes, out);
    }
}
