//! A weight on its way to a backend, in the type that the checkpoint gave it.

use std::sync::Arc;

use half::f16;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper 16 bits of an f32.
    Bf16,
}

impl Dtype {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// A row-major, little-endian array. Its bytes may be a mapped file of the weight cache, and need
/// not be aligned. Clones share the bytes.
#[derive(Clone)]
pub struct Tensor {
    /// The length of each axis, the outermost first.
    pub shape: Vec<usize>,
    /// How the bytes of an element are read.
    pub dtype: Dtype,
    bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
}

impl Tensor {
    /// Wraps bytes without copying them. Panics if their number does not fit the shape.
    pub fn new(
        shape: Vec<usize>,
        dtype: Dtype,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Self {
        let elements: usize = shape.iter().product();
        assert_eq!(
            bytes.as_ref().len(),
            elements * dtype.size(),
            "a tensor of {shape:?}"
        );
        Self {
            shape,
            dtype,
            bytes: Arc::new(bytes),
        }
    }

    /// Copies values into a tensor of f32.
    pub fn from_floats(shape: Vec<usize>, values: &[f32]) -> Self {
        let bytes: Vec<u8> = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        Self::new(shape, Dtype::F32, bytes)
    }

    /// The elements as they are stored.
    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Fills `out` with the elements from `start` on.
    #[inline(always)]
    pub fn read(&self, start: usize, out: &mut [f32]) {
        let size = self.dtype.size();
        let bytes = &self.bytes()[start * size..][..out.len() * size];
        match self.dtype {
            Dtype::F32 => {
                for (out, &raw) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *out = f32::from_le_bytes(raw);
                }
            }
            Dtype::F16 => {
                for (out, &raw) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *out = f16::from_le_bytes(raw).to_f32();
                }
            }
            Dtype::Bf16 => {
                for (out, &raw) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *out = f32::from_bits(u32::from(u16::from_le_bytes(raw)) << 16);
                }
            }
        }
    }

    /// All the elements, converted to f32.
    pub fn to_floats(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values);
        values
    }
}
