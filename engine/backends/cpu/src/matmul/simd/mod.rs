//! The kernels, written once over vectors that are a panel wide. A tile's sums stay in registers.

#![allow(unsafe_code)]
// The indices of these fixed loops name registers.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
mod peak;

use descant_backend::quantise::BLOCK;

use super::layout::{Cells, PANEL, QUAD, block_bytes, scale_bytes};
use super::{Kernel, Operands, Sums, Tile};
use crate::isa::prefetch;

/// Of one quad of a panel, at 16 bits.
const QUAD_BYTES: usize = 2 * QUAD * PANEL;

/// One value for each output of a panel.
///
/// # Safety
/// Every method needs the CPU to have the set's instructions, and pointers to all that it reads or writes.
pub trait Vectors: Sized {
    type Floats: Copy;
    type Integers: Copy;
    /// Two 16-bit weights for each output.
    type Pairs: Copy;

    /// Calls [`tile`], with the set's instructions enabled.
    unsafe fn tile<const CELLS: u8, const ROWS: usize, const PANELS: usize>(
        of: &Operands,
        at: &Tile,
        sums: &mut Sums,
    );

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn load(at: *const f32) -> Self::Floats;
    unsafe fn load_f16(at: *const u8) -> Self::Floats;
    unsafe fn load_bf16(at: *const u8) -> Self::Floats;
    unsafe fn store(at: *mut f32, values: Self::Floats);
    /// `a × b + sum`, rounded once.
    unsafe fn multiply_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    unsafe fn scaled(exact: Self::Integers, scales: Self::Floats) -> Self::Floats;

    /// The weights of one of the four pairs of a quad.
    unsafe fn pairs<const BITS: usize>(quad: *const u8, place: usize) -> Self::Pairs;
    unsafe fn zeros() -> Self::Integers;
    /// `inputs` are two levels.
    unsafe fn dot(weights: Self::Pairs, inputs: u32) -> Self::Integers;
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

fn kernel<V: Vectors, const ROWS: usize, const PANELS: usize>(cells: Cells) -> Kernel {
    match cells {
        Cells::Q4 => V::tile::<{ Cells::Q4 as u8 }, ROWS, PANELS>,
        Cells::Q8 => V::tile::<{ Cells::Q8 as u8 }, ROWS, PANELS>,
        Cells::Q16 => V::tile::<{ Cells::Q16 as u8 }, ROWS, PANELS>,
        Cells::Bf16 => V::tile::<{ Cells::Bf16 as u8 }, ROWS, PANELS>,
        Cells::F32 => V::tile::<{ Cells::F32 as u8 }, ROWS, PANELS>,
    }
}

/// Defines a set's `kernel`, for these rows and panels.
macro_rules! tile_shapes {
    ($set:ident $(<$flag:ident>)?: $(($rows:literal, $panels:literal)),*) => {
        pub fn kernel$(<const $flag: bool>)?(cells: crate::matmul::Cells, rows: usize, panels: usize) -> crate::matmul::Kernel {
            fn of_set<V: Vectors>(cells: crate::matmul::Cells, rows: usize, panels: usize) -> crate::matmul::Kernel {
                match (rows, panels) {
                    $(($rows, $panels) => super::kernel::<V, $rows, $panels>(cells),)*
                    shape => unreachable!("no kernel for a tile of {shape:?}"),
                }
            }
            of_set::<$set$(<$flag>)?>(cells, rows, panels)
        }
    };
}
use tile_shapes;

#[inline(always)]
unsafe fn tile<V: Vectors, const CELLS: u8, const ROWS: usize, const PANELS: usize>(
    of: &Operands,
    at: &Tile,
    sums: &mut Sums,
) {
    let panels =
        std::array::from_fn(|panel| of.matrix.panel(at.panel + panel * at.panel_step).as_ptr());
    let starts = *of.x.starts[at.row..]
        .first_chunk()
        .expect("a tile is inside its product");
    let sums = sums.0[..ROWS * PANELS].as_flattened_mut().as_mut_ptr();
    // SAFETY: the promises of a `Kernel`'s caller.
    unsafe {
        match CELLS {
            _ if CELLS == Cells::Q4 as u8 => {
                short_integers::<V, 4, ROWS, PANELS>(of, at, starts, panels, sums)
            }
            _ if CELLS == Cells::Q8 as u8 => {
                short_integers::<V, 8, ROWS, PANELS>(of, at, starts, panels, sums)
            }
            _ if CELLS == Cells::Q16 as u8 => {
                wide_integers::<V, ROWS, PANELS>(of, at, starts, panels, sums)
            }
            _ if CELLS == Cells::Bf16 as u8 => {
                floats::<V, 2, ROWS, PANELS>(of, at, starts, panels, sums)
            }
            _ => floats::<V, 4, ROWS, PANELS>(of, at, starts, panels, sums),
        }
    }
}

#[inline(always)]
unsafe fn floats<V: Vectors, const BYTES: usize, const ROWS: usize, const PANELS: usize>(
    of: &Operands,
    at: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let (x, layout) = (of.x, &of.matrix.layout);
    let (advance, mut ahead) = (
        at.prefetch.advance(PANEL * BYTES),
        each(panels, |p| p.wrapping_add(at.prefetch.lead)),
    );
    // SAFETY: a panel holds `taps × width` steps, and each window `width` values at each tap.
    unsafe {
        let mut totals = [[V::splat(0.0); PANELS]; ROWS];
        for tap in 0..layout.taps {
            let rows = each(starts, |start| {
                x.values
                    .as_ptr()
                    .add((start + tap * x.dilation) * x.row_len)
            });
            for input in 0..layout.width {
                for panel in 0..PANELS {
                    prefetch(ahead[panel]);
                    ahead[panel] = ahead[panel].wrapping_add(advance);
                    let weights = if BYTES == 2 {
                        V::load_bf16(panels[panel])
                    } else {
                        V::load(panels[panel].cast())
                    };
                    panels[panel] = panels[panel].add(PANEL * BYTES);
                    for row in 0..ROWS {
                        let value = V::splat(*rows[row].add(input));
                        totals[row][panel] = V::multiply_add(value, weights, totals[row][panel]);
                    }
                }
            }
        }
        store_totals::<V, ROWS, PANELS>(totals, sums);
    }
}

/// For 4-bit and 8-bit weights.
#[inline(always)]
unsafe fn short_integers<V: Vectors, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    of: &Operands,
    at: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let layout = &of.matrix.layout;
    let bytes = block_bytes(BITS, BLOCK);
    let mut ahead = each(panels, |p| p.wrapping_add(at.prefetch.lead));
    let advance = at.prefetch.advance(bytes);
    // SAFETY: a panel holds `taps × blocks` blocks, a row of inputs `blocks`, and `quantised` each tap's row.
    unsafe {
        for sum in 0..ROWS * PANELS {
            V::store(sums.add(sum * PANEL), V::splat(0.0));
        }
        for tap in 0..layout.taps {
            let rows = each(starts, |start| {
                of.quantised.row_address(start + tap * of.x.dilation)
            });
            for block in 0..layout.blocks {
                let inputs = each(rows, |row| row.add(block * (1 + BLOCK / 2)));
                let weights = each(panels, |p| p.add(scale_bytes(BITS)));
                let levels = each(inputs, |input| input.add(1));
                for line in 0..advance.div_ceil(64) {
                    for panel in 0..PANELS {
                        prefetch(ahead[panel].wrapping_add(64 * line));
                    }
                }
                let exact = match BITS {
                    8 => V::q8_sums(weights, levels),
                    _ => short_block::<V, BITS, ROWS, PANELS>(weights, levels),
                };
                for panel in 0..PANELS {
                    let scales = V::load_f16(panels[panel]);
                    for row in 0..ROWS {
                        let (sum, scale) = (
                            sums.add((panel * ROWS + row) * PANEL),
                            f32::from_bits(*inputs[row]),
                        );
                        let term = V::scaled(exact[row][panel], scales);
                        V::store(sum, V::multiply_add(term, V::splat(scale), V::load(sum)));
                    }
                    (panels[panel], ahead[panel]) =
                        (panels[panel].add(bytes), ahead[panel].wrapping_add(advance));
                }
            }
        }
    }
}

/// For 16-bit weights. A narrow convolution has few products in a block, so the work between blocks is kept small: one
/// loop takes the blocks of all the taps, and one offset serves all the rows.
#[inline(always)]
unsafe fn wide_integers<V: Vectors, const ROWS: usize, const PANELS: usize>(
    of: &Operands,
    at: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let layout = &of.matrix.layout;
    let rows = each(starts, |start| of.quantised.row_address(start));
    let words_between_taps = (of.x.dilation - 1) * of.quantised.row_words();
    let mut ahead = each(panels, |p| p.wrapping_add(at.prefetch.lead));
    let advance = at.prefetch.advance(QUAD_BYTES);
    // SAFETY: a panel holds `taps × blocks` blocks, a row of inputs `blocks`, and `quantised` each tap's row.
    unsafe {
        let mut totals = [[V::splat(0.0); PANELS]; ROWS];
        let mut offset = 0;
        let mut blocks_left_in_tap = layout.blocks;
        for _ in 0..layout.taps * layout.blocks {
            let weight_scales = panels;
            let scale_offset = offset;
            panels = each(panels, |p| p.add(scale_bytes(16)));
            offset += 1;
            let mut exact = [[V::zeros(); PANELS]; ROWS];
            for _ in 0..layout.block_len / QUAD {
                prefetch_quad(&mut ahead, advance);
                add_wide_pair::<V, ROWS, PANELS, 0>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 1>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 2>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 3>(&mut exact, panels, rows, offset);
                panels = each(panels, |p| p.add(QUAD_BYTES));
                offset += QUAD / 2;
            }
            for panel in 0..PANELS {
                ahead[panel] = ahead[panel].wrapping_add(advance / 4);
                let scales = V::load(weight_scales[panel].cast());
                for row in 0..ROWS {
                    let scale = V::splat(f32::from_bits(*rows[row].add(scale_offset)));
                    let term = V::scaled(exact[row][panel], scales);
                    totals[row][panel] = V::multiply_add(term, scale, totals[row][panel]);
                }
            }
            blocks_left_in_tap -= 1;
            if blocks_left_in_tap == 0 {
                blocks_left_in_tap = layout.blocks;
                offset += words_between_taps;
            }
        }
        store_totals::<V, ROWS, PANELS>(totals, sums);
    }
}

/// Adds the products of one of a quad's pairs. The quad's levels are at `offset` in each row.
#[inline(always)]
unsafe fn add_wide_pair<V: Vectors, const ROWS: usize, const PANELS: usize, const PAIR: usize>(
    exact: &mut [[V::Integers; PANELS]; ROWS],
    quads: [*const u8; PANELS],
    rows: [*const u32; ROWS],
    offset: usize,
) {
    // SAFETY: the block has this quad.
    unsafe {
        let mut weights = [V::pairs::<16>(quads[0], PAIR); PANELS];
        for panel in 1..PANELS {
            weights[panel] = V::pairs::<16>(quads[panel], PAIR);
        }
        for row in 0..ROWS {
            for panel in 0..PANELS {
                exact[row][panel] =
                    V::add_dot_at::<PAIR>(exact[row][panel], weights[panel], rows[row], offset);
            }
        }
    }
}

/// Fetches this tile's share of the lines that follow, which is one line at most where four tiles share the work.
#[inline(always)]
fn prefetch_quad<const PANELS: usize>(ahead: &mut [*const u8; PANELS], advance: usize) {
    for ahead in ahead {
        prefetch(*ahead);
        if advance > 64 {
            for line in 1..QUAD_BYTES / 64 {
                prefetch(ahead.wrapping_add(64 * line));
            }
        }
        *ahead = ahead.wrapping_add(advance);
    }
}

#[inline(always)]
unsafe fn store_totals<V: Vectors, const ROWS: usize, const PANELS: usize>(
    totals: [[V::Floats; PANELS]; ROWS],
    sums: *mut f32,
) {
    for row in 0..ROWS {
        for panel in 0..PANELS {
            // SAFETY: `sums` has room for the tile.
            unsafe { V::store(sums.add((panel * ROWS + row) * PANEL), totals[row][panel]) };
        }
    }
}

/// Unrolled, so that 4-bit weights are shifted by constants. 32 products of 8 by 16 bits cannot overflow.
#[inline(always)]
unsafe fn short_block<V: Vectors, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    weights: [*const u8; PANELS],
    levels: [*const u32; ROWS],
) -> [[V::Integers; PANELS]; ROWS] {
    // SAFETY: the block has 16 pairs.
    unsafe {
        let mut exact = [[V::zeros(); PANELS]; ROWS];
        macro_rules! pairs {
            ($($pair:literal)*) => {$(
                let quads = each(weights, |weights| weights.add($pair / 4 * PANEL * BITS));
                add_pair::<V, BITS, ROWS, PANELS, { $pair == 0 }>(&mut exact, quads, $pair % 4, levels, $pair);
            )*};
        }
        pairs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        exact
    }
}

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
                let (sum, weights) = (&mut exact[row][panel], weights[panel]);
                *sum = if IS_FIRST {
                    V::dot(weights, inputs)
                } else {
                    V::add_dot(*sum, weights, inputs)
                };
            }
        }
    }
}

/// `array::map` is not always inlined, and a call spills every sum.
#[inline(always)]
fn each<T: Copy, U: Copy, const N: usize>(items: [T; N], change: impl Fn(T) -> U) -> [U; N] {
    let mut changed = [change(items[0]); N];
    for at in 1..N {
        changed[at] = change(items[at]);
    }
    changed
}
