//! Repacks a weight into the panels that the kernels stream through.

use descant_backend::Tensor;
use descant_backend::quantise::{BLOCK, q4_block, q8_scale};
use half::{bf16, f16};

use super::layout::{Cells, Layout, PANEL, WIDE_BLOCK, block_bytes, scale_bytes};
use super::quantise::WEIGHT_NORM;
use crate::Cpu;
use crate::math::{self, inverse_or_zero};

impl Layout {
    /// Packs each group of `weight` in turn. `out` holds [`Layout::bytes`] zeros for each.
    pub fn pack(&self, cpu: &Cpu, weight: &Tensor, out: &mut [u8]) {
        out.chunks_exact_mut(self.bytes())
            .enumerate()
            .for_each(|(group, out)| self.pack_group(cpu, weight, group, out));
    }

    fn pack_group(&self, cpu: &Cpu, weight: &Tensor, group: usize, out: &mut [u8]) {
        let Self {
            cells,
            outputs,
            taps,
            width,
            panel_bytes,
            ..
        } = *self;
        let (row_len, origin) = (taps * width, group * outputs * taps * width);
        let (head, panels) = out.split_at_mut(self.gain_bytes);
        let gains = if cells == Cells::Q16 {
            self.input_gains(cpu, weight, origin)
        } else {
            Vec::new()
        };
        head[..4 * gains.len()].copy_from_slice(bytemuck::cast_slice(&gains));
        let inverse_gains: Vec<_> = gains.into_iter().map(inverse_or_zero).collect();
        cpu.split(
            &mut panels[..self.panels() * panel_bytes],
            panel_bytes,
            panel_bytes,
            #[inline(always)]
            |first, panels| {
                let mut rows = vec![0.0; PANEL * row_len];
                for (index, panel) in (first..).zip(panels.chunks_exact_mut(panel_bytes)) {
                    let (present, padding) =
                        rows.split_at_mut(PANEL.min(outputs - index * PANEL) * row_len);
                    weight.read(origin + index * PANEL * row_len, present);
                    padding.fill(0.0);
                    match cells {
                        Cells::Q4 => integer_panel::<4>(&rows, width, panel),
                        Cells::Q8 => integer_panel::<8>(&rows, width, panel),
                        Cells::Q16 => self.wide_panel(&rows, &inverse_gains, panel),
                        Cells::Bf16 => float_panel(&rows, taps, panel, |value| {
                            bf16::from_f32(value).to_ne_bytes()
                        }),
                        Cells::F32 => float_panel(&rows, taps, panel, f32::to_ne_bytes),
                    }
                }
            },
        );
    }

    /// How much each input counts, with every output given the same say. Moving that factor from the weights to the
    /// inputs keeps a channel that is loud and lightly weighted, or the reverse, from taking its block's precision.
    fn input_gains(&self, cpu: &Cpu, weight: &Tensor, origin: usize) -> Vec<f32> {
        let (mut row, mut squares) = (
            vec![0.0; self.taps * self.width],
            vec![0.0; self.taps * self.width],
        );
        cpu.isa.vectorised(
            #[inline(always)]
            || {
                for output in 0..self.outputs {
                    weight.read(origin + output * row.len(), &mut row);
                    let inverse = inverse_or_zero(math::largest_magnitude(&row));
                    squares
                        .iter_mut()
                        .zip(&row)
                        .for_each(|(sum, value)| *sum += (value * inverse) * (value * inverse));
                }
            },
        );
        squares
            .chunks_exact(self.taps)
            .map(|taps| (taps.iter().sum::<f32>() / self.outputs as f32).sqrt())
            .collect()
    }

    #[inline(always)]
    fn wide_panel(&self, rows: &[f32], inverse_gains: &[f32], panel: &mut [u8]) {
        for (index, block) in panel
            .chunks_exact_mut(block_bytes(16, self.block_len))
            .enumerate()
        {
            let (tap, first) = (index / self.blocks, index % self.blocks * self.block_len);
            let (scales, cells) = block.split_at_mut(scale_bytes(16));
            for (output, row) in rows.chunks_exact(self.taps * self.width).enumerate() {
                let values = &mut [0.0; WIDE_BLOCK][..self.block_len];
                let inputs = row[first * self.taps..]
                    .chunks_exact(self.taps)
                    .zip(&inverse_gains[first..]);
                values
                    .iter_mut()
                    .zip(inputs)
                    .for_each(|(value, (taps, inverse))| *value = taps[tap] * inverse);
                let scale = put_q16(values, output, cells.as_chunks_mut().0);
                scales.as_chunks_mut().0[output] = scale.to_ne_bytes();
            }
        }
    }
}

#[inline(always)]
fn float_panel<const N: usize>(
    rows: &[f32],
    taps: usize,
    panel: &mut [u8],
    narrow: impl Fn(f32) -> [u8; N],
) {
    let row_len = rows.len() / PANEL;
    let order = (0..taps).flat_map(|tap| (tap..row_len).step_by(taps));
    for (column, at) in panel
        .as_chunks_mut::<N>()
        .0
        .as_chunks_mut::<PANEL>()
        .0
        .iter_mut()
        .zip(order)
    {
        *column = std::array::from_fn(|output| narrow(rows[output * row_len + at]));
    }
}

#[inline(always)]
fn put_q16(values: &[f32], output: usize, cells: &mut [[u8; 4]]) -> f32 {
    let largest = math::largest_magnitude(values);
    let to_unit = inverse_or_zero(largest);
    let norm = math::sum_pairs(values, values, |value, _| {
        (value * to_unit) * (value * to_unit)
    })
    .sqrt();
    let scale = largest * (norm / WEIGHT_NORM).max(f32::from(i16::MAX).recip());
    let (inverse, mut levels) = (inverse_or_zero(scale), [0; WIDE_BLOCK]);
    levels
        .iter_mut()
        .zip(values)
        .for_each(|(level, value)| *level = (value * inverse + math::ROUNDER).to_bits() as i16);
    for (cells, pair) in cells.chunks_exact_mut(PANEL).zip(levels.as_chunks::<2>().0) {
        cells[output] = bytemuck::cast(*pair);
    }
    scale
}

#[inline(always)]
fn integer_panel<const BITS: usize>(rows: &[f32], width: usize, panel: &mut [u8]) {
    for (output, row) in rows.chunks_exact(width).enumerate() {
        for (values, block) in row
            .chunks(BLOCK)
            .zip(panel.chunks_exact_mut(block_bytes(BITS, BLOCK)))
        {
            let mut padded = [0.0; BLOCK];
            padded[..values.len()].copy_from_slice(values);
            let (scales, cells) = block.as_chunks_mut::<2>().0.split_at_mut(PANEL);
            let scale = if BITS == 4 {
                put_q4(&padded, output, cells)
            } else {
                put_q8(&padded, output, cells)
            };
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
            let word = (0..4).fold(0, |word, pair| {
                word | (levels[2 * pair + side] as u16 & 15) << (4 * pair)
            });
            cells[2 * (quad * PANEL + output) + side] = word.to_ne_bytes();
        }
    }
    scale
}
