//! [`super::set`] for a whole block, to the same bits. The compiler vectorises that one poorly.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{QUAD, scale_by_energy, scale_by_largest};
use crate::{Isa, math};

/// Returns whether the CPU could do it.
#[inline(always)]
pub fn set(isa: Isa, values: &[f32], gains: Option<&[f32]>, block: &mut [u32]) -> bool {
    if isa.has_avx2() {
        // SAFETY: the CPU has the feature.
        unsafe { set_quads(values.as_chunks().0, gains.map(|gains| gains.as_chunks().0), block) };
    }
    isa.has_avx2()
}

#[inline]
#[target_feature(enable = "avx2")]
fn set_quads(values: &[[f32; QUAD]], gains: Option<&[[f32; QUAD]]>, block: &mut [u32]) {
    let Some(gains) = gains else {
        let mut tops = _mm256_setzero_si256();
        for &quad in values {
            tops = _mm256_max_epi32(tops, _mm256_and_si256(cast(quad), _mm256_set1_epi32(i32::MAX)));
        }
        let tops = _mm_max_epi32(_mm256_castsi256_si128(tops), _mm256_extracti128_si256::<1>(tops));
        let tops = _mm_max_epi32(tops, _mm_shuffle_epi32::<0b1110>(tops));
        let largest = _mm_cvtsi128_si32(_mm_max_epi32(tops, _mm_shuffle_epi32::<0b01>(tops)));
        return put(values.iter().map(|&quad| cast(quad)), scale_by_largest(cast(largest)), block);
    };
    let weighted = values.iter().zip(gains).map(|(&quad, &gains)| _mm256_mul_ps(cast(quad), cast(gains)));
    let mut lanes = _mm256_setzero_ps();
    for quad in weighted.clone() {
        lanes = _mm256_add_ps(lanes, _mm256_mul_ps(quad, quad));
    }
    let lanes = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let lanes = _mm_add_ps(lanes, _mm_movehl_ps(lanes, lanes));
    put(weighted, scale_by_energy(_mm_cvtss_f32(_mm_add_ss(lanes, _mm_movehdup_ps(lanes)))), block);
}

#[inline]
#[target_feature(enable = "avx2")]
fn put(quads: impl Iterator<Item = __m256>, scale: f32, block: &mut [u32]) {
    block[0] = scale.to_bits();
    let inverse = _mm256_set1_ps(math::inverse_or_zero(scale));
    for (words, quad) in block[1..].as_chunks_mut::<{ QUAD / 2 }>().0.iter_mut().zip(quads) {
        let levels = _mm256_cvtps_epi32(_mm256_mul_ps(quad, inverse));
        *words = cast(_mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256::<1>(levels)));
    }
}
