//! The inputs of a q8 or q4 product, as 16-bit integers with a scale for each block of a row.
//!
//! On AVX2, 16-bit inputs multiply as fast as 8-bit ones, which need a sign trick to avoid saturating. They also
//! leave an outlier's neighbours their precision, so the only error that counts is the weights' rounding.

use super::{BLOCK, Windows};
use crate::{Cpu, math};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct InputBlock {
    pub levels: [i16; BLOCK],
    pub scale: f32,
}

#[derive(Default)]
pub struct Quantised {
    blocks: Vec<InputBlock>,
    blocks_per_row: usize,
}

impl Quantised {
    pub(super) fn fill(&mut self, cpu: &Cpu, x: Windows, width: usize) {
        let per_row = width.div_ceil(BLOCK);
        self.blocks_per_row = per_row;
        self.blocks.resize(x.starts.len() * per_row, InputBlock::default());
        cpu.split(
            &mut self.blocks,
            per_row,
            width,
            #[inline(always)]
            |first, rows| {
                for (row, &start) in rows.chunks_exact_mut(per_row).zip(&x.starts[first..]) {
                    let (whole, rest) = x.values[start..][..width].as_chunks::<BLOCK>();
                    for (block, values) in row.iter_mut().zip(whole) {
                        block.set(values);
                    }
                    if !rest.is_empty() {
                        row[whole.len()].set(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0.0)));
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[InputBlock] {
        &self.blocks[row * self.blocks_per_row..][..self.blocks_per_row]
    }
}

impl InputBlock {
    /// A value that is not finite makes the scale so, and with it every sum.
    #[inline(always)]
    fn set(&mut self, values: &[f32; BLOCK]) {
        self.scale = math::largest_magnitude(values) / f32::from(i16::MAX);
        let inverse = if self.scale < f32::MIN_POSITIVE { 0.0 } else { self.scale.recip() };
        for (level, value) in self.levels.iter_mut().zip(values) {
            *level = (value * inverse + math::ROUNDER).to_bits() as i16;
        }
    }
}
