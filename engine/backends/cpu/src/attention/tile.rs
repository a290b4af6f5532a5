//! The kernel of both of attention's matmuls: a few rows of floats by stored panels that are 16
//! wide.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::bf16;

use crate::isa::Isa;

/// The lanes of a [`Vector`].
pub(crate) const WIDTH: usize = 16;
/// The most rows that one call of the kernel multiplies.
pub(crate) const TILE_ROWS: usize = 6;
/// The panels side by side whose sums fill the registers of AVX-512.
#[cfg(target_arch = "x86_64")]
pub(crate) const AVX512_COLUMNS: usize = 4;

/// What one value of each row is multiplied by. A panel is a run of these.
pub(crate) type Vector<T> = [T; WIDTH];
/// Panels of equal length that lie side by side.
type Panels<'a, T, const COLUMNS: usize> = [&'a [Vector<T>]; COLUMNS];
type Sums<const COLUMNS: usize> = [[[f32; WIDTH]; COLUMNS]; TILE_ROWS];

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

/// Multiplies some rows by each column of panels, which counts as one long panel. Each row begins at
/// one of `starts` in `x`, and has a value for each vector of a column.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn multiply<T: Element, const COLUMNS: usize>(
    isa: Isa,
    x: &[f32],
    starts: &[usize],
    panels: &[Panels<T, COLUMNS>],
    sums: &mut Sums<COLUMNS>,
) {
    #[cfg(target_arch = "x86_64")]
    if COLUMNS > 1 && isa.has_avx512() {
        let kernels = [
            avx512::<T, 1, COLUMNS>,
            avx512::<T, 2, COLUMNS>,
            avx512::<T, 3, COLUMNS>,
            avx512::<T, 4, COLUMNS>,
            avx512::<T, 5, COLUMNS>,
            avx512::<T, 6, COLUMNS>,
        ];
        // SAFETY: the CPU has AVX-512.
        unsafe { kernels[starts.len() - 1](x, starts, panels, sums) };
        return;
    }
    #[cfg(target_arch = "x86_64")]
    if COLUMNS == 1 && isa.has_avx2() {
        let kernels = [
            avx2::<T, 1, COLUMNS>,
            avx2::<T, 2, COLUMNS>,
            avx2::<T, 3, COLUMNS>,
            avx2::<T, 4, COLUMNS>,
            avx2::<T, 5, COLUMNS>,
            avx2::<T, 6, COLUMNS>,
        ];
        // SAFETY: the CPU has AVX2 and FMA.
        unsafe { kernels[starts.len() - 1](x, starts, panels, sums) };
        return;
    }
    for (sums, &start) in sums.iter_mut().zip(starts) {
        for (column, sums) in sums.iter_mut().enumerate() {
            let vectors = panels.iter().flat_map(|panels| panels[column]);
            *sums = x[start..]
                .iter()
                .zip(vectors)
                .fold([0.0; WIDTH], |sums, (x, vector)| {
                    std::array::from_fn(|lane| sums[lane] + x * vector[T::slot(lane)].load())
                });
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw")]
fn avx512<T: Element, const ROWS: usize, const COLUMNS: usize>(
    x: &[f32],
    starts: &[usize],
    panels: &[Panels<T, COLUMNS>],
    sums: &mut Sums<COLUMNS>,
) {
    /// The upper half of each lane. The lower half of a widened bf16 is zero.
    const UPPER_HALVES: u32 = 0xaaaa_aaaa;
    let rows: [_; ROWS] = std::array::from_fn(|row| &x[starts[row]..]);
    let shortest_row = rows.iter().map(|row| row.len()).min().unwrap_or(0);
    let slots: [u32; WIDTH] = std::array::from_fn(|lane| (T::slot(lane) as u32) << 16);
    let mut totals = [[_mm512_setzero_ps(); COLUMNS]; ROWS];
    let mut index = 0;
    // SAFETY: a vector is half a register of bf16 or one of f32, each row has a value for each
    // vector, and each column of a row of sums is one register.
    unsafe {
        let slots = _mm512_loadu_si512(slots.as_ptr().cast());
        for panels in panels {
            let len = panels[0].len();
            assert!(index + len <= shortest_row);
            let panels: [_; COLUMNS] = std::array::from_fn(|column| panels[column][..len].as_ptr());
            for vector in 0..len {
                let mut loaded = [_mm512_setzero_ps(); COLUMNS];
                for column in 0..COLUMNS {
                    let at = panels[column].add(vector);
                    loaded[column] = if size_of::<T>() == 2 {
                        let narrow = _mm512_castsi256_si512(_mm256_loadu_si256(at.cast()));
                        let wide = _mm512_maskz_permutexvar_epi16(UPPER_HALVES, slots, narrow);
                        _mm512_castsi512_ps(wide)
                    } else {
                        _mm512_loadu_ps(at.cast())
                    };
                }
                for row in 0..ROWS {
                    let value = _mm512_set1_ps(*rows[row].as_ptr().add(index));
                    for column in 0..COLUMNS {
                        totals[row][column] =
                            _mm512_fmadd_ps(value, loaded[column], totals[row][column]);
                    }
                }
                index += 1;
            }
        }
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                _mm512_storeu_ps(sums[row][column].as_mut_ptr(), totals[row][column]);
            }
        }
    }
}

/// Multiplies by the first column only.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2<T: Element, const ROWS: usize, const COLUMNS: usize>(
    x: &[f32],
    starts: &[usize],
    panels: &[Panels<T, COLUMNS>],
    sums: &mut Sums<COLUMNS>,
) {
    let vectors: usize = panels.iter().map(|panels| panels[0].len()).sum();
    let rows: [_; ROWS] = std::array::from_fn(|row| x[starts[row]..][..vectors].as_ptr());
    let mut totals = [[_mm256_setzero_ps(); 2]; ROWS];
    let mut index = 0;
    // SAFETY: a vector is one register of bf16 or two of f32, each row has a value for each vector,
    // and a row of sums is two registers.
    unsafe {
        for panels in panels {
            for vector in panels[0] {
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
            _mm256_storeu_ps(sums[0].as_mut_ptr(), totals[0]);
            _mm256_storeu_ps(sums[0][8..].as_mut_ptr(), totals[1]);
        }
    }
}
