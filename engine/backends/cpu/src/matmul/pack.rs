//! Repacks a weight into the panels that the kernels stream through.

use std::ops::Range;

use descant_backend::Tensor;
use descant_backend::quantise::{q4_block, q8_scale};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use plugin_api::{Result, WeightFormat};

use super::{BLOCK, Element, PANEL, block_bytes};
use crate::arena::{Arena, Block};
use crate::{Cpu, math};

/// A float panel is `[tap][input][output]`. A panel of integers has one tap, and is a run of blocks. Both are padded with zeros.
pub struct Matrix {
    pub(super) format: WeightFormat,
    pub(super) outputs: usize,
    pub(super) taps: usize,
    /// The inputs of one tap.
    pub(super) width: usize,
    pub(super) panel_bytes: usize,
    pub(super) data: Block,
}

impl Matrix {
    /// Packs some of the outputs of `weight`, which is `[out, in]` or `[out, in, taps]`.
    pub fn pack(
        cpu: &Cpu,
        arena: &mut Arena,
        weight: &Tensor,
        outputs: Range<usize>,
        format: WeightFormat,
    ) -> Result<Self> {
        let (width, taps) = (weight.shape[1], weight.shape.get(2).copied().unwrap_or(1));
        let panel_bytes = match format {
            WeightFormat::Q4 => width.div_ceil(BLOCK) * block_bytes(4),
            WeightFormat::Q8 => width.div_ceil(BLOCK) * block_bytes(8),
            WeightFormat::Bf16 | WeightFormat::F16 => 2 * taps * width * PANEL,
            WeightFormat::F32 => 4 * taps * width * PANEL,
        };
        let mut data = arena.allocate(outputs.len().div_ceil(PANEL) * panel_bytes)?;
        let row_len = taps * width;
        cpu.split(
            data.bytes_mut(),
            panel_bytes,
            panel_bytes,
            #[inline(always)]
            |first, panels| {
                let (mut rows, mut transposed) = (vec![0.0; PANEL * row_len], Vec::new());
                for (index, panel) in (first..).zip(panels.chunks_exact_mut(panel_bytes)) {
                    let start = outputs.start + index * PANEL;
                    let (present, padding) = rows.split_at_mut(PANEL.min(outputs.end - start) * row_len);
                    weight.read(start * row_len, present);
                    padding.fill(0.0);
                    match format {
                        WeightFormat::Q4 => integer_panel::<4>(&rows, width, panel),
                        WeightFormat::Q8 => integer_panel::<8>(&rows, width, panel),
                        WeightFormat::Bf16 => float_panel::<bf16>(&rows, taps, &mut transposed, panel),
                        WeightFormat::F16 => float_panel::<f16>(&rows, taps, &mut transposed, panel),
                        WeightFormat::F32 => float_panel::<f32>(&rows, taps, &mut transposed, panel),
                    }
                }
            },
        );
        Ok(Self { format, outputs: outputs.len(), taps, width, panel_bytes, data })
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes().len()
    }

    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub(super) fn panel(&self, index: usize) -> &[u8] {
        &self.data.bytes()[index * self.panel_bytes..][..self.panel_bytes]
    }
}

#[inline(always)]
fn float_panel<E: Element>(rows: &[f32], taps: usize, transposed: &mut Vec<f32>, panel: &mut [u8]) {
    let row_len = rows.len() / PANEL;
    transposed.resize(rows.len(), 0.0);
    let order = (0..taps).flat_map(|tap| (tap..row_len).step_by(taps));
    for (column, at) in transposed.as_chunks_mut::<PANEL>().0.iter_mut().zip(order) {
        *column = std::array::from_fn(|output| rows[output * row_len + at]);
    }
    E::narrow(transposed, bytemuck::cast_slice_mut(panel));
}

#[inline(always)]
fn integer_panel<const BITS: usize>(rows: &[f32], width: usize, panel: &mut [u8]) {
    for (output, row) in rows.chunks_exact(width).enumerate() {
        for (values, block) in row.chunks(BLOCK).zip(panel.chunks_exact_mut(block_bytes(BITS))) {
            let mut padded = [0.0; BLOCK];
            padded[..values.len()].copy_from_slice(values);
            let (scales, cells) = block.as_chunks_mut::<2>().0.split_at_mut(PANEL);
            let scale = if BITS == 4 { put_q4(&padded, output, cells) } else { put_q8(&padded, output, cells) };
            scales[output] = scale.to_ne_bytes();
        }
    }
}

#[inline(always)]
fn put_q8(values: &[f32; BLOCK], output: usize, cells: &mut [[u8; 2]]) -> f16 {
    let (scale, inverse) = q8_scale(math::largest_magnitude(values));
    let mut levels = [0; BLOCK];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = (value * inverse + math::ROUNDER).to_bits() as u8;
    }
    for (pair, levels) in levels.as_chunks::<2>().0.iter().enumerate() {
        cells[pair * PANEL + output] = *levels;
    }
    scale
}

#[inline(always)]
fn put_q4(values: &[f32; BLOCK], output: usize, cells: &mut [[u8; 2]]) -> f16 {
    let (scale, levels) = q4_block(values);
    for (quad, levels) in levels.as_chunks::<8>().0.iter().enumerate() {
        for side in 0..2 {
            let word = (0..4).fold(0, |word, pair| word | (levels[2 * pair + side] as u16 & 15) << (4 * pair));
            cells[2 * (quad * PANEL + output) + side] = word.to_ne_bytes();
        }
    }
    scale
}

impl Element for f32 {
    const FORMAT: WeightFormat = WeightFormat::F32;

    fn narrow(values: &[f32], out: &mut [Self]) {
        out.copy_from_slice(values);
    }

    #[inline(always)]
    fn widen(packed: &[Self], out: &mut [f32]) {
        out.copy_from_slice(packed);
    }
}

macro_rules! half_element {
    ($type:ty, $format:ident) => {
        impl Element for $type {
            const FORMAT: WeightFormat = WeightFormat::$format;

            fn narrow(values: &[f32], out: &mut [Self]) {
                out.convert_from_f32_slice(values);
            }

            #[inline(always)]
            fn widen(packed: &[Self], out: &mut [f32]) {
                packed.convert_to_f32_slice(out);
            }
        }
    };
}

half_element!(f16, F16);
half_element!(bf16, Bf16);
