//! What a matmul kernel is given, and what it gives back, on every instruction set.

use super::input::Input;
use super::layout::PANEL;
use super::matrix::Matrix;
use super::quantise::Quantised;
use crate::isa::CacheLevel;

/// The most rows × panels of any tile.
const MAX_TILE_SUMS: usize = 16;
/// The denominator of [`Prefetch::share`].
pub(crate) const WHOLE_SHARE: usize = 1 << 16;

/// Computes the sums of one tile.
///
/// # Safety
/// The kernel must have been chosen for this CPU, the matrix's encoding and the tile's shape.
pub(crate) type Kernel = unsafe fn(&Operands, &Tile, &mut Sums);

/// What a kernel multiplies.
///
/// For a matrix of floats, every window is inside `x.values`. For a matrix of integers, `quantised`
/// was filled for that matrix, with the rows that the tile reads.
pub(crate) struct Operands<'a> {
    pub matrix: &'a Matrix,
    pub x: Input<'a>,
    pub quantised: &'a Quantised,
}

/// The outputs that one call of a kernel computes.
pub(crate) struct Tile {
    /// The first output row.
    pub row: usize,
    pub rows: usize,
    /// The first panel.
    pub panel: usize,
    pub panels: usize,
    /// The tile's panels are this far apart, so that each is its own long stream from memory.
    pub panel_step: usize,
    pub prefetch: Prefetch,
}

/// The weights that a tile prefetches. The tiles that pass over a panel each fetch a share of the
/// next panel, which spreads the memory traffic over all their work.
pub(crate) struct Prefetch {
    /// Where to begin, in bytes from the start of the panel.
    pub lead: usize,
    /// The part of a panel to fetch, out of [`WHOLE_SHARE`].
    pub share: usize,
    pub level: CacheLevel,
}

impl Prefetch {
    /// How far the prefetching moves on when the kernel has consumed `bytes`.
    #[inline(always)]
    pub(crate) fn advance(&self, bytes: usize) -> usize {
        (bytes * self.share).div_ceil(WHOLE_SHARE)
    }
}

/// The sums of a tile, by panel and then by row.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Sums(pub [[f32; PANEL]; MAX_TILE_SUMS]);

/// The type in which a kernel multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    /// 32-bit floats, for weights in f32 and bf16.
    F32,
    /// 16-bit integers, for weights in every other format.
    I16,
}
