//! NEON with the dot product: a panel is four vectors wide.

// Each method is a few intrinsics, whose conditions are those of the trait.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::kernels::{self, select_kernel};
use super::peak;
use super::vectors::{Vectors, map_inline};
use crate::matmul::kernel::{Arithmetic, Kernel, Operands, Sums, Tile};
use crate::matmul::layout::{Encoding, PANEL};

struct Neon;

/// The kernel for a tile of this shape.
pub(crate) fn kernel(encoding: Encoding, rows: usize, panels: usize) -> Kernel {
    select_kernel!(
        Neon,
        encoding,
        (rows, panels),
        [(1, 4), (2, 2), (1, 1), (2, 1), (3, 1), (4, 1)]
    )
}

/// The most rows of a tile, and its panels, in a matmul of this many rows.
pub(crate) fn tile_shape(rows: usize) -> (usize, usize) {
    match rows {
        1 => (1, 4),
        2 => (2, 2),
        _ => (4, 1),
    }
}

/// An array of an expression's values for the four quarters of a panel, with no closure to inline.
macro_rules! quarters {
    ($at:ident => $value:expr) => {
        [
            {
                let $at = 0;
                $value
            },
            {
                let $at = 1;
                $value
            },
            {
                let $at = 2;
                $value
            },
            {
                let $at = 3;
                $value
            },
        ]
    };
}

/// [`peak::spin`] with this instruction set.
///
/// # Safety
/// The CPU must have the instruction set.
#[target_feature(enable = "dotprod")]
pub(crate) unsafe fn spin(arithmetic: Arithmetic, steps: usize) -> usize {
    peak::spin::<Neon, 6>(arithmetic, steps)
}

impl Vectors for Neon {
    type Floats = [float32x4_t; 4];
    type Integers = [int32x4_t; 4];
    /// For each half of the outputs: the first input's weights, and the second's.
    type Pairs = [int16x8x2_t; 2];

    #[target_feature(enable = "dotprod")]
    unsafe fn compute_tile<const ENCODING: u8, const ROWS: usize, const PANELS: usize>(
        operands: &Operands,
        tile: &Tile,
        sums: &mut Sums,
    ) {
        kernels::compute_tile::<Self, ENCODING, ROWS, PANELS>(operands, tile, sums);
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        [vdupq_n_f32(value); 4]
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        quarters!(quarter => vld1q_f32(at.add(4 * quarter)))
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> Self::Floats {
        quarters!(quarter => widen_f16(vld1_u16(at.add(8 * quarter).cast())))
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        quarters!(quarter => {
            let halves = vld1_u16(at.add(8 * quarter).cast());
            vreinterpretq_f32_u32(vshll_n_u16::<16>(halves))
        })
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, [a, b, c, d]: Self::Floats) {
        vst1q_f32_x4(at, float32x4x4_t(a, b, c, d));
    }

    #[inline(always)]
    unsafe fn multiply_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        quarters!(quarter => vfmaq_f32(sum[quarter], a[quarter], b[quarter]))
    }

    #[inline(always)]
    unsafe fn scaled(exact: Self::Integers, scales: Self::Floats) -> Self::Floats {
        quarters!(quarter => vmulq_f32(vcvtq_f32_s32(exact[quarter]), scales[quarter]))
    }

    #[inline(always)]
    unsafe fn pairs<const BITS: usize>(quad: *const u8, place: usize) -> Self::Pairs {
        map_inline([0, 1], |half| match BITS {
            16 => vld2q_s16(quad.add(place * 4 * PANEL + 32 * half).cast()),
            4 => {
                // Shifting a nibble to the top of its word and back extends its sign.
                let words = vld2q_s16(quad.add(32 * half).cast());
                let to_top = vdupq_n_s16(12 - 4 * place as i16);
                let nibble = |words| vshrq_n_s16::<12>(vshlq_s16(words, to_top));
                int16x8x2_t(nibble(words.0), nibble(words.1))
            }
            _ => unreachable!("8-bit weights go to `q8_sums`"),
        })
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Integers {
        [vdupq_n_s32(0); 4]
    }

    #[inline(always)]
    unsafe fn dot(weights: Self::Pairs, inputs: u32) -> Self::Integers {
        Self::add_dot(Self::zeros(), weights, inputs)
    }

    #[inline(always)]
    unsafe fn add_dot(sum: Self::Integers, weights: Self::Pairs, inputs: u32) -> Self::Integers {
        let inputs = vreinterpret_s16_u32(vdup_n_u32(inputs));
        quarters!(quarter => {
            let int16x8x2_t(first, second) = weights[quarter / 2];
            let part = |weights| {
                if quarter % 2 == 0 { vget_low_s16(weights) } else { vget_high_s16(weights) }
            };
            let with_first = vmlal_lane_s16::<0>(sum[quarter], part(first), inputs);
            vmlal_lane_s16::<1>(with_first, part(second), inputs)
        })
    }

    /// `sdot` multiplies bytes, so each level is split into two signed ones. That is still twice as
    /// fast as widening.
    #[inline(always)]
    unsafe fn q8_sums<const ROWS: usize, const PANELS: usize>(
        weights: [*const u8; PANELS],
        levels: [*const u32; ROWS],
    ) -> [[Self::Integers; PANELS]; ROWS] {
        let mut exact = [[Self::zeros(); PANELS]; ROWS];
        for panel in 0..PANELS {
            for run in 0..2 {
                // The weights, by quarter of the outputs and then by four inputs (two pairs).
                let fours = quarters!(quarter => quarters!(four => {
                    let pair = 8 * run + 2 * four;
                    let at = weights[panel].add(pair * 2 * PANEL + quarter / 2 * PANEL);
                    let first = vld1q_s16(at.cast());
                    let second = vld1q_s16(at.add(2 * PANEL).cast());
                    vreinterpretq_s8_s16(match quarter % 2 {
                        0 => vzip1q_s16(first, second),
                        _ => vzip2q_s16(first, second),
                    })
                }));
                for row in 0..ROWS {
                    let int16x8x2_t(first, second) = vld1q_s16_x2(levels[row].add(8 * run).cast());
                    let high = vrshrn_high_n_s16::<8>(vrshrn_n_s16::<8>(first), second);
                    let low = vmovn_high_s16(vmovn_s16(first), second);
                    exact[row][panel] = quarters!(quarter => {
                        let highs = vshlq_n_s32::<8>(dots(vdupq_n_s32(0), fours[quarter], high));
                        vaddq_s32(highs, dots(exact[row][panel][quarter], fours[quarter], low))
                    });
                }
            }
        }
        exact
    }
}

/// Four outputs' sums over 16 inputs. This is assembly because the intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn dots(mut sum: int32x4_t, weights: [int8x16_t; 4], inputs: int8x16_t) -> int32x4_t {
    asm!(
        "sdot {sum:v}.4s, {0:v}.16b, {inputs:v}.4b[0]",
        "sdot {sum:v}.4s, {1:v}.16b, {inputs:v}.4b[1]",
        "sdot {sum:v}.4s, {2:v}.16b, {inputs:v}.4b[2]",
        "sdot {sum:v}.4s, {3:v}.16b, {inputs:v}.4b[3]",
        in(vreg) weights[0],
        in(vreg) weights[1],
        in(vreg) weights[2],
        in(vreg) weights[3],
        sum = inout(vreg) sum,
        inputs = in(vreg) inputs,
        options(pure, nomem, nostack, preserves_flags),
    );
    sum
}

/// Converts the bits of four f16 values to f32.
#[inline(always)]
unsafe fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let floats;
    asm!(
        "fcvtl {:v}.4s, {:v}.4h",
        lateout(vreg) floats,
        in(vreg) halves,
        options(pure, nomem, nostack, preserves_flags),
    );
    floats
}
