//! Matrix products, for linear layers and convolutions.
//!
//! Weights are packed in panels of 16 outputs. A kernel computes a tile: a few rows by one or more panels. Each output
//! sums its terms in the same order in every tile shape, so a row's result does not depend on its neighbours.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod pack;
mod portable;
mod quantise;

use std::ops::Range;

use descant_backend::quantise::BLOCK;
use half::{bf16, f16};
pub use pack::Matrix;
use plugin_api::WeightFormat;
use plugin_api::op::Unary;
pub use quantise::Quantised;

use crate::pool::Disjoint;
use crate::{Cpu, Isa, math};

const PANEL: usize = 16;

/// A block of a panel of 8-bit or 4-bit weights: an f16 scale for each output, then the weights by pair of inputs, output
/// and input. At 4 bits, a 16-bit word holds the weights that four pairs in a row have at its place, the first lowest.
const fn block_bytes(bits: usize) -> usize {
    2 * PANEL + BLOCK * PANEL * bits / 8
}

/// The sums of a tile, by row and then by panel.
type Sums = [[f32; PANEL]; 6];

/// The rows that a product reads.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    pub values: &'a [f32],
    /// Where each output row's first tap starts.
    pub starts: &'a [usize],
    /// From one tap to the next.
    pub tap_stride: usize,
}

#[derive(Clone, Copy)]
struct Tile {
    row: usize,
    rows: usize,
    panel: usize,
    panels: usize,
    /// The tile's panels are this far apart, so that each is its own long stream from memory.
    panel_step: usize,
    /// This is tile `pass.0` of the `pass.1` that use these panels. They share the prefetching of the next.
    pass: (usize, usize),
}

/// What happens to sums on their way out. The slices are by output channel, and `residual` is shaped as the output.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Option<Unary>,
    pub scale: Option<&'a [f32]>,
    pub residual: Option<&'a [f32]>,
}

impl Epilogue<'_> {
    /// `sums` begin at `channel`, and at `index` in the whole output.
    #[inline(always)]
    pub fn apply(&self, sums: &mut [f32], channel: usize, index: usize) {
        let len = sums.len();
        if let Some(bias) = self.bias {
            sums.iter_mut().zip(&bias[channel..][..len]).for_each(|(sum, bias)| *sum += bias);
        }
        if let Some(function) = self.activation {
            math::unary(function, sums);
        }
        if let Some(scale) = self.scale {
            sums.iter_mut().zip(&scale[channel..][..len]).for_each(|(sum, scale)| *sum *= scale);
        }
        if let Some(residual) = self.residual {
            sums.iter_mut().zip(&residual[index..][..len]).for_each(|(sum, residual)| *sum += residual);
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

/// A float type in which weights can be packed.
trait Element: bytemuck::Pod + Send + Sync {
    const FORMAT: WeightFormat;
    fn narrow(values: &[f32], out: &mut [Self]);
    fn widen(packed: &[Self], out: &mut [f32]);
}

pub fn multiply(cpu: &Cpu, matrix: &Matrix, x: Windows, scratch: &mut Quantised, target: Target) {
    let reach = (matrix.taps - 1) * x.tap_stride + matrix.width;
    assert!(x.starts.iter().all(|start| start + reach <= x.values.len()), "a window leaves the input");
    let (rows, isa) = (x.starts.len(), cpu.isa);
    let float_tiles = Tiling { rows: 6, row_bytes: 4 * matrix.width };
    match matrix.format {
        WeightFormat::F32 => {
            float_tiles.run(cpu, matrix, rows, target, &|t, sums| floats::<f32>(isa, matrix, x, t, sums))
        }
        WeightFormat::F16 => {
            float_tiles.run(cpu, matrix, rows, target, &|t, sums| floats::<f16>(isa, matrix, x, t, sums))
        }
        WeightFormat::Bf16 => {
            float_tiles.run(cpu, matrix, rows, target, &|t, sums| floats::<bf16>(isa, matrix, x, t, sums))
        }
        WeightFormat::Q8 | WeightFormat::Q4 => {
            scratch.fill(cpu, x, matrix.width);
            let tiling = Tiling { rows: 4, row_bytes: 2 * matrix.width };
            let kernel = if matrix.format == WeightFormat::Q4 { integers::<4> } else { integers::<8> };
            tiling.run(cpu, matrix, rows, target, &|tile, sums| kernel(isa, matrix, scratch, tile, sums));
        }
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn floats<E: Element>(isa: Isa, matrix: &Matrix, x: Windows, tile: Tile, sums: &mut Sums) {
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx2() {
        return avx2::floats::<E>(isa, matrix, x, tile, sums);
    }
    portable::floats::<E>(matrix, x, tile, sums);
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn integers<const BITS: usize>(isa: Isa, matrix: &Matrix, x: &Quantised, tile: Tile, sums: &mut Sums) {
    #[cfg(target_arch = "x86_64")]
    if isa.has_avx2() {
        return avx2::integers::<BITS>(isa, matrix, x, tile, sums);
    }
    portable::integers::<BITS>(matrix, x, tile, sums);
}

type Kernel<'a> = &'a (dyn Fn(Tile, &mut Sums) + Sync);

struct Tiling {
    /// The most that the kernel takes.
    rows: usize,
    row_bytes: usize,
}

/// A band of rows stays in the L2 cache while every panel passes over it.
const BAND_BYTES: usize = 192 << 10;
/// Products with fewer multiplications stay on one thread.
const SHARED_WORK: usize = 1 << 16;

impl Tiling {
    fn run(&self, cpu: &Cpu, matrix: &Matrix, rows: usize, target: Target, kernel: Kernel) {
        let Target { values, channels, first_channel, epilogue } = target;
        assert!(values.len() == rows * channels && first_channel + matrix.outputs <= channels);
        let sink = Sink { values: Disjoint::new(values), channels, first_channel, outputs: matrix.outputs, epilogue };

        let panels = matrix.outputs.div_ceil(PANEL);
        let threads =
            if rows * matrix.outputs * matrix.taps * matrix.width < SHARED_WORK { 1 } else { cpu.pool.threads() };
        let row_tiles = rows.div_ceil(self.rows);
        let bands = row_tiles.div_ceil((BAND_BYTES / self.row_bytes / self.rows).clamp(8, 32));
        // Few rows are bound by memory and want long streams. Many want small tasks, which end together.
        let tasks_wanted = if threads == 1 || rows <= 2 { threads } else { 8 * threads };
        let parts = tasks_wanted.div_ceil(bands).min(panels);
        let work = |task: usize| {
            let (band, part) = (task / parts, task % parts);
            let edge = |band: usize| rows.min(row_tiles * band / bands * self.rows);
            cpu.isa.vectorised(
                #[inline(always)]
                || {
                    self.block(
                        edge(band)..edge(band + 1),
                        panels * part / parts..panels * (part + 1) / parts,
                        kernel,
                        &sink,
                    )
                },
            );
        };
        if threads == 1 { (0..bands * parts).for_each(work) } else { cpu.pool.run(bands * parts, &work) }
    }

    #[inline(always)]
    fn block(&self, rows: Range<usize>, panels: Range<usize>, kernel: Kernel, sink: &Sink) {
        let streams = match rows.len() {
            1 => 4,
            2 => 2,
            _ => 1,
        };
        let (passes, panel_step) = (rows.len().div_ceil(self.rows), panels.len() / streams);
        let together = (panels.start..panels.start + panel_step).map(|panel| (panel, streams));
        let left_over = (panels.start + streams * panel_step..panels.end).map(|panel| (panel, 1));
        let (least_rows, taller_tiles) = (rows.len() / passes, rows.len() % passes);
        let mut sums = Sums::default();
        for (panel, panels) in together.chain(left_over) {
            let mut row = rows.start;
            for pass in 0..passes {
                let rows = least_rows + usize::from(pass < taller_tiles);
                let tile = Tile { row, rows, panel, panels, panel_step, pass: (pass, passes) };
                kernel(tile, &mut sums);
                sink.store(tile, &sums);
                row += rows;
            }
        }
    }
}

struct Sink<'a> {
    values: Disjoint<'a, f32>,
    channels: usize,
    first_channel: usize,
    outputs: usize,
    epilogue: Epilogue<'a>,
}

impl Sink<'_> {
    #[inline(always)]
    fn store(&self, tile: Tile, sums: &Sums) {
        for row in 0..tile.rows {
            for panel in 0..tile.panels {
                let output = (tile.panel + panel * tile.panel_step) * PANEL;
                let channel = self.first_channel + output;
                let index = (tile.row + row) * self.channels + channel;
                #[allow(unsafe_code)]
                // SAFETY: each row and panel is in one tile, which one thread stores.
                let out = unsafe { self.values.range(index..index + PANEL.min(self.outputs - output)) };
                let mut sums = sums[row * tile.panels + panel];
                // A whole panel gets its own copy of the code, with the length known.
                if let Ok(out) = <&mut [f32; PANEL]>::try_from(&mut *out) {
                    self.epilogue.apply(&mut sums, channel, index);
                    *out = sums;
                } else {
                    out.copy_from_slice(&sums[..out.len()]);
                    self.epilogue.apply(out, channel, index);
                }
            }
        }
    }
}
