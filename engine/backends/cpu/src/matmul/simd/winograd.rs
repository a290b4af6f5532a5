//! Kernels for Zen 5 that trade multiplications for additions, by Winograd's inner product.
//!
//! For two inputs and their weights, `(w₀ + x₁)(w₁ + x₀) = w₀x₀ + w₁x₁ + w₀w₁ + x₀x₁`. So one
//! multiplication does the work of two, once the weights' own product and the inputs' own product
//! are taken away. Each of those is shared by a whole row or column of the tile.
//!
//! Zen 5 has two vector units that multiply and two more that only add. A tile's first panel is
//! summed in this way and its second in the plain way, which keeps all four units busy. The sums
//! are integers, so they have the same bits as those of the plain kernels.

use std::arch::x86_64::*;

use descant_backend::quantise::BLOCK;

use super::avx512::Avx512;
use super::kernels::{QUAD_BYTES, prefetch_share};
use super::vectors::{Vectors, map_inline};
use crate::isa::Isa;
use crate::matmul::kernel::{Kernel, Operands, Sums, Tile};
use crate::matmul::layout::{Encoding, INPUT_HEADER_WORDS, PANEL, QUAD, block_bytes, scale_bytes};

const PANELS: usize = 2;
/// The words that one AVX-512 register holds.
const VECTOR_WORDS: usize = 16;

type Set = Avx512<true>;

/// The kernel for a tile of this shape, if there is one. Memory bounds a tile of fewer rows.
pub(crate) fn kernel(encoding: Encoding, rows: usize, panels: usize) -> Option<Kernel> {
    let kernels: [Kernel; 4] = match (encoding, panels) {
        (Encoding::Q8, PANELS) => [q8_tile::<5>, q8_tile::<6>, q8_tile::<7>, q8_tile::<8>],
        (Encoding::Q16, PANELS) => [q16_tile::<5>, q16_tile::<6>, q16_tile::<7>, q16_tile::<8>],
        _ => return None,
    };
    kernels.get(rows.checked_sub(5)?).copied()
}

/// Writes each block's correction into its header. The correction is the negative of the sum of the
/// block's `x₀x₁` products.
pub(crate) fn write_corrections(isa: Isa, words: &mut [u32], block_words: usize) {
    assert!(isa.has_avx512());
    // SAFETY: the CPU has AVX-512.
    unsafe { write_corrections_with_avx512(words, block_words) };
}

#[target_feature(enable = "avx512f,avx512bw")]
fn write_corrections_with_avx512(words: &mut [u32], block_words: usize) {
    for block in words.chunks_exact_mut(block_words) {
        let (header, levels) = block.split_at_mut(INPUT_HEADER_WORDS);
        let mut products = _mm512_setzero_si512();
        for words in levels.chunks(VECTOR_WORDS) {
            let mask = u16::MAX >> (VECTOR_WORDS - words.len());
            // SAFETY: the mask covers only the words of the chunk.
            let pairs = unsafe { _mm512_maskz_loadu_epi32(mask, words.as_ptr().cast()) };
            // Each even pair meets the pair after it, and each odd pair meets zeros.
            let next_pairs = _mm512_srli_epi64::<32>(pairs);
            products = _mm512_add_epi32(products, _mm512_madd_epi16(pairs, next_pairs));
        }
        header[1] = _mm512_reduce_add_epi32(products).wrapping_neg() as u32;
    }
}

/// The kernel for 8-bit weights.
///
/// # Safety
/// The conditions are those of a [`Kernel`].
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn q8_tile<const ROWS: usize>(operands: &Operands, tile: &Tile, sums: &mut Sums) {
    const BLOCK_BYTES: usize = block_bytes(8, BLOCK);
    let (mut panels, rows) = addresses::<ROWS>(operands, tile);
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    let advance = tile.prefetch.advance(BLOCK_BYTES);
    let sums = &mut sums.0[..ROWS * PANELS];
    sums.fill([0.0; PANEL]);
    for block in 0..operands.matrix.layout.blocks {
        prefetch_share(&mut ahead, advance, BLOCK_BYTES, tile.prefetch.level);
        let header = block * (INPUT_HEADER_WORDS + BLOCK / 2);
        // SAFETY: each panel and each row has this block, since 8-bit weights have one tap.
        unsafe {
            let mut exact = BlockSums::new(rows, header);
            let quads =
                |quad| map_inline(panels, |at| at.add(scale_bytes(8) + quad * QUAD * PANEL));
            let levels = |quad| header + INPUT_HEADER_WORDS + quad * QUAD / 2;
            exact.add_quad::<8>(quads(0), levels(0));
            exact.add_quad::<8>(quads(1), levels(1));
            exact.add_quad::<8>(quads(2), levels(2));
            exact.add_quad::<8>(quads(3), levels(3));
            exact.add_to(sums, map_inline(panels, |at| Set::load_f16(at)), header);
            panels = map_inline(panels, |at| at.add(BLOCK_BYTES));
        }
    }
}

/// The kernel for 16-bit weights.
///
/// # Safety
/// The conditions are those of a [`Kernel`].
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn q16_tile<const ROWS: usize>(operands: &Operands, tile: &Tile, sums: &mut Sums) {
    let layout = &operands.matrix.layout;
    let (mut panels, rows) = addresses::<ROWS>(operands, tile);
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    let advance = tile.prefetch.advance(QUAD_BYTES);
    let sums = &mut sums.0[..ROWS * PANELS];
    sums.fill([0.0; PANEL]);
    for tap in 0..layout.taps {
        let mut offset = tap * operands.x.dilation * operands.quantised.row_words();
        for _ in 0..layout.blocks {
            let scales = panels;
            let header = offset;
            // SAFETY: a panel holds `taps × blocks` blocks, a row of inputs `blocks`, and
            // `quantised` each tap's row.
            unsafe {
                let mut exact = BlockSums::new(rows, header);
                panels = map_inline(panels, |at| at.add(scale_bytes(16)));
                offset += INPUT_HEADER_WORDS;
                for _ in 0..layout.block_len / QUAD {
                    prefetch_share(&mut ahead, advance, QUAD_BYTES, tile.prefetch.level);
                    exact.add_quad::<16>(panels, offset);
                    panels = map_inline(panels, |at| at.add(QUAD_BYTES));
                    offset += QUAD / 2;
                }
                exact.add_to(sums, map_inline(scales, |at| Set::load(at.cast())), header);
            }
            ahead = map_inline(ahead, |at| at.wrapping_add(advance / 4));
        }
    }
}

/// Where a tile's panels begin, and its rows of input.
#[inline(always)]
fn addresses<const ROWS: usize>(
    operands: &Operands,
    tile: &Tile,
) -> ([*const u8; PANELS], [*const u32; ROWS]) {
    let panels = [tile.panel, tile.panel + tile.panel_step];
    let starts = *operands.x.starts[tile.row..]
        .first_chunk()
        .expect("a tile is inside its matmul");
    (
        map_inline(panels, |panel| operands.matrix.panel(panel).as_ptr()),
        map_inline(starts, |start| operands.quantised.row_address(start)),
    )
}

/// The integer sums of one block of a tile. They may wrap around until they are corrected.
///
/// # Safety
/// Every method needs the CPU to have VNNI, and the weights and words that it reads to exist.
struct BlockSums<const ROWS: usize> {
    rows: [*const u32; ROWS],
    /// The first panel's sums, which still hold `weight_products`.
    winograd: [__m512i; ROWS],
    weight_products: __m512i,
    /// The second panel's sums.
    plain: [__m512i; ROWS],
}

impl<const ROWS: usize> BlockSums<ROWS> {
    /// For the block that begins at the word `header` of each row.
    #[inline(always)]
    unsafe fn new(rows: [*const u32; ROWS], header: usize) -> Self {
        // SAFETY: the caller's promises.
        unsafe {
            Self {
                rows,
                winograd: map_inline(rows, |row| _mm512_set1_epi32(*row.add(header + 1) as i32)),
                weight_products: Set::zeros(),
                plain: [Set::zeros(); ROWS],
            }
        }
    }

    /// Adds the terms of a quad, whose levels are at the word `offset` of each row.
    #[inline(always)]
    unsafe fn add_quad<const BITS: usize>(&mut self, quads: [*const u8; PANELS], offset: usize) {
        // SAFETY: the caller's promises.
        unsafe {
            self.add_two_pairs::<BITS>(quads, 0, offset);
            self.add_two_pairs::<BITS>(quads, 2, offset + 2);
        }
    }

    #[inline(always)]
    unsafe fn add_two_pairs<const BITS: usize>(
        &mut self,
        quads: [*const u8; PANELS],
        place: usize,
        offset: usize,
    ) {
        // SAFETY: the caller's promises.
        unsafe {
            let first = map_inline(quads, |quad| Set::pairs::<BITS>(quad, place));
            let second = map_inline(quads, |quad| Set::pairs::<BITS>(quad, place + 1));
            self.weight_products = add_products(self.weight_products, first[0], second[0]);
            for row in 0..ROWS {
                let x0 = _mm512_set1_epi32(*self.rows[row].add(offset) as i32);
                let x1 = _mm512_set1_epi32(*self.rows[row].add(offset + 1) as i32);
                let sums = [self.winograd[row], self.plain[row]];
                [self.winograd[row], self.plain[row]] = add_terms(sums, first, second, [x0, x1]);
            }
        }
    }

    /// Scales the sums, and adds them to those of the tile.
    #[inline(always)]
    unsafe fn add_to(self, sums: &mut [[f32; PANEL]], scales: [__m512; PANELS], header: usize) {
        // SAFETY: the caller's promises.
        unsafe {
            for row in 0..ROWS {
                let input_scale = Set::splat(f32::from_bits(*self.rows[row].add(header)));
                let corrected = _mm512_sub_epi32(self.winograd[row], self.weight_products);
                for (panel, exact) in [corrected, self.plain[row]].into_iter().enumerate() {
                    let sum = sums[panel * ROWS + row].as_mut_ptr();
                    let term = Set::scaled(exact, scales[panel]);
                    Set::store(sum, Set::multiply_add(term, input_scale, Set::load(sum)));
                }
            }
        }
    }
}

/// Adds the terms of two pairs of inputs to one row's sum in each panel. This is assembly so that
/// additions and multiplications stay evenly mixed: in the compiler's order, units would be idle.
///
/// # Safety
/// The CPU must have VNNI.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn add_terms(
    [mut winograd, mut plain]: [__m512i; PANELS],
    first_weights: [__m512i; PANELS],
    second_weights: [__m512i; PANELS],
    inputs: [__m512i; 2],
) -> [__m512i; PANELS] {
    // SAFETY: the assembly touches only its operands.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {plain}, {v0}, {x0}",
            "vpaddw {x0}, {w1}, {x0}",
            "vpaddw {left}, {w0}, {x1}",
            "vpdpwssd {winograd}, {left}, {x0}",
            "vpdpwssd {plain}, {v1}, {x1}",
            winograd = inout(zmm_reg) winograd,
            plain = inout(zmm_reg) plain,
            w0 = in(zmm_reg) first_weights[0],
            w1 = in(zmm_reg) second_weights[0],
            v0 = in(zmm_reg) first_weights[1],
            v1 = in(zmm_reg) second_weights[1],
            x0 = inout(zmm_reg) inputs[0] => _,
            x1 = in(zmm_reg) inputs[1],
            left = out(zmm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
    }
    [winograd, plain]
}

/// Adds a dot product of pairs to `sum`. The assembly is not marked as pure, since the compiler
/// would then put it off until the end of the block, and spill the weights to the stack.
///
/// # Safety
/// The CPU must have VNNI.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn add_products(mut sum: __m512i, left: __m512i, right: __m512i) -> __m512i {
    // SAFETY: the assembly touches only its operands.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum,
            in(zmm_reg) left,
            in(zmm_reg) right,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}
