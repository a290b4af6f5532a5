//! The kernels, written once over vectors that are a panel wide. A tile's sums stay in registers.
//!
//! In each kernel, `starts` holds the first input row of each of the tile's rows, `panels` points
//! at the next weights of each panel, and `ahead` at the next weights to prefetch.

use descant_backend::quantise::BLOCK;

use super::vectors::{Vectors, map_inline, short_block};
use crate::isa::{CACHE_LINE, CacheLevel, prefetch_into};
use crate::matmul::kernel::{Kernel, Operands, Sums, Tile};
use crate::matmul::layout::{Encoding, INPUT_HEADER_WORDS, PANEL, QUAD, block_bytes, scale_bytes};

/// The bytes of one quad of a panel, at 16 bits.
pub(super) const QUAD_BYTES: usize = 2 * QUAD * PANEL;

/// The kernel of one instruction set and tile shape, for an encoding.
pub(crate) fn kernel<V: Vectors, const ROWS: usize, const PANELS: usize>(
    encoding: Encoding,
) -> Kernel {
    match encoding {
        Encoding::Q4 => V::compute_tile::<{ Encoding::Q4 as u8 }, ROWS, PANELS>,
        Encoding::Q8 => V::compute_tile::<{ Encoding::Q8 as u8 }, ROWS, PANELS>,
        Encoding::Q8ByQ8 => V::byte_kernel::<ROWS, PANELS>(),
        Encoding::Q16 => V::compute_tile::<{ Encoding::Q16 as u8 }, ROWS, PANELS>,
        Encoding::Bf16 => V::compute_tile::<{ Encoding::Bf16 as u8 }, ROWS, PANELS>,
        Encoding::F32 => V::compute_tile::<{ Encoding::F32 as u8 }, ROWS, PANELS>,
    }
}

/// Picks the kernel for a tile's rows and panels, from the shapes that an instruction set lists.
macro_rules! select_kernel {
    ($set:ty, $encoding:expr, $shape:expr, [$(($rows:literal, $panels:literal)),* $(,)?]) => {
        match $shape {
            $(($rows, $panels) => {
                $crate::matmul::simd::kernels::kernel::<$set, $rows, $panels>($encoding)
            })*
            shape => unreachable!("no kernel for a tile of {shape:?}"),
        }
    };
}
pub(super) use select_kernel;

/// The body of every kernel. `ENCODING` is an [`Encoding`] as a number.
///
/// # Safety
/// The conditions are those of a [`Kernel`].
#[inline(always)]
pub(crate) unsafe fn compute_tile<
    V: Vectors,
    const ENCODING: u8,
    const ROWS: usize,
    const PANELS: usize,
>(
    operands: &Operands,
    tile: &Tile,
    sums: &mut Sums,
) {
    let panels = std::array::from_fn(|panel| {
        operands
            .matrix
            .panel(tile.panel + panel * tile.panel_step)
            .as_ptr()
    });
    let starts = *operands.x.starts[tile.row..]
        .first_chunk()
        .expect("a tile is inside its matmul");
    let sums = sums.0[..ROWS * PANELS].as_flattened_mut().as_mut_ptr();
    // SAFETY: the promises of a `Kernel`'s caller.
    unsafe {
        if ENCODING == Encoding::Q4 as u8 {
            short_integers::<V, 4, ROWS, PANELS>(operands, tile, starts, panels, sums);
        } else if ENCODING == Encoding::Q8 as u8 {
            short_integers::<V, 8, ROWS, PANELS>(operands, tile, starts, panels, sums);
        } else if ENCODING == Encoding::Q16 as u8 {
            wide_integers::<V, ROWS, PANELS>(operands, tile, starts, panels, sums);
        } else if ENCODING == Encoding::Bf16 as u8 {
            floats::<V, 2, ROWS, PANELS>(operands, tile, starts, panels, sums);
        } else {
            floats::<V, 4, ROWS, PANELS>(operands, tile, starts, panels, sums);
        }
    }
}

/// The kernel for weights that are floats of `BYTES` bytes.
#[inline(always)]
unsafe fn floats<V: Vectors, const BYTES: usize, const ROWS: usize, const PANELS: usize>(
    operands: &Operands,
    tile: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let x = operands.x;
    let layout = &operands.matrix.layout;
    let advance = tile.prefetch.advance(PANEL * BYTES);
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    // SAFETY: a panel holds `taps × width` steps, and each window `width` values at each tap.
    unsafe {
        let mut totals = [[V::splat(0.0); PANELS]; ROWS];
        for tap in 0..layout.taps {
            let rows = map_inline(starts, |start| {
                x.values
                    .as_ptr()
                    .add((start + tap * x.dilation) * x.row_len)
            });
            for input in 0..layout.width {
                for panel in 0..PANELS {
                    prefetch_into(tile.prefetch.level, ahead[panel]);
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

/// The kernel for 4-bit and 8-bit weights.
#[inline(always)]
unsafe fn short_integers<V: Vectors, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    operands: &Operands,
    tile: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let layout = &operands.matrix.layout;
    let bytes = block_bytes(BITS, BLOCK);
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    let advance = tile.prefetch.advance(bytes);
    // SAFETY: a panel holds `taps × blocks` blocks, a row of inputs `blocks`, and `quantised` each
    // tap's row.
    unsafe {
        for sum in 0..ROWS * PANELS {
            V::store(sums.add(sum * PANEL), V::splat(0.0));
        }
        for tap in 0..layout.taps {
            let rows = map_inline(starts, |start| {
                operands
                    .quantised
                    .row_address(start + tap * operands.x.dilation)
            });
            for block in 0..layout.blocks {
                let inputs = map_inline(rows, |row| {
                    row.add(block * (INPUT_HEADER_WORDS + BLOCK / 2))
                });
                let weights = map_inline(panels, |panel| panel.add(scale_bytes(BITS)));
                let levels = map_inline(inputs, |input| input.add(INPUT_HEADER_WORDS));
                prefetch_share(&mut ahead, advance, bytes, tile.prefetch.level);
                let exact = if BITS == 8 {
                    V::q8_sums(weights, levels)
                } else {
                    short_block::<V, BITS, ROWS, PANELS>(weights, levels)
                };
                for panel in 0..PANELS {
                    let scales = V::load_f16(panels[panel]);
                    for row in 0..ROWS {
                        let sum = sums.add((panel * ROWS + row) * PANEL);
                        let scale = f32::from_bits(*inputs[row]);
                        let term = V::scaled(exact[row][panel], scales);
                        V::store(sum, V::multiply_add(term, V::splat(scale), V::load(sum)));
                    }
                    panels[panel] = panels[panel].add(bytes);
                }
            }
        }
    }
}

/// The kernel for 16-bit weights. A narrow convolution has few multiplications in a block, so the
/// work between blocks is kept small: one loop takes the blocks of all the taps, and one offset
/// serves all the rows.
#[inline(always)]
unsafe fn wide_integers<V: Vectors, const ROWS: usize, const PANELS: usize>(
    operands: &Operands,
    tile: &Tile,
    starts: [usize; ROWS],
    mut panels: [*const u8; PANELS],
    sums: *mut f32,
) {
    let layout = &operands.matrix.layout;
    let rows = map_inline(starts, |start| operands.quantised.row_address(start));
    let words_between_taps = (operands.x.dilation - 1) * operands.quantised.row_words();
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    let advance = tile.prefetch.advance(QUAD_BYTES);
    // SAFETY: a panel holds `taps × blocks` blocks, a row of inputs `blocks`, and `quantised` each
    // tap's row.
    unsafe {
        let mut totals = [[V::splat(0.0); PANELS]; ROWS];
        let mut offset = 0;
        let mut blocks_left_in_tap = layout.blocks;
        for _ in 0..layout.taps * layout.blocks {
            let weight_scales = panels;
            let scale_offset = offset;
            panels = map_inline(panels, |panel| panel.add(scale_bytes(16)));
            offset += INPUT_HEADER_WORDS;
            let mut exact = [[V::zeros(); PANELS]; ROWS];
            for _ in 0..layout.block_len / QUAD {
                prefetch_share(&mut ahead, advance, QUAD_BYTES, tile.prefetch.level);
                add_wide_pair::<V, ROWS, PANELS, 0>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 1>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 2>(&mut exact, panels, rows, offset);
                add_wide_pair::<V, ROWS, PANELS, 3>(&mut exact, panels, rows, offset);
                panels = map_inline(panels, |panel| panel.add(QUAD_BYTES));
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

/// Adds the terms of one of a quad's pairs. The quad's levels are at `offset` in each row.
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

/// Prefetches a tile's share of the next `bytes` of each panel, which is `advance` bytes. Most
/// tiles have a quarter or less. Each loop has a constant length and level, so that it unrolls.
#[inline(always)]
pub(super) fn prefetch_share<const PANELS: usize>(
    ahead: &mut [*const u8; PANELS],
    advance: usize,
    bytes: usize,
    level: CacheLevel,
) {
    let all_lines = bytes.div_ceil(CACHE_LINE);
    let usual_lines = all_lines / 4;
    if advance <= usual_lines * CACHE_LINE {
        prefetch_lines(CacheLevel::L2, ahead, usual_lines);
    } else if level == CacheLevel::L2 {
        prefetch_lines(CacheLevel::L2, ahead, all_lines);
    } else {
        prefetch_lines(CacheLevel::L1, ahead, all_lines);
    }
    *ahead = map_inline(*ahead, |at| at.wrapping_add(advance));
}

#[inline(always)]
fn prefetch_lines<const PANELS: usize>(
    level: CacheLevel,
    starts: &[*const u8; PANELS],
    lines: usize,
) {
    for line in 0..lines {
        for start in starts {
            prefetch_into(level, start.wrapping_add(CACHE_LINE * line));
        }
    }
}

/// Writes the sums that were kept in registers, by panel and then by row.
#[inline(always)]
pub(super) unsafe fn store_totals<V: Vectors, const ROWS: usize, const PANELS: usize>(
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
