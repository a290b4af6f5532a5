//! AVX2: a panel is two vectors wide, and six rows of sums fill the 16 registers.

// Each method is a few intrinsics, whose conditions are those of the trait.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::kernels::{self, select_kernel};
use super::peak;
use super::vectors::Vectors;
use crate::matmul::kernel::{Arithmetic, Kernel, Operands, Sums, Tile};
use crate::matmul::layout::{Encoding, PANEL};

struct Avx2;

/// The kernel for a tile of this shape.
pub(crate) fn kernel(encoding: Encoding, rows: usize, panels: usize) -> Kernel {
    select_kernel!(
        Avx2,
        encoding,
        (rows, panels),
        [
            (1, 4),
            (2, 2),
            (1, 1),
            (2, 1),
            (3, 1),
            (4, 1),
            (5, 1),
            (6, 1)
        ]
    )
}

/// The most rows of a tile, and its panels, in a matmul of this many rows.
pub(crate) fn tile_shape(rows: usize) -> (usize, usize) {
    match rows {
        1 => (1, 4),
        2 => (2, 2),
        _ => (6, 1),
    }
}

/// An array of an expression's values for the two halves of a panel, with no closure to inline.
macro_rules! halves {
    ($half:ident => $value:expr) => {
        [
            {
                let $half = 0;
                $value
            },
            {
                let $half = 1;
                $value
            },
        ]
    };
}

/// [`peak::spin`] with this instruction set.
///
/// # Safety
/// The CPU must have the instruction set.
#[target_feature(enable = "avx2,fma,f16c")]
pub(crate) unsafe fn spin(arithmetic: Arithmetic, steps: usize) -> usize {
    peak::spin::<Avx2, 6>(arithmetic, steps)
}

impl Vectors for Avx2 {
    type Floats = [__m256; 2];
    type Integers = [__m256i; 2];
    type Pairs = [__m256i; 2];

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn compute_tile<const ENCODING: u8, const ROWS: usize, const PANELS: usize>(
        operands: &Operands,
        tile: &Tile,
        sums: &mut Sums,
    ) {
        kernels::compute_tile::<Self, ENCODING, ROWS, PANELS>(operands, tile, sums);
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        [_mm256_set1_ps(value); 2]
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        halves!(half => _mm256_loadu_ps(at.add(8 * half)))
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> Self::Floats {
        halves!(half => _mm256_cvtph_ps(_mm_loadu_si128(at.add(16 * half).cast())))
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        halves!(half => {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(at.add(16 * half).cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
        })
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        _mm256_storeu_ps(at, values[0]);
        _mm256_storeu_ps(at.add(8), values[1]);
    }

    #[inline(always)]
    unsafe fn multiply_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        halves!(half => _mm256_fmadd_ps(a[half], b[half], sum[half]))
    }

    #[inline(always)]
    unsafe fn scaled(exact: Self::Integers, scales: Self::Floats) -> Self::Floats {
        halves!(half => _mm256_mul_ps(_mm256_cvtepi32_ps(exact[half]), scales[half]))
    }

    #[inline(always)]
    unsafe fn pairs<const BITS: usize>(quad: *const u8, place: usize) -> Self::Pairs {
        halves!(half => match BITS {
            16 => _mm256_loadu_si256(quad.add(place * 4 * PANEL + 32 * half).cast()),
            8 => {
                let bytes = _mm_loadu_si128(quad.add(place * 2 * PANEL + 16 * half).cast());
                _mm256_cvtepi8_epi16(bytes)
            }
            _ => {
                // Shifting a nibble to the top of its word and back extends its sign.
                let words = _mm256_loadu_si256(quad.add(32 * half).cast());
                let to_top = 12 - 4 * place as i32;
                _mm256_srai_epi16::<12>(_mm256_sll_epi16(words, _mm_cvtsi32_si128(to_top)))
            }
        })
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Integers {
        [_mm256_setzero_si256(); 2]
    }

    #[inline(always)]
    unsafe fn dot(weights: Self::Pairs, inputs: u32) -> Self::Integers {
        halves!(half => _mm256_madd_epi16(weights[half], _mm256_set1_epi32(inputs as i32)))
    }

    #[inline(always)]
    unsafe fn add_dot(sum: Self::Integers, weights: Self::Pairs, inputs: u32) -> Self::Integers {
        halves!(half => accumulate(sum[half], weights[half], _mm256_set1_epi32(inputs as i32)))
    }

    #[inline(always)]
    unsafe fn add_dot_at<const PAIR: usize>(
        sum: Self::Integers,
        weights: Self::Pairs,
        row: *const u32,
        offset: usize,
    ) -> Self::Integers {
        accumulate_at::<PAIR>(sum, weights, row, offset)
    }
}

/// [`Vectors::add_dot_at`] in assembly, since a full tile needs every register. The assembly is not
/// marked `pure`, so that the compiler cannot move any work across it and spill a sum to make room.
///
/// # Safety
/// The word `offset + PAIR` of the row must be readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn accumulate_at<const PAIR: usize>(
    sum: [__m256i; 2],
    weights: [__m256i; 2],
    row: *const u32,
    offset: usize,
) -> [__m256i; 2] {
    let [mut low, mut high] = sum;
    std::arch::asm!(
        "vpbroadcastd {inputs}, dword ptr [{row} + 4 * {offset} + {pair_bytes}]",
        "vpmaddwd {term}, {low_weights}, {inputs}",
        "vpmaddwd {inputs}, {high_weights}, {inputs}",
        "vpaddd {low}, {low}, {term}",
        "vpaddd {high}, {high}, {inputs}",
        low = inout(ymm_reg) low,
        high = inout(ymm_reg) high,
        low_weights = in(ymm_reg) weights[0],
        high_weights = in(ymm_reg) weights[1],
        row = in(reg) row,
        offset = in(reg) offset,
        pair_bytes = const 4 * PAIR,
        inputs = out(ymm_reg) _,
        term = out(ymm_reg) _,
        options(nostack, preserves_flags),
    );
    [low, high]
}

/// Adds a dot product of pairs to `sum`. This is assembly so that the compiler cannot part the two
/// instructions: it would do all of a block's multiplications first, and spill them to the stack.
#[inline]
#[target_feature(enable = "avx2")]
fn accumulate(mut sum: __m256i, weights: __m256i, inputs: __m256i) -> __m256i {
    // SAFETY: the assembly touches only its operands.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {term}, {weights}, {inputs}",
            "vpaddd {sum}, {sum}, {term}",
            sum = inout(ymm_reg) sum,
            weights = in(ymm_reg) weights,
            inputs = in(ymm_reg) inputs,
            term = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
