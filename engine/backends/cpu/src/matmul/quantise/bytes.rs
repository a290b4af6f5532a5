//! Quantises rows to 8 bits, for the matrices that allow it. The largest magnitude of each block
//! becomes the largest level.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use descant_backend::quantise::BLOCK;

use crate::isa::Isa;
use crate::math;
use crate::matmul::layout::{BYTE_BLOCK_WORDS, INPUT_HEADER_WORDS, WEIGHT_OFFSET};

const LARGEST_LEVEL: f32 = 127.0;

type Values = [f32; BLOCK];
type Words = [u32; BYTE_BLOCK_WORDS];

/// Fills `words` from the start of `row`. A value that is not finite gives a scale that is not
/// finite, which spreads to every sum.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn quantise_row(isa: Isa, row: &[f32], words: &mut [u32]) {
    let (blocks, _) = row.as_chunks();
    let (words, _) = words.as_chunks_mut();
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx512() {
        // SAFETY: the CPU has AVX-512.
        unsafe { quantise_with_avx512(blocks, words) };
        return;
    }
    for (values, words) in blocks.iter().zip(words) {
        quantise_block(values, words);
    }
}

fn quantise_block(values: &Values, words: &mut Words) {
    let scale = math::largest_magnitude(values) * LARGEST_LEVEL.recip();
    let inverse = math::inverse_or_zero(scale);
    let levels = values.map(|value| (value * inverse + math::ROUNDER).to_bits() as i8);
    let sum: i32 = levels.into_iter().map(i32::from).sum();
    write_block(scale, sum, bytemuck::cast(levels), words);
}

/// Gives the same bits as [`quantise_block`], which the compiler vectorises poorly.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw")]
fn quantise_with_avx512(blocks: &[Values], words: &mut [Words]) {
    for (&values, words) in blocks.iter().zip(words) {
        // SAFETY: both types are 32 floats, and every bit pattern is valid.
        let [low, high] = unsafe { std::mem::transmute::<Values, [__m512; 2]>(values) };
        // Comparing the floats' bits as integers ranks a NaN above everything.
        let magnitudes = |half| _mm512_castps_si512(_mm512_abs_ps(half));
        let largest = _mm512_reduce_max_epi32(_mm512_max_epi32(magnitudes(low), magnitudes(high)));
        let scale = f32::from_bits(largest as u32) * LARGEST_LEVEL.recip();
        let inverse = _mm512_set1_ps(math::inverse_or_zero(scale));
        let low = _mm512_cvtps_epi32(_mm512_mul_ps(low, inverse));
        let high = _mm512_cvtps_epi32(_mm512_mul_ps(high, inverse));
        let sum = _mm512_reduce_add_epi32(_mm512_add_epi32(low, high));
        let levels = [_mm512_cvtepi32_epi8(low), _mm512_cvtepi32_epi8(high)];
        write_block(scale, sum, bytemuck::cast(levels), words);
    }
}

#[inline(always)]
fn write_block(scale: f32, sum_of_levels: i32, levels: [u32; BLOCK / 4], words: &mut Words) {
    words[0] = scale.to_bits();
    words[1] = sum_of_levels.wrapping_mul(-WEIGHT_OFFSET) as u32;
    words[INPUT_HEADER_WORDS..].copy_from_slice(&levels);
}
