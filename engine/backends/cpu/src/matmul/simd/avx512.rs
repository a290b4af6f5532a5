//! AVX-512, with or without VNNI: a panel is one vector wide. It gives the same bits as AVX2,
//! apart from the matrices that take 8-bit inputs.
//!
//! The BF16 dot product is left out: it is no faster than the 16-bit integer one, and rounds its
//! inputs to 8 bits.

// Each method is a few intrinsics, whose conditions are those of the trait.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::kernels::{self, select_kernel};
use super::vectors::Vectors;
use super::{peak, vnni};
use crate::matmul::kernel::{Arithmetic, Kernel, Operands, Sums, Tile};
use crate::matmul::layout::{Encoding, Layout, PANEL};

pub(super) struct Avx512<const VNNI: bool>;

/// The kernel for a tile of this shape.
pub(crate) fn kernel<const VNNI: bool>(encoding: Encoding, rows: usize, panels: usize) -> Kernel {
    select_kernel!(
        Avx512<VNNI>,
        encoding,
        (rows, panels),
        [
            (1, 4),
            (2, 4),
            (3, 4),
            (4, 4),
            (1, 2),
            (2, 2),
            (3, 2),
            (4, 2),
            (5, 2),
            (6, 2),
            (7, 2),
            (8, 2),
            (1, 1),
            (2, 1),
            (3, 1),
            (4, 1),
            (5, 1),
            (6, 1),
            (7, 1),
            (8, 1)
        ]
    )
}

/// The most rows of a tile, and its panels, in a matmul of this many rows.
pub(crate) fn tile_shape(encoding: Encoding, rows: usize) -> (usize, usize) {
    if encoding == Encoding::Q8ByQ8 {
        (vnni::MAX_ROWS, 2)
    } else if rows <= 4 {
        (4, 4)
    } else {
        (8, 2)
    }
}

/// As [`tile_shape`], with fewer panels, since Zen 5 reads one run of memory faster than several.
/// Floats keep two panels, or each multiplication would wait for the one before it.
pub(crate) fn tile_shape_on_zen_5(layout: &Layout, rows: usize) -> (usize, usize) {
    let (tile_rows, _) = tile_shape(layout.encoding, rows);
    let has_little_arithmetic = layout.is_integer() && rows <= 2;
    (tile_rows, if has_little_arithmetic { 1 } else { 2 })
}

/// [`peak::spin`] with this instruction set.
///
/// # Safety
/// The CPU must have the instruction set.
#[target_feature(enable = "avx512f,avx512bw")]
pub(crate) unsafe fn spin<const VNNI: bool>(arithmetic: Arithmetic, steps: usize) -> usize {
    peak::spin::<Avx512<VNNI>, 16>(arithmetic, steps)
}

impl<const VNNI: bool> Vectors for Avx512<VNNI> {
    type Floats = __m512;
    type Integers = __m512i;
    type Pairs = __m512i;

    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn compute_tile<const ENCODING: u8, const ROWS: usize, const PANELS: usize>(
        operands: &Operands,
        tile: &Tile,
        sums: &mut Sums,
    ) {
        kernels::compute_tile::<Self, ENCODING, ROWS, PANELS>(operands, tile, sums);
    }

    fn byte_kernel<const ROWS: usize, const PANELS: usize>() -> Kernel {
        assert!(VNNI);
        vnni::compute_tile::<ROWS, PANELS>
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        _mm512_loadu_ps(at)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> Self::Floats {
        _mm512_cvtph_ps(_mm256_loadu_si256(at.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(
            _mm256_loadu_si256(at.cast()),
        )))
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        _mm512_storeu_ps(at, values);
    }

    #[inline(always)]
    unsafe fn multiply_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        _mm512_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn scaled(exact: Self::Integers, scales: Self::Floats) -> Self::Floats {
        _mm512_mul_ps(_mm512_cvtepi32_ps(exact), scales)
    }

    #[inline(always)]
    unsafe fn pairs<const BITS: usize>(quad: *const u8, place: usize) -> Self::Pairs {
        match BITS {
            16 => _mm512_loadu_si512(quad.add(place * 4 * PANEL).cast()),
            8 => _mm512_cvtepi8_epi16(_mm256_loadu_si256(quad.add(place * 2 * PANEL).cast())),
            _ => {
                let to_top = _mm_cvtsi32_si128(12 - 4 * place as i32);
                _mm512_srai_epi16::<12>(_mm512_sll_epi16(_mm512_loadu_si512(quad.cast()), to_top))
            }
        }
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Integers {
        _mm512_setzero_si512()
    }

    #[inline(always)]
    unsafe fn dot(weights: Self::Pairs, inputs: u32) -> Self::Integers {
        _mm512_madd_epi16(weights, _mm512_set1_epi32(inputs as i32))
    }

    #[inline(always)]
    unsafe fn add_dot(sum: Self::Integers, weights: Self::Pairs, inputs: u32) -> Self::Integers {
        let inputs = _mm512_set1_epi32(inputs as i32);
        if VNNI {
            accumulate_with_vnni(sum, weights, inputs)
        } else {
            accumulate(sum, weights, inputs)
        }
    }
}

/// Adds a dot product of pairs to `sum`. This is assembly so that the compiler cannot part the two
/// instructions: it would do all of a block's multiplications first, and spill them to the stack.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn accumulate(mut sum: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
    // SAFETY: the assembly touches only its operands.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {term}, {weights}, {inputs}",
            "vpaddd {sum}, {sum}, {term}",
            sum = inout(zmm_reg) sum,
            weights = in(zmm_reg) weights,
            inputs = in(zmm_reg) inputs,
            term = out(zmm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// As [`accumulate`], in one instruction. The compiler would split the intrinsic into a
/// multiplication and an addition, which is a quarter slower.
///
/// # Safety
/// The CPU must have VNNI.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn accumulate_with_vnni(mut sum: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
    // SAFETY: the assembly touches only its operands.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum,
            in(zmm_reg) weights,
            in(zmm_reg) inputs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
