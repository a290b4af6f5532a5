//! A tensor whose values are drawn from a seeded random stream as it is written.

use std::io::{self, Write};

use anyhow::{Result, bail};
use half::{bf16, f16};
use plugin_api::random::Stream;

/// The size of the buffer that tensors are written through.
pub(super) const WRITE_BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Dtype {
    F32,
    F16,
    Bf16,
    I64,
    I32,
    Bool,
}

impl Dtype {
    /// Parses one of safetensors' names for a type, which recipes use too.
    pub fn parse(name: &str) -> Result<Self> {
        match name {
            "F32" => Ok(Self::F32),
            "F16" => Ok(Self::F16),
            "BF16" => Ok(Self::Bf16),
            "I64" => Ok(Self::I64),
            "I32" => Ok(Self::I32),
            "BOOL" => Ok(Self::Bool),
            _ => bail!("unknown dtype {name}"),
        }
    }

    /// The type's name in a safetensors header.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::I64 => "I64",
            Self::I32 => "I32",
            Self::Bool => "BOOL",
        }
    }

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Bool => 1,
        }
    }
}

/// A tensor whose values are uniform between `mean - scale` and `mean + scale`.
pub(super) struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub mean: f32,
    pub scale: f32,
    pub stream: Stream,
}

impl Tensor {
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn byte_count(&self) -> usize {
        self.element_count() * self.dtype.size()
    }

    /// Writes the values in row-major order, as little-endian bytes.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self.dtype {
            Dtype::F32 => self.write_as(out, f32::to_le_bytes),
            Dtype::F16 => self.write_as(out, |value| f16::from_f32(value).to_le_bytes()),
            Dtype::Bf16 => self.write_as(out, |value| bf16::from_f32(value).to_le_bytes()),
            Dtype::I64 => self.write_as(out, |value| (value as i64).to_le_bytes()),
            Dtype::I32 => self.write_as(out, |value| (value as i32).to_le_bytes()),
            Dtype::Bool => self.write_as(out, |value| [u8::from(value != 0.0)]),
        }
    }

    fn write_as<const N: usize>(
        &self,
        out: &mut impl Write,
        encode: impl Fn(f32) -> [u8; N],
    ) -> io::Result<()> {
        for index in 0..self.element_count() {
            let value = self.mean + self.scale * (2.0 * self.stream.uniform(index) - 1.0);
            out.write_all(&encode(value))?;
        }
        Ok(())
    }
}
