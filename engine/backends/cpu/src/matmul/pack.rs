//! Repacks a weight into the panels that the kernels stream through.

use descant_backend::Tensor;
use descant_backend::quantise::{BLOCK, q4_block, q8_scale};
use half::{bf16, f16};

use super::layout::{
    Encoding, Layout, PANEL, QUAD, WEIGHT_OFFSET, WIDE_BLOCK, block_bytes, scale_bytes,
};
use super::quantise::{LARGEST_NORM, LARGEST_WIDE_LEVEL};
use crate::math::{self, inverse_or_zero};
use crate::workers::Workers;

impl Layout {
    /// Packs each group of `weight` in turn. `out` holds [`Layout::bytes`] zeros for each group.
    pub(crate) fn pack(&self, workers: &Workers, weight: &Tensor, out: &mut [u8]) {
        for (group, out) in out.chunks_exact_mut(self.bytes()).enumerate() {
            self.pack_group(workers, weight, group, out);
        }
    }

    fn pack_group(&self, workers: &Workers, weight: &Tensor, group: usize, out: &mut [u8]) {
        let row_len = self.taps * self.width;
        let group_start = group * self.outputs * row_len;
        let (gain_bytes, panels) = out.split_at_mut(self.gain_bytes);
        let gains = if self.encoding == Encoding::Q16 {
            self.input_gains(workers, weight, group_start)
        } else {
            Vec::new()
        };
        gain_bytes[..size_of_val(&gains[..])].copy_from_slice(bytemuck::cast_slice(&gains));
        let inverse_gains: Vec<_> = gains.into_iter().map(inverse_or_zero).collect();
        workers.split(
            &mut panels[..self.panels() * self.panel_bytes],
            self.panel_bytes,
            self.panel_bytes,
            #[inline(always)]
            |first_panel, panels| {
                let mut rows = vec![0.0; PANEL * row_len];
                for (index, panel) in (first_panel..).zip(panels.chunks_exact_mut(self.panel_bytes))
                {
                    let outputs = PANEL.min(self.outputs - index * PANEL);
                    let (present, padding) = rows.split_at_mut(outputs * row_len);
                    weight.read(group_start + index * PANEL * row_len, present);
                    padding.fill(0.0);
                    self.pack_panel(&rows, &inverse_gains, panel);
                }
            },
        );
    }

    /// `rows` holds the weights of the panel's outputs, as `[output][input][tap]`.
    #[inline(always)]
    fn pack_panel(&self, rows: &[f32], inverse_gains: &[f32], panel: &mut [u8]) {
        let to_bf16 = |value| bf16::from_f32(value).to_ne_bytes();
        match self.encoding {
            Encoding::Q4 => pack_short_integers::<4>(rows, self.width, panel),
            Encoding::Q8 => pack_short_integers::<8>(rows, self.width, panel),
            Encoding::Q8ByQ8 => pack_unsigned_fours(rows, self.width, panel),
            Encoding::Q16 => self.pack_wide_integers(rows, inverse_gains, panel),
            Encoding::Bf16 => pack_floats(rows, self.taps, panel, to_bf16),
            Encoding::F32 => pack_floats(rows, self.taps, panel, f32::to_ne_bytes),
        }
    }

    /// The RMS of each input's weights, after every output's weights are scaled to a peak of 1.
    ///
    /// That factor is moved from the weights to the inputs. So a channel that is loud and lightly
    /// weighted, or the reverse, does not take the precision of the other channels in its block.
    fn input_gains(&self, workers: &Workers, weight: &Tensor, group_start: usize) -> Vec<f32> {
        let mut row = vec![0.0; self.taps * self.width];
        let mut squares = vec![0.0; self.taps * self.width];
        workers.isa.vectorised(
            #[inline(always)]
            || {
                for output in 0..self.outputs {
                    weight.read(group_start + output * row.len(), &mut row);
                    let inverse = inverse_or_zero(math::largest_magnitude(&row));
                    for (sum, value) in squares.iter_mut().zip(&row) {
                        *sum += (value * inverse) * (value * inverse);
                    }
                }
            },
        );
        squares
            .chunks_exact(self.taps)
            .map(|taps| (taps.iter().sum::<f32>() / self.outputs as f32).sqrt())
            .collect()
    }

    /// Packs a panel of 16-bit weights.
    #[inline(always)]
    fn pack_wide_integers(&self, rows: &[f32], inverse_gains: &[f32], panel: &mut [u8]) {
        let blocks = panel.chunks_exact_mut(block_bytes(16, self.block_len));
        for (index, block) in blocks.enumerate() {
            let tap = index / self.blocks;
            let first_input = index % self.blocks * self.block_len;
            let (scales, pairs) = block.split_at_mut(scale_bytes(16));
            for (output, row) in rows.chunks_exact(self.taps * self.width).enumerate() {
                let values = &mut [0.0; WIDE_BLOCK][..self.block_len];
                let inputs = row[first_input * self.taps..]
                    .chunks_exact(self.taps)
                    .zip(&inverse_gains[first_input..]);
                for (value, (taps, inverse_gain)) in values.iter_mut().zip(inputs) {
                    *value = taps[tap] * inverse_gain;
                }
                let scale = write_q16(values, output, pairs.as_chunks_mut().0);
                scales.as_chunks_mut().0[output] = scale.to_ne_bytes();
            }
        }
    }
}

/// Packs a panel of floats that are `N` bytes long.
#[inline(always)]
fn pack_floats<const N: usize>(
    rows: &[f32],
    taps: usize,
    panel: &mut [u8],
    encode: impl Fn(f32) -> [u8; N],
) {
    let row_len = rows.len() / PANEL;
    let (weights, _) = panel.as_chunks_mut::<N>();
    let (columns, _) = weights.as_chunks_mut::<PANEL>();
    let by_tap = (0..taps).flat_map(|tap| (tap..row_len).step_by(taps));
    for (column, at) in columns.iter_mut().zip(by_tap) {
        *column = std::array::from_fn(|output| encode(rows[output * row_len + at]));
    }
}

/// Packs a panel of 4-bit or 8-bit weights, which have one tap.
#[inline(always)]
fn pack_short_integers<const BITS: usize>(rows: &[f32], width: usize, panel: &mut [u8]) {
    for (output, row) in rows.chunks_exact(width).enumerate() {
        let blocks = panel.chunks_exact_mut(block_bytes(BITS, BLOCK));
        for (values, block) in row.chunks(BLOCK).zip(blocks) {
            let mut padded = [0.0; BLOCK];
            padded[..values.len()].copy_from_slice(values);
            let (scales, words) = block.as_chunks_mut::<2>().0.split_at_mut(PANEL);
            let scale = if BITS == 4 {
                write_q4(&padded, output, words)
            } else {
                write_q8(&padded, output, words)
            };
            scales[output] = scale.to_ne_bytes();
        }
    }
}

/// Packs a panel of 8-bit weights for 8-bit inputs.
#[inline(always)]
fn pack_unsigned_fours(rows: &[f32], width: usize, panel: &mut [u8]) {
    for (output, row) in rows.chunks_exact(width).enumerate() {
        let blocks = panel.chunks_exact_mut(block_bytes(8, BLOCK));
        for (values, block) in row.as_chunks().0.iter().zip(blocks) {
            let (scales, fours) = block.split_at_mut(scale_bytes(8));
            let (scale, levels) = q8_levels(values);
            scales.as_chunks_mut().0[output] = scale.to_ne_bytes();
            for (index, four) in levels.as_chunks::<4>().0.iter().enumerate() {
                let unsigned = four.map(|level| level.wrapping_add(WEIGHT_OFFSET as u8));
                fours.as_chunks_mut().0[index * PANEL + output] = unsigned;
            }
        }
    }
}

/// The scale of a block of 8-bit weights, and its levels in two's complement.
#[inline(always)]
fn q8_levels(values: &[f32; BLOCK]) -> (f16, [u8; BLOCK]) {
    let (scale, inverse) = q8_scale(math::largest_magnitude(values));
    let mut levels = [0; BLOCK];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = (value * inverse + math::ROUNDER).to_bits() as u8;
    }
    (scale, levels)
}

/// Writes one output's levels into a block, and returns their scale. The scale keeps the levels'
/// norm within [`LARGEST_NORM`], and each level within [`LARGEST_WIDE_LEVEL`].
#[inline(always)]
fn write_q16(values: &[f32], output: usize, pairs: &mut [[u8; 4]]) -> f32 {
    let largest = math::largest_magnitude(values);
    let to_unit = inverse_or_zero(largest);
    let energy = math::sum_pairs(values, values, |value, _| {
        (value * to_unit) * (value * to_unit)
    });
    let scale = largest * (energy.sqrt() / LARGEST_NORM).max(LARGEST_WIDE_LEVEL.recip());
    let inverse = inverse_or_zero(scale);
    let mut levels = [0; WIDE_BLOCK];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = (value * inverse + math::ROUNDER).to_bits() as i16;
    }
    for (outputs, pair) in pairs.chunks_exact_mut(PANEL).zip(levels.as_chunks::<2>().0) {
        outputs[output] = bytemuck::cast(*pair);
    }
    scale
}

/// Writes one output's levels into a block, and returns their scale.
#[inline(always)]
fn write_q8(values: &[f32; BLOCK], output: usize, pairs: &mut [[u8; 2]]) -> f16 {
    let (scale, levels) = q8_levels(values);
    for (pair, levels) in levels.as_chunks::<2>().0.iter().enumerate() {
        pairs[pair * PANEL + output] = *levels;
    }
    scale
}

/// Writes one output's levels into a block, and returns their scale.
#[inline(always)]
fn write_q4(values: &[f32; BLOCK], output: usize, words: &mut [[u8; 2]]) -> f16 {
    let (scale, levels) = q4_block(values);
    for (quad, levels) in levels.as_chunks::<QUAD>().0.iter().enumerate() {
        for side in 0..2 {
            let mut word = 0;
            for pair in 0..QUAD / 2 {
                let nibble = levels[2 * pair + side] as u16 & 0xf;
                word |= nibble << (4 * pair);
            }
            words[2 * (quad * PANEL + output) + side] = u16::to_ne_bytes(word);
        }
    }
    scale
}
