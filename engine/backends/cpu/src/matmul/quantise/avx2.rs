//! Quantises whole blocks with AVX2, to the same bits as the plain code in `block`, which the
//! compiler vectorises poorly.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::block::{BlockColumn, scale_by_energy, scale_by_largest};
use crate::isa::Isa;
use crate::math;
use crate::matmul::layout::{INPUT_HEADER_WORDS, QUAD};

/// The rows whose scales are computed together. A square root and a division are slow one by one.
const GROUP: usize = 8;
/// In place of a block's length, where that is known only at run time.
const ANY_LEN: usize = 0;

type Quad = [f32; QUAD];

/// Writes a whole block into each of the quantised rows in `words`.
pub(crate) fn quantise(isa: Isa, column: &BlockColumn, words: &mut [u32]) {
    assert!(isa.has_avx2());
    // SAFETY: the CPU has AVX2.
    unsafe { quantise_column(column, words) };
}

#[target_feature(enable = "avx2")]
fn quantise_column(column: &BlockColumn, words: &mut [u32]) {
    // The commonest lengths are constants here, so that their loops unroll.
    match (column.gains, column.len) {
        (Some(gains), 32) => quantise_by_energy::<32>(column, gains, words),
        (Some(gains), 64) => quantise_by_energy::<64>(column, gains, words),
        (Some(gains), _) => quantise_by_energy::<ANY_LEN>(column, gains, words),
        (None, _) => quantise_by_largest(column, words),
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn quantise_by_largest(column: &BlockColumn, words: &mut [u32]) {
    for (row, words) in words.chunks_exact_mut(column.row_words).enumerate() {
        let quads: &[Quad] = column.block(row).as_chunks().0;
        let largest = largest_magnitude(quads);
        let scale = scale_by_largest(largest);
        let block = &mut words[column.words.clone()];
        write_block(
            quads.len(),
            |quad| cast(quads[quad]),
            scale,
            math::inverse_or_zero(scale),
            block,
        );
    }
}

/// Compares the floats' bits as integers, which ranks a NaN above everything.
#[inline]
#[target_feature(enable = "avx2")]
fn largest_magnitude(quads: &[Quad]) -> f32 {
    let mut eight = _mm256_setzero_si256();
    for &quad in quads {
        let magnitudes = _mm256_and_si256(cast(quad), _mm256_set1_epi32(i32::MAX));
        eight = _mm256_max_epi32(eight, magnitudes);
    }
    let four = _mm_max_epi32(
        _mm256_castsi256_si128(eight),
        _mm256_extracti128_si256::<1>(eight),
    );
    let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
    let one = _mm_max_epi32(two, _mm_shuffle_epi32::<0b01>(two));
    cast(_mm_cvtsi128_si32(one))
}

#[target_feature(enable = "avx2")]
fn quantise_by_energy<const LEN: usize>(column: &BlockColumn, gains: &[f32], words: &mut [u32]) {
    let len = if LEN == ANY_LEN { column.len } else { LEN };
    let gains: &[Quad] = gains[..len].as_chunks().0;
    let quads_of = |row: usize| {
        column.values[row * column.row_len..][..len]
            .as_chunks::<QUAD>()
            .0
    };
    for (group, words) in words.chunks_mut(GROUP * column.row_words).enumerate() {
        let rows = words.len() / column.row_words;
        let mut sums = [_mm256_setzero_ps(); GROUP];
        let mut largest = [_mm256_setzero_ps(); GROUP];
        for row in 0..rows {
            for (&quad, &gains) in quads_of(group * GROUP + row).iter().zip(gains) {
                let weighted = _mm256_mul_ps(cast(quad), cast(gains));
                let squares = _mm256_mul_ps(weighted, weighted);
                sums[row] = _mm256_add_ps(sums[row], squares);
                largest[row] = _mm256_max_ps(largest[row], squares);
            }
        }
        let energies = reduce_each(sums, |a, b| _mm256_add_ps(a, b));
        let largest_squares = reduce_each(largest, |a, b| _mm256_max_ps(a, b));
        let mut scales = [0.0; GROUP];
        let mut inverses = [0.0; GROUP];
        for row in 0..GROUP {
            scales[row] = scale_by_energy(energies[row], largest_squares[row]);
            inverses[row] = math::inverse_or_zero(scales[row]);
        }
        for row in 0..rows {
            let quads = quads_of(group * GROUP + row);
            let weighted = |quad: usize| _mm256_mul_ps(cast(quads[quad]), cast(gains[quad]));
            let block = &mut words[row * column.row_words + column.words.start..]
                [..INPUT_HEADER_WORDS + len / 2];
            write_block(len / QUAD, weighted, scales[row], inverses[row], block);
        }
    }
}

/// Combines each vector's lanes, in the order in which the plain code adds them.
#[inline]
#[target_feature(enable = "avx2")]
fn reduce_each(rows: [__m256; GROUP], combine: impl Fn(__m256, __m256) -> __m256) -> [f32; GROUP] {
    let fours = |a, b| {
        combine(
            _mm256_permute2f128_ps::<0x20>(a, b),
            _mm256_permute2f128_ps::<0x31>(a, b),
        )
    };
    let twos = |a, b| {
        combine(
            _mm256_shuffle_ps::<0x44>(a, b),
            _mm256_shuffle_ps::<0xee>(a, b),
        )
    };
    let first = twos(fours(rows[0], rows[4]), fours(rows[1], rows[5]));
    let second = twos(fours(rows[2], rows[6]), fours(rows[3], rows[7]));
    cast(combine(
        _mm256_shuffle_ps::<0x88>(first, second),
        _mm256_shuffle_ps::<0xdd>(first, second),
    ))
}

/// Writes a block of `count` quads.
#[inline]
#[target_feature(enable = "avx2")]
fn write_block(
    count: usize,
    quad: impl Fn(usize) -> __m256,
    scale: f32,
    inverse: f32,
    block: &mut [u32],
) {
    block[0] = scale.to_bits();
    let levels =
        |index: usize| _mm256_cvtps_epi32(_mm256_mul_ps(quad(index), _mm256_set1_ps(inverse)));
    // Packing interleaves the two quads' halves.
    let packed = |first, second| {
        _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(first, second))
    };
    let (pairs, odd_quad) = block[INPUT_HEADER_WORDS..][..count * QUAD / 2].as_chunks_mut::<QUAD>();
    for (pair, words) in pairs.iter_mut().enumerate() {
        *words = cast(packed(levels(2 * pair), levels(2 * pair + 1)));
    }
    if !odd_quad.is_empty() {
        let last = levels(count - 1);
        odd_quad.copy_from_slice(&cast::<_, [u32; QUAD]>(packed(last, last))[..QUAD / 2]);
    }
}
