//! The vector operations that an instruction set provides to the kernels.

use crate::matmul::kernel::{Kernel, Operands, Sums, Tile};
use crate::matmul::layout::PANEL;

/// An instruction set, as operations on vectors that hold one value for each output of a panel.
///
/// # Safety
/// Every method needs the CPU to have the set's instructions, and pointers to all that it reads or
/// writes.
pub(crate) trait Vectors: Sized {
    /// An f32 for each output.
    type Floats: Copy;
    /// An i32 for each output.
    type Integers: Copy;
    /// Two 16-bit weights for each output.
    type Pairs: Copy;

    /// Calls [`compute_tile`](super::kernels::compute_tile), with the set's instructions enabled.
    unsafe fn compute_tile<const ENCODING: u8, const ROWS: usize, const PANELS: usize>(
        operands: &Operands,
        tile: &Tile,
        sums: &mut Sums,
    );

    /// The kernel for 8-bit inputs, which are used only where the set multiplies bytes.
    fn byte_kernel<const ROWS: usize, const PANELS: usize>() -> Kernel {
        unreachable!("this instruction set does not multiply bytes")
    }

    /// The same value for every output.
    unsafe fn splat(value: f32) -> Self::Floats;
    /// Loads an f32 for each output.
    unsafe fn load(at: *const f32) -> Self::Floats;
    /// Loads an f16 for each output, and widens it.
    unsafe fn load_f16(at: *const u8) -> Self::Floats;
    /// Loads a bf16 for each output, and widens it.
    unsafe fn load_bf16(at: *const u8) -> Self::Floats;
    /// Stores an f32 for each output.
    unsafe fn store(at: *mut f32, values: Self::Floats);
    /// `a × b + sum`, rounded once.
    unsafe fn multiply_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    /// Converts integer sums to floats, and multiplies them by their scales.
    unsafe fn scaled(exact: Self::Integers, scales: Self::Floats) -> Self::Floats;

    /// Loads the weights of one of a quad's four pairs. `place` is from 0 to 3.
    unsafe fn pairs<const BITS: usize>(quad: *const u8, place: usize) -> Self::Pairs;
    /// Integer sums of no terms.
    unsafe fn zeros() -> Self::Integers;
    /// Each output's dot product of its two weights with the two levels in `inputs`.
    unsafe fn dot(weights: Self::Pairs, inputs: u32) -> Self::Integers;
    /// `sum` plus [`Self::dot`].
    unsafe fn add_dot(sum: Self::Integers, weights: Self::Pairs, inputs: u32) -> Self::Integers;

    /// [`Self::add_dot`] of the levels in the word `offset + PAIR` of a row.
    #[inline(always)]
    unsafe fn add_dot_at<const PAIR: usize>(
        sum: Self::Integers,
        weights: Self::Pairs,
        row: *const u32,
        offset: usize,
    ) -> Self::Integers {
        // SAFETY: the caller's promises are the same.
        unsafe { Self::add_dot(sum, weights, *row.add(offset + PAIR)) }
    }

    /// The exact sums of a block of 8-bit weights.
    #[inline(always)]
    unsafe fn q8_sums<const ROWS: usize, const PANELS: usize>(
        weights: [*const u8; PANELS],
        levels: [*const u32; ROWS],
    ) -> [[Self::Integers; PANELS]; ROWS] {
        // SAFETY: the caller's promises are the same.
        unsafe { short_block::<Self, 8, ROWS, PANELS>(weights, levels) }
    }
}

/// The exact sums of a block of 4-bit or 8-bit weights. The loop over the pairs is unrolled, so
/// that 4-bit weights are shifted by constants. 32 products of 8 by 16 bits cannot overflow.
#[inline(always)]
pub(crate) unsafe fn short_block<
    V: Vectors,
    const BITS: usize,
    const ROWS: usize,
    const PANELS: usize,
>(
    weights: [*const u8; PANELS],
    levels: [*const u32; ROWS],
) -> [[V::Integers; PANELS]; ROWS] {
    // SAFETY: the block has 16 pairs.
    unsafe {
        let mut exact = [[V::zeros(); PANELS]; ROWS];
        macro_rules! pairs {
            ($($pair:literal)*) => {$(
                let quads = map_inline(weights, |weights| weights.add($pair / 4 * PANEL * BITS));
                add_pair::<V, BITS, ROWS, PANELS, { $pair == 0 }>(
                    &mut exact, quads, $pair % 4, levels, $pair,
                );
            )*};
        }
        pairs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        exact
    }
}

/// Adds the terms of one pair of inputs. The first pair of a block overwrites the sums instead.
#[inline(always)]
unsafe fn add_pair<
    V: Vectors,
    const BITS: usize,
    const ROWS: usize,
    const PANELS: usize,
    const IS_FIRST: bool,
>(
    exact: &mut [[V::Integers; PANELS]; ROWS],
    quads: [*const u8; PANELS],
    place: usize,
    levels: [*const u32; ROWS],
    pair: usize,
) {
    // SAFETY: the block has this pair.
    unsafe {
        let mut weights = [V::pairs::<BITS>(quads[0], place); PANELS];
        for panel in 1..PANELS {
            weights[panel] = V::pairs::<BITS>(quads[panel], place);
        }
        for row in 0..ROWS {
            let inputs = *levels[row].add(pair);
            for panel in 0..PANELS {
                let sum = &mut exact[row][panel];
                let weights = weights[panel];
                *sum = if IS_FIRST {
                    V::dot(weights, inputs)
                } else {
                    V::add_dot(*sum, weights, inputs)
                };
            }
        }
    }
}

/// As `array::map`, which is not always inlined. A call would spill every sum from its register.
#[inline(always)]
pub(crate) fn map_inline<T: Copy, U: Copy, const N: usize>(
    items: [T; N],
    change: impl Fn(T) -> U,
) -> [U; N] {
    let mut changed = [change(items[0]); N];
    for at in 1..N {
        changed[at] = change(items[at]);
    }
    changed
}
