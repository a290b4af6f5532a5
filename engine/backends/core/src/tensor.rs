//! A weight on its way to a backend, in the type that the checkpoint gave it.

use std::sync::Arc;

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    F32,
    F16,
    Bf16,
}

impl Dtype {
    pub fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// Row-major and little-endian. The bytes may be a mapped file of the cache, and need not be aligned.
#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
}

impl Tensor {
    pub fn new(
        shape: Vec<usize>,
        dtype: Dtype,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Self {
        assert_eq!(
            bytes.as_ref().len(),
            shape.iter().product::<usize>() * dtype.size(),
            "a tensor of {shape:?}"
        );
        Self {
            shape,
            dtype,
            bytes: Arc::new(bytes),
        }
    }

    pub fn from_floats(shape: Vec<usize>, values: &[f32]) -> Self {
        Self::new(
            shape,
            Dtype::F32,
            values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect::<Vec<_>>(),
        )
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Fills `out` with the elements from `start` on.
    #[inline(always)]
    pub fn read(&self, start: usize, out: &mut [f32]) {
        let bytes = &self.bytes()[start * self.dtype.size()..][..out.len() * self.dtype.size()];
        let out = out.iter_mut();
        match self.dtype {
            Dtype::F32 => out
                .zip(bytes.as_chunks().0)
                .for_each(|(out, &raw)| *out = f32::from_le_bytes(raw)),
            Dtype::F16 => out
                .zip(bytes.as_chunks().0)
                .for_each(|(out, &raw)| *out = f16::from_le_bytes(raw).to_f32()),
            Dtype::Bf16 => out.zip(bytes.as_chunks().0).for_each(|(out, &raw)| {
                *out = f32::from_bits(u32::from(u16::from_le_bytes(raw)) << 16)
            }),
        }
    }

    pub fn to_floats(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values);
        values
    }
}
