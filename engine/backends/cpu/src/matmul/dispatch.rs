//! Picks the kernels of an instruction set.

use super::kernel::{Arithmetic, Kernel};
use super::layout::{Encoding, Layout};
use super::portable;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::simd;
use crate::isa::{Isa, Kernels};

impl Isa {
    /// The most rows of a tile, and its panels, in a matmul of this many rows.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub(super) fn tile_shape(self, layout: &Layout, rows: usize) -> (usize, usize) {
        match self.kernels() {
            Kernels::Portable => portable::tile_shape(rows),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => simd::avx2::tile_shape(rows),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw | Kernels::Avx512 => simd::avx512::tile_shape(layout.encoding, rows),
            #[cfg(target_arch = "x86_64")]
            Kernels::Zen5 => simd::avx512::tile_shape_on_zen_5(layout, rows),
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => simd::neon::tile_shape(rows),
        }
    }

    /// Multiplies in registers for `steps` rounds, and returns the number of operations. The
    /// portable kernels have no known peak, and give `None`.
    #[allow(unsafe_code)]
    #[cfg_attr(
        not(any(target_arch = "x86_64", target_arch = "aarch64")),
        allow(unused_variables)
    )]
    pub(crate) fn spin(self, arithmetic: Arithmetic, steps: usize) -> Option<usize> {
        match self.kernels() {
            Kernels::Portable => None,
            #[cfg(target_arch = "x86_64")]
            // SAFETY: an `Isa` proves that the CPU has its instructions.
            Kernels::Avx2 => Some(unsafe { simd::avx2::spin(arithmetic, steps) }),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: an `Isa` proves that the CPU has its instructions.
            Kernels::Avx512Bw => Some(unsafe { simd::avx512::spin::<false>(arithmetic, steps) }),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 | Kernels::Zen5 => {
                // SAFETY: an `Isa` proves that the CPU has its instructions.
                Some(unsafe { simd::avx512::spin::<true>(arithmetic, steps) })
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: an `Isa` proves that the CPU has its instructions.
            Kernels::Neon => Some(unsafe { simd::neon::spin(arithmetic, steps) }),
        }
    }

    /// The kernel for a tile of this shape.
    #[cfg_attr(
        not(any(target_arch = "x86_64", target_arch = "aarch64")),
        allow(unused_variables)
    )]
    pub(super) fn kernel(self, encoding: Encoding, rows: usize, panels: usize) -> Kernel {
        match self.kernels() {
            Kernels::Portable => portable::kernel(encoding),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => simd::avx2::kernel(encoding, rows, panels),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw => simd::avx512::kernel::<false>(encoding, rows, panels),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 => simd::avx512::kernel::<true>(encoding, rows, panels),
            #[cfg(target_arch = "x86_64")]
            Kernels::Zen5 => simd::winograd::kernel(encoding, rows, panels)
                .unwrap_or_else(|| simd::avx512::kernel::<true>(encoding, rows, panels)),
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => simd::neon::kernel(encoding, rows, panels),
        }
    }
}
