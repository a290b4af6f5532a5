//! Matrix products, for linear layers and convolutions.
//!
//! Weights are packed in panels of 16 outputs. A kernel computes a tile: a few rows by one or more panels. Each output
//! sums its terms in the same order in every tile shape, so a row's result does not depend on its neighbours.

mod layout;
mod pack;
mod portable;
mod quantise;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod simd;
#[cfg(test)]
mod tests;
mod tiling;

use layout::{Cells, PANEL};
pub use layout::{LAYOUT_VERSION, Layout};
use plugin_api::op::Unary;
pub use quantise::Quantised;
use tiling::{Tile, Tiling};

use crate::arena::Block;
use crate::isa::Kernels;
use crate::limits::Arithmetic;
use crate::{Cpu, Isa, math};

pub struct Matrix {
    layout: Layout,
    data: Block,
}

impl Matrix {
    /// `data` is what [`Layout::pack`] has made.
    pub fn new(layout: Layout, data: Block) -> Self {
        assert_eq!(data.bytes().len(), layout.bytes());
        Self { layout, data }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    fn gains(&self) -> &[f32] {
        bytemuck::cast_slice(&self.data.bytes()[..self.layout.gain_bytes])
    }

    #[inline(always)]
    fn panel(&self, index: usize) -> &[u8] {
        &self.data.bytes()[self.layout.gain_bytes + index * self.layout.panel_bytes..]
            [..self.layout.panel_bytes]
    }
}

/// The rows that a product reads.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    /// From the first channel that it reads.
    pub values: &'a [f32],
    /// Computes the rows, in place of `values`. Only a matrix of integers takes this.
    pub write: Option<WriteRows<'a>>,
    pub row_len: usize,
    /// The row of each output row's first tap.
    pub starts: &'a [usize],
    /// The rows from one tap to the next.
    pub dilation: usize,
}

/// Fills a slice with whole rows, from the one with the given number on.
pub type WriteRows<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// What happens to sums on their way out. The slices are by output channel, and each residual is shaped as the output.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Option<Unary>,
    pub scale: Option<&'a [f32]>,
    pub residuals: [Option<&'a [f32]>; 2],
}

impl Epilogue<'_> {
    /// `sums` begin at `channel`, and at `index` in the whole output.
    #[inline(always)]
    pub fn apply(&self, sums: &mut [f32], channel: usize, index: usize) {
        let len = sums.len();
        if let Some(bias) = self.bias {
            sums.iter_mut()
                .zip(&bias[channel..][..len])
                .for_each(|(sum, bias)| *sum += bias);
        }
        if let Some(function) = self.activation {
            math::unary(function, sums);
        }
        if let Some(scale) = self.scale {
            sums.iter_mut()
                .zip(&scale[channel..][..len])
                .for_each(|(sum, scale)| *sum *= scale);
        }
        for residual in self.residuals.into_iter().flatten() {
            sums.iter_mut()
                .zip(&residual[index..][..len])
                .for_each(|(sum, residual)| *sum += residual);
        }
    }
}

/// Where a product's results go: the matrix's outputs are the channels from `first_channel` on.
pub struct Target<'a> {
    pub values: &'a mut [f32],
    pub channels: usize,
    pub first_channel: usize,
    pub epilogue: Epilogue<'a>,
}

/// For a matrix of floats, every window is inside `x.values`. For a matrix of integers, `quantised` was filled for that
/// matrix, with the rows that the tile reads.
struct Operands<'a> {
    matrix: &'a Matrix,
    x: Windows<'a>,
    quantised: &'a Quantised,
}

/// The sums of a tile, by panel and then by row.
#[derive(Default)]
#[repr(align(64))]
struct Sums([[f32; PANEL]; 16]);

/// # Safety
/// It must have been chosen for this CPU and for the matrix's cells.
type Kernel = unsafe fn(&Operands, &Tile, &mut Sums);

pub fn multiply(cpu: &Cpu, matrix: &Matrix, x: Windows, scratch: &mut Quantised, target: Target) {
    if !x.starts.is_empty() {
        Tiling::new(cpu, matrix, x, target).run(scratch);
    }
}

impl Isa {
    /// The most rows of a tile, and its panels, in a product of this many rows.
    fn tile_shape(self, rows: usize) -> (usize, usize) {
        match self.kernels() {
            Kernels::Portable => (rows.min(6), 1),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => simd::avx2::tile_shape(rows),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw | Kernels::Avx512 => simd::avx512::tile_shape(rows),
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => simd::neon::tile_shape(rows),
        }
    }

    /// Multiplies in registers for a while, and gives the operations. The portable kernels have no known peak.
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
            // SAFETY: as above.
            Kernels::Avx512Bw => Some(unsafe { simd::avx512::spin::<false>(arithmetic, steps) }),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Kernels::Avx512 => Some(unsafe { simd::avx512::spin::<true>(arithmetic, steps) }),
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            Kernels::Neon => Some(unsafe { simd::neon::spin(arithmetic, steps) }),
        }
    }

    #[cfg_attr(
        not(any(target_arch = "x86_64", target_arch = "aarch64")),
        allow(unused_variables)
    )]
    fn kernel(self, cells: Cells, rows: usize, panels: usize) -> Kernel {
        match self.kernels() {
            Kernels::Portable => portable::kernel(cells),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => simd::avx2::kernel(cells, rows, panels),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw => simd::avx512::kernel::<false>(cells, rows, panels),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 => simd::avx512::kernel::<true>(cells, rows, panels),
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => simd::neon::kernel(cells, rows, panels),
        }
    }
}
