//! Brings a weight into the layout that the kernels read.
//!
//! A matrix is `[panel][tap][chunk]` tiles, padded with zeros. A tile is 16 outputs by 32 inputs,
//! row-major, so that a warp reads it in whole cache lines. A q8 tile holds its levels plus 128,
//! and then an f16 scale for each output. A q4 tile holds its levels plus 8, with the first in a
//! byte's low half, and then the scales.

use std::borrow::Cow;
use std::ops::Range;

use descant_backend::Tensor;
use descant_backend::quantise::{q4_block, q8_scale};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use plugin_api::{Blueprint, WeightFormat, WeightId};

/// The outputs in a tile.
pub(crate) const PANEL: usize = 16;
/// The inputs in a tile.
pub(crate) const CHUNK: usize = 32;
const TILE: usize = PANEL * CHUNK;
const SCALE_BYTES: usize = size_of::<f16>();
/// Packing gets one more thread for each this many bytes.
const BYTES_PER_THREAD: usize = 1 << 20;

/// Describes one buffer of weights.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum PackedWeight {
    Matrix(Matrix),
    /// Some rows of an embedding table. They keep the checkpoint's type, since a gather gains
    /// nothing from a finer one.
    Embedding {
        weight: WeightId,
        rows: Range<usize>,
    },
}

impl PackedWeight {
    pub fn weight(&self) -> WeightId {
        match self {
            Self::Matrix(Matrix { weight, .. }) | Self::Embedding { weight, .. } => *weight,
        }
    }

    /// The description as a key that models can share. An id means nothing outside its model.
    pub fn without_id(&self) -> Self {
        let weight = WeightId(0);
        match self.clone() {
            Self::Matrix(matrix) => Self::Matrix(Matrix { weight, ..matrix }),
            Self::Embedding { rows, .. } => Self::Embedding { weight, rows },
        }
    }

    /// The buffer's contents.
    pub fn bytes<'a>(&self, tensor: &'a Tensor, threads: usize) -> Cow<'a, [u8]> {
        match self {
            Self::Matrix(matrix) => Cow::Owned(matrix.pack(tensor, threads)),
            Self::Embedding { rows, .. } => {
                let row_bytes = tensor.shape[1] * tensor.dtype.size();
                Cow::Borrowed(&tensor.bytes()[rows.start * row_bytes..rows.end * row_bytes])
            }
        }
    }
}

/// The weight of a linear layer or a convolution, or a range of its outputs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Matrix {
    pub weight: WeightId,
    pub format: WeightFormat,
    /// The inputs of one tap.
    pub width: usize,
    pub taps: usize,
    pub groups: usize,
    /// Whether each output of the first half is followed by its partner in the second half.
    pub gated: bool,
    /// The outputs of each group that this buffer holds, counted in the packed order.
    pub outputs: Range<usize>,
}

impl Matrix {
    /// Describes a whole weight of shape `[out, in]` or `[out, in, taps]`.
    pub fn new(
        model: &Blueprint,
        weight: WeightId,
        groups: usize,
        program_format: WeightFormat,
    ) -> Self {
        let shape = model.shape_of(weight);
        Self {
            weight,
            format: model.format_of(weight, program_format),
            width: shape[1],
            taps: shape.get(2).copied().unwrap_or(1),
            groups,
            gated: false,
            outputs: 0..shape[0] / groups,
        }
    }

    /// The chunks of one output, over all taps.
    pub fn chunks(&self) -> usize {
        self.taps * self.width.div_ceil(CHUNK)
    }

    /// The panels of all groups together.
    pub fn panels(&self) -> usize {
        self.groups * self.outputs.len().div_ceil(PANEL)
    }

    pub fn tile_bytes(&self) -> usize {
        match self.format {
            WeightFormat::Q4 => TILE / 2 + SCALE_BYTES * PANEL,
            WeightFormat::Q8 => TILE + SCALE_BYTES * PANEL,
            WeightFormat::Bf16 | WeightFormat::F16 => 2 * TILE,
            WeightFormat::F32 => 4 * TILE,
        }
    }

    fn panel_bytes(&self) -> usize {
        self.chunks() * self.tile_bytes()
    }

    /// Splits the outputs into parts of at most `max_bytes`. A matrix with groups stays whole.
    pub fn split(self, max_bytes: usize) -> Vec<Self> {
        let panels_per_part = if self.groups > 1 {
            self.panels()
        } else {
            max_bytes / self.panel_bytes()
        };
        let outputs_per_part = PANEL * panels_per_part.max(1);
        let mut parts = Vec::new();
        for start in (0..self.outputs.end).step_by(outputs_per_part) {
            let outputs = start..self.outputs.end.min(start + outputs_per_part);
            parts.push(Self {
                outputs,
                ..self.clone()
            });
        }
        parts
    }

    fn pack(&self, tensor: &Tensor, threads: usize) -> Vec<u8> {
        let panel_bytes = self.panel_bytes();
        let mut bytes = vec![0; self.panels() * panel_bytes];
        let threads = threads.min(1 + bytes.len() / BYTES_PER_THREAD);
        let panels_per_thread = self.panels().div_ceil(threads);
        let shares = bytes.chunks_mut(panels_per_thread * panel_bytes);
        std::thread::scope(|scope| {
            for (thread, share) in shares.enumerate() {
                scope.spawn(move || {
                    for (index, panel) in share.chunks_mut(panel_bytes).enumerate() {
                        self.pack_panel(tensor, thread * panels_per_thread + index, panel);
                    }
                });
            }
        });
        bytes
    }

    fn pack_panel(&self, tensor: &Tensor, index: usize, panel: &mut [u8]) {
        let panels_per_group = self.panels() / self.groups;
        let all_outputs = tensor.shape[0];
        let group = index / panels_per_group;
        let first = self.outputs.start + index % panels_per_group * PANEL;
        let end = self.outputs.end.min(first + PANEL);
        let mut row = vec![0.0; self.taps * self.width];
        for (line, packed_output) in (first..end).enumerate() {
            let output = if self.gated {
                packed_output / 2 + packed_output % 2 * all_outputs / 2
            } else {
                group * all_outputs / self.groups + packed_output
            };
            tensor.read(output * row.len(), &mut row);
            let mut tiles = panel.chunks_exact_mut(self.tile_bytes());
            for tap in 0..self.taps {
                for (chunk, tile) in row.chunks(CHUNK * self.taps).zip(&mut tiles) {
                    let values = self.values_of_tap(chunk, tap);
                    write_line(self.format, &values, line, tile);
                }
            }
        }
    }

    /// Picks one tap's weights from a chunk that is stored as `[input][tap]`, and pads with zeros.
    fn values_of_tap(&self, chunk: &[f32], tap: usize) -> [f32; CHUNK] {
        let mut values = [0.0; CHUNK];
        if self.taps == 1 {
            values[..chunk.len()].copy_from_slice(chunk);
        } else {
            let weights = chunk[tap..].iter().step_by(self.taps);
            for (value, &weight) in values.iter_mut().zip(weights) {
                *value = weight;
            }
        }
        values
    }
}

/// Stores the weights of one output as line number `line` of a tile.
fn write_line(format: WeightFormat, values: &[f32; CHUNK], line: usize, tile: &mut [u8]) {
    match format {
        WeightFormat::F32 => write_entry(tile, line, bytemuck::cast_slice(values)),
        WeightFormat::Bf16 => {
            let narrow = values.map(bf16::from_f32);
            write_entry(tile, line, bytemuck::cast_slice(&narrow));
        }
        WeightFormat::F16 => {
            let mut narrow = [f16::ZERO; CHUNK];
            narrow.convert_from_f32_slice(values);
            write_entry(tile, line, bytemuck::cast_slice(&narrow));
        }
        WeightFormat::Q4 => {
            let (scale, levels) = q4_block(values);
            let pairs: [u8; CHUNK / 2] = std::array::from_fn(|pair| {
                let low = (levels[2 * pair] + 8) as u8;
                let high = (levels[2 * pair + 1] + 8) as u8;
                low | (high << 4)
            });
            write_entry(tile, line, &pairs);
            write_entry(&mut tile[TILE / 2..], line, &scale.to_le_bytes());
        }
        WeightFormat::Q8 => {
            // Compared as bits, a NaN is the largest magnitude, so it reaches the scale.
            let largest = values
                .iter()
                .map(|value| value.abs().to_bits())
                .fold(0, u32::max);
            let (scale, inverse) = q8_scale(f32::from_bits(largest));
            // The cast truncates, so the extra half rounds to the nearest level.
            let levels = values.map(|value| (value * inverse + 128.5) as u8);
            write_entry(tile, line, &levels);
            write_entry(&mut tile[TILE..], line, &scale.to_le_bytes());
        }
    }
}

/// Writes entry number `index` of an array whose entries all have the size of `entry`.
fn write_entry(array: &mut [u8], index: usize, entry: &[u8]) {
    array[index * entry.len()..][..entry.len()].copy_from_slice(entry);
}
