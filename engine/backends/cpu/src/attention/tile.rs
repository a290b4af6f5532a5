//! The kernel of both of attention's matmuls: a few rows of floats by stored panels that are 16
//! wide.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::bf16;

use crate::isa::{CACHE_LINE, Isa};

/// The lanes of a [`Vector`].
pub(crate) const WIDTH: usize = 16;
/// The most rows that one call of the kernel multiplies.
pub(crate) const TILE_ROWS: usize = 6;

/// What one value of each row is multiplied by. A panel is a run of these.
pub(crate) type Vector<T> = [T; WIDTH];
type Sums = [[f32; WIDTH]; TILE_ROWS];

/// The type in which a KV cache holds each channel of a key or a value.
pub(crate) trait Element: Copy + Default + Send + Sync {
    /// Where a vector holds one of its lanes.
    fn slot(lane: usize) -> usize;
    fn store(value: f32) -> Self;
    fn load(self) -> f32;
}

impl Element for f32 {
    #[inline(always)]
    fn slot(lane: usize) -> usize {
        lane
    }

    #[inline(always)]
    fn store(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load(self) -> f32 {
        self
    }
}

impl Element for bf16 {
    /// The halves are interleaved, so that a shift widens one and a mask the other.
    #[inline(always)]
    fn slot(lane: usize) -> usize {
        lane % 8 * 2 + lane / 8
    }

    #[inline(always)]
    fn store(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn load(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// Multiplies some rows by the panels, which count as one long panel. Each row begins at one of
/// `starts` in `x`, and has a value for each vector of the panels.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn multiply<T: Element>(
    isa: Isa,
    x: &[f32],
    starts: &[usize],
    panels: &[&[Vector<T>]],
    sums: &mut Sums,
) {
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx2() {
        let kernels = [
            avx2::<T, 1>,
            avx2::<T, 2>,
            avx2::<T, 3>,
            avx2::<T, 4>,
            avx2::<T, 5>,
            avx2::<T, 6>,
        ];
        // SAFETY: the CPU has AVX2 and FMA.
        unsafe { kernels[starts.len() - 1](x, starts, panels, sums) };
        return;
    }
    for (sums, &start) in sums.iter_mut().zip(starts) {
        let terms = x[start..].iter().zip(panels.iter().copied().flatten());
        *sums = terms.fold([0.0; WIDTH], |sums, (x, vector)| {
            std::array::from_fn(|lane| sums[lane] + x * vector[T::slot(lane)].load())
        });
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2<T: Element, const ROWS: usize>(
    x: &[f32],
    starts: &[usize],
    panels: &[&[Vector<T>]],
    sums: &mut Sums,
) {
    let vectors: usize = panels.iter().map(|panel| panel.len()).sum();
    let rows: [_; ROWS] = std::array::from_fn(|row| x[starts[row]..][..vectors].as_ptr());
    let mut totals = [[_mm256_setzero_ps(); 2]; ROWS];
    let mut index = 0;
    // SAFETY: a vector is one register of bf16 or two of f32, each row has a value for each vector,
    // and a row of sums is two registers.
    unsafe {
        for &panel in panels {
            for vector in panel {
                let halves = if size_of::<T>() == 2 {
                    let pairs = _mm256_loadu_si256(vector.as_ptr().cast());
                    let high = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
                    [
                        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(pairs)),
                        _mm256_castsi256_ps(high),
                    ]
                } else {
                    [
                        _mm256_loadu_ps(vector.as_ptr().cast()),
                        _mm256_loadu_ps(vector[8..].as_ptr().cast()),
                    ]
                };
                for (totals, row) in totals.iter_mut().zip(rows) {
                    let value = _mm256_set1_ps(*row.add(index));
                    *totals = [
                        _mm256_fmadd_ps(value, halves[0], totals[0]),
                        _mm256_fmadd_ps(value, halves[1], totals[1]),
                    ];
                }
                index += 1;
            }
        }
        for (sums, totals) in sums.iter_mut().zip(totals) {
            _mm256_storeu_ps(sums.as_mut_ptr(), totals[0]);
            _mm256_storeu_ps(sums[8..].as_mut_ptr(), totals[1]);
        }
    }
}

/// Prefetches every cache line of some vectors.
#[inline(always)]
pub(crate) fn prefetch<T>(vectors: &[Vector<T>]) {
    for line in (0..size_of_val(vectors)).step_by(CACHE_LINE) {
        crate::isa::prefetch(vectors.as_ptr().wrapping_byte_add(line));
    }
}
