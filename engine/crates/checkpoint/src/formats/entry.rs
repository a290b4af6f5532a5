//! Where one tensor lies in its file, whatever the format.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use descant_backend::{Dtype, Tensor};

use crate::formats::source::Source;

/// How large a view may be that repeats its elements, as one from `expand` does.
const MAX_EXPANDED_BYTES: u64 = 1 << 24;

#[derive(Clone)]
pub struct Entry {
    pub(crate) source: Source,
    pub(crate) shape: Vec<usize>,
    /// Or why it is no weight, which matters only if a model asks for it.
    pub(crate) dtype: Result<Dtype, String>,
    /// From its first element to the end of its last.
    pub(crate) span: Range<u64>,
    /// In elements, unless it is row-major. They reach nothing outside the span.
    pub(crate) strides: Option<Vec<usize>>,
}

pub fn unsupported(type_name: &str) -> String {
    format!("is {type_name}, but only F32, F16 and BF16 weights are supported")
}

pub fn byte_count(shape: &[usize], dtype: Dtype) -> Option<u64> {
    shape
        .iter()
        .try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))
        .map(|bytes| bytes as u64)
}

impl Entry {
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The same for two entries only if they are one tensor of one file, by whatever path.
    pub fn identity(&self) -> String {
        format!(
            "{:?} {:?} {:?} {:?}",
            self.source.stamp, self.span, self.strides, self.dtype
        )
    }

    /// Its type, if it is whole and has this shape.
    pub fn check(&self, shape: &[usize]) -> Result<Dtype> {
        ensure!(
            self.shape == shape,
            "has the shape {:?}, but the config implies {shape:?}",
            self.shape
        );
        let dtype = self.dtype.clone().map_err(|reason| anyhow!(reason))?;
        let (bytes, stored) = (
            byte_count(shape, dtype),
            self.span.end.checked_sub(self.span.start),
        );
        if self.strides.is_some() {
            let is_modest = bytes.is_some() && bytes <= stored.max(Some(MAX_EXPANDED_BYTES));
            ensure!(
                is_modest,
                "is a view far larger than its data; save it after `.contiguous()`"
            );
        } else {
            ensure!(
                bytes.is_some() && stored == bytes,
                "has offsets that do not fit its shape"
            );
        }
        ensure!(
            self.span.end <= self.source.len,
            "is cut off: the file ends early, at byte {}",
            self.source.len
        );
        Ok(dtype)
    }

    /// Its elements lie in the file in their own order.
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
        let [start, end] =
            [rows.start, rows.end].map(|row| self.span.start + (row * row_bytes) as u64);
        let bytes = self.source.read(start..end)?;
        Ok(Tensor::new(
            [&[rows.len()], &shape[1..]].concat(),
            dtype,
            bytes,
        ))
    }

    pub fn read(&self, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.check(shape)?;
        let bytes = self.source.read(self.span.clone())?;
        Ok(match &self.strides {
            None => Tensor::new(shape.into(), dtype, bytes),
            Some(strides) => {
                let mut gathered =
                    Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
                gather(&bytes, shape, strides, dtype.size(), &mut gathered);
                Tensor::new(shape.into(), dtype, gathered)
            }
        })
    }
}

fn gather(
    bytes: &[u8],
    shape: &[usize],
    strides: &[usize],
    element_bytes: usize,
    out: &mut Vec<u8>,
) {
    let Some((&size, inner)) = shape.split_first() else {
        return out.extend_from_slice(&bytes[..element_bytes]);
    };
    for index in 0..size {
        gather(
            &bytes[index * strides[0] * element_bytes..],
            inner,
            &strides[1..],
            element_bytes,
            out,
        );
    }
}
