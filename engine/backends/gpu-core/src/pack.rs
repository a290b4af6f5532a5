//! Brings a weight into the layout that the kernels read.
//!
//! A matrix is `[panel][tap][chunk]` tiles, padded with zeros. A tile is 16 outputs by 32 inputs, row-major, so a warp
//! reads it in whole lines. A q8 tile holds its levels plus 128, and then an f16 scale for each output. A q4
//! tile holds its levels plus 8, the first in a byte's low half, and then the same.

use std::ops::Range;

use descant_backend::Tensor;
use descant_backend::quantise::{q4_block, q8_scale};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use plugin_api::{Blueprint, Result, WeightFormat, WeightId};

pub const PANEL: usize = 16;
pub const CHUNK: usize = 32;
const TILE: usize = PANEL * CHUNK;

/// One buffer of weights.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Packed {
    Matrix(Matrix),
    /// Some rows of a table, in the checkpoint's type: a gather gains nothing from a finer one.
    Table {
        weight: WeightId,
        rows: Range<usize>,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub weight: WeightId,
    pub format: WeightFormat,
    /// The inputs of one tap.
    pub width: usize,
    pub taps: usize,
    pub groups: usize,
    /// Each output of the first half is followed by its partner in the second.
    pub gated: bool,
    /// Those of each group that this buffer holds, in the packed order.
    pub outputs: Range<usize>,
}

impl Matrix {
    /// The weight is `[out, in]` or `[out, in, taps]`, and `format` is its program's.
    pub fn new(model: &Blueprint, weight: WeightId, groups: usize, format: WeightFormat) -> Self {
        let (shape, format) = (model.shape_of(weight), model.format_of(weight, format));
        let taps = shape.get(2).copied().unwrap_or(1);
        Self {
            weight,
            format,
            width: shape[1],
            taps,
            groups,
            gated: false,
            outputs: 0..shape[0] / groups,
        }
    }

    /// Of one output, over all taps.
    pub fn chunks(&self) -> usize {
        self.taps * self.width.div_ceil(CHUNK)
    }

    pub fn panels(&self) -> usize {
        self.groups * self.outputs.len().div_ceil(PANEL)
    }

    fn tile_bytes(&self) -> usize {
        match self.format {
            WeightFormat::Q4 => TILE / 2 + 2 * PANEL,
            WeightFormat::Q8 => TILE + 2 * PANEL,
            WeightFormat::Bf16 | WeightFormat::F16 => 2 * TILE,
            WeightFormat::F32 => 4 * TILE,
        }
    }

    /// In parts of at most `max_bytes`, if it has one group.
    pub fn split(self, max_bytes: usize) -> Vec<Self> {
        let panels = if self.groups > 1 {
            self.panels()
        } else {
            max_bytes / (self.chunks() * self.tile_bytes())
        };
        let (step, end) = (PANEL * panels.max(1), self.outputs.end);
        (0..end)
            .step_by(step)
            .map(|start| Self {
                outputs: start..end.min(start + step),
                ..self.clone()
            })
            .collect()
    }

    fn pack(&self, weight: &Tensor, threads: usize) -> Vec<u8> {
        let panel_bytes = self.chunks() * self.tile_bytes();
        let mut bytes = vec![0; self.panels() * panel_bytes];
        let share = self.panels().div_ceil(threads.min(1 + (bytes.len() >> 20)));
        std::thread::scope(|scope| {
            for (first, panels) in (0..)
                .step_by(share)
                .zip(bytes.chunks_mut(share * panel_bytes))
            {
                let panels = (first..).zip(panels.chunks_mut(panel_bytes));
                scope.spawn(move || {
                    panels.for_each(|(index, panel)| self.pack_panel(weight, index, panel))
                });
            }
        });
        bytes
    }

    fn pack_panel(&self, weight: &Tensor, index: usize, panel: &mut [u8]) {
        let (per_group, all_outputs) = (self.panels() / self.groups, weight.shape[0]);
        let (group, first) = (
            index / per_group,
            self.outputs.start + index % per_group * PANEL,
        );
        let mut row = vec![0.0; self.taps * self.width];
        for (line, packed) in (first..self.outputs.end.min(first + PANEL)).enumerate() {
            let output = match self.gated {
                true => packed / 2 + packed % 2 * all_outputs / 2,
                false => group * all_outputs / self.groups + packed,
            };
            weight.read(output * row.len(), &mut row);
            let chunks = (0..self.taps).flat_map(|tap| {
                row.chunks(CHUNK * self.taps)
                    .map(move |chunk| &chunk[tap..])
            });
            for (chunk, tile) in chunks.zip(panel.chunks_exact_mut(self.tile_bytes())) {
                let mut values = [0.0; CHUNK];
                match self.taps {
                    1 => values[..chunk.len()].copy_from_slice(chunk),
                    taps => values
                        .iter_mut()
                        .zip(chunk.iter().step_by(taps))
                        .for_each(|(value, &given)| *value = given),
                }
                write_line(self.format, &values, line, tile);
            }
        }
    }
}

fn write_line(format: WeightFormat, values: &[f32; CHUNK], line: usize, tile: &mut [u8]) {
    let mut put = |bytes: &[u8]| tile[line * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    match format {
        WeightFormat::F32 => put(bytemuck::cast_slice(values)),
        WeightFormat::Bf16 => put(bytemuck::cast_slice(&values.map(bf16::from_f32))),
        WeightFormat::F16 => {
            let mut narrow = [f16::ZERO; CHUNK];
            narrow.convert_from_f32_slice(values);
            put(bytemuck::cast_slice(&narrow));
        }
        WeightFormat::Q4 => {
            let (scale, levels) = q4_block(values);
            put(&std::array::from_fn::<_, { CHUNK / 2 }, _>(|at| {
                (levels[2 * at] + 8) as u8 | ((levels[2 * at + 1] + 8) as u8) << 4
            }));
            tile[TILE / 2 + 2 * line..][..2].copy_from_slice(&scale.to_le_bytes());
        }
        WeightFormat::Q8 => {
            // By their bits a NaN is the largest, so it reaches the scale.
            let largest = values
                .iter()
                .fold(0, |largest, value| value.abs().to_bits().max(largest));
            let (scale, inverse) = q8_scale(f32::from_bits(largest));
            put(&values.map(|value| (value * inverse + 128.5) as u8));
            tile[TILE + 2 * line..][..2].copy_from_slice(&scale.to_le_bytes());
        }
    }
}

impl Packed {
    pub fn weight(&self) -> WeightId {
        match self {
            Self::Matrix(Matrix { weight, .. }) | Self::Table { weight, .. } => *weight,
        }
    }

    /// Without the weight's id, which means nothing outside its model.
    pub fn form(&self) -> Self {
        let weight = WeightId(0);
        match self.clone() {
            Self::Matrix(matrix) => Self::Matrix(Matrix { weight, ..matrix }),
            Self::Table { rows, .. } => Self::Table { weight, rows },
        }
    }

    pub fn with_bytes<T>(
        &self,
        weight: &Tensor,
        threads: usize,
        take: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Matrix(matrix) => take(&matrix.pack(weight, threads)),
            Self::Table { rows, .. } => {
                let row_bytes = weight.shape[1] * weight.dtype.size();
                take(&weight.bytes()[rows.start * row_bytes..rows.end * row_bytes])
            }
        }
    }
}
