//! The kernel of both of attention's products: a few rows of floats by stored panels that are 16 wide.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::bf16;

use crate::Isa;

pub const WIDTH: usize = 16;
pub const TILE_ROWS: usize = 6;

/// What one value of each row is multiplied by.
pub type Step<T> = [T; WIDTH];
type Sums = [[f32; WIDTH]; TILE_ROWS];

/// How a key or a value is held.
pub trait Stored: Copy + Default + Send + Sync {
    /// Where a step holds one of its lanes.
    fn slot(lane: usize) -> usize;
    fn store(value: f32) -> Self;
    fn load(self) -> f32;
}

impl Stored for f32 {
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

impl Stored for bf16 {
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

/// Each row begins at its place in `x`, and has a value for each step of the panels, in turn.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn multiply<T: Stored>(
    isa: Isa,
    x: &[f32],
    starts: &[usize],
    panels: &[&[Step<T>]],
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
        // SAFETY: the CPU has the features.
        return unsafe { kernels[starts.len() - 1](x, starts, panels, sums) };
    }
    for (sums, &start) in sums.iter_mut().zip(starts) {
        let terms = x[start..].iter().zip(panels.iter().copied().flatten());
        *sums = terms.fold([0.0; WIDTH], |sums, (x, step)| {
            std::array::from_fn(|lane| sums[lane] + x * step[T::slot(lane)].load())
        });
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2<T: Stored, const ROWS: usize>(
    x: &[f32],
    starts: &[usize],
    panels: &[&[Step<T>]],
    sums: &mut Sums,
) {
    let steps: usize = panels.iter().map(|panel| panel.len()).sum();
    let rows: [_; ROWS] = std::array::from_fn(|row| x[starts[row]..][..steps].as_ptr());
    let (mut totals, mut index) = ([[_mm256_setzero_ps(); 2]; ROWS], 0);
    // SAFETY: a step is one vector of bf16 or two of f32, each row has a value for each step, and a row of sums is
    // two vectors.
    unsafe {
        for &panel in panels {
            for step in panel {
                let halves = if size_of::<T>() == 2 {
                    let pairs = _mm256_loadu_si256(step.as_ptr().cast());
                    let high = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
                    [
                        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(pairs)),
                        _mm256_castsi256_ps(high),
                    ]
                } else {
                    [
                        _mm256_loadu_ps(step.as_ptr().cast()),
                        _mm256_loadu_ps(step[8..].as_ptr().cast()),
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

#[inline(always)]
pub fn prefetch<T>(steps: &[Step<T>]) {
    for line in (0..size_of_val(steps)).step_by(64) {
        crate::isa::prefetch(steps.as_ptr().wrapping_byte_add(line));
    }
}
