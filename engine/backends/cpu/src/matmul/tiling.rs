//! Cuts a product into tiles, shares them among the threads, and stores their sums.

#![allow(unsafe_code)]

use std::ops::Range;

use super::{Cells, Epilogue, Operands, PANEL, Sums, Target};
use crate::isa::prefetch;
use crate::pool::Disjoint;
use crate::{Cpu, math};

/// A band of rows stays in the L2 cache while every panel passes over it.
const BAND_BYTES: usize = 192 << 10;
/// Products with fewer multiplications stay on one thread.
const SHARED_WORK: usize = 1 << 16;
/// Enough for the threads to end together.
const TASKS_PER_THREAD: usize = 16;
/// How far a lone pass prefetches ahead of itself. Any further upsets the hardware's own prefetcher.
const LOOK_AHEAD: usize = 1024;

pub struct Tile {
    pub row: usize,
    pub rows: usize,
    pub panel: usize,
    pub panels: usize,
    /// The tile's panels are this far apart, so that each is its own long stream from memory.
    pub panel_step: usize,
    pub prefetch: Prefetch,
}

/// Several passes over a panel each fetch a share of the next one, which spreads the traffic over all their work.
pub struct Prefetch {
    /// Where to begin, from the start of the panel.
    pub lead: usize,
    /// In 65,536ths.
    share: usize,
}

impl Prefetch {
    /// How far to move on when the kernel has consumed `bytes`.
    #[inline(always)]
    pub fn advance(&self, bytes: usize) -> usize {
        (bytes * self.share).div_ceil(1 << 16)
    }
}

pub struct Tiling<'a> {
    cpu: &'a Cpu,
    operands: Operands<'a>,
    tile_rows: usize,
    tile_panels: usize,
    out: Disjoint<'a, f32>,
    channels: usize,
    first_channel: usize,
    epilogue: Epilogue<'a>,
}

impl<'a> Tiling<'a> {
    pub fn new(cpu: &'a Cpu, operands: Operands<'a>, target: Target<'a>) -> Self {
        let (Target { values, channels, first_channel, epilogue }, rows) = (target, operands.x.starts.len());
        assert!(values.len() == rows * channels && first_channel + operands.matrix.layout.outputs <= channels);
        let (tile_rows, tile_panels) = cpu.isa.tile_shape(rows);
        Self { cpu, operands, tile_rows, tile_panels, out: Disjoint::new(values), channels, first_channel, epilogue }
    }

    /// A task is a band of rows by some columns of tiles. A thread's tasks follow each other, and so do its streams.
    pub fn run(&self) {
        let (layout, rows) = (&self.operands.matrix.layout, self.operands.x.starts.len());
        let columns = layout.panels() / self.tile_panels + layout.panels() % self.tile_panels;
        let row_bytes = layout.width * if matches!(layout.cells, Cells::Bf16 | Cells::F32) { 4 } else { 2 };
        let row_tiles = rows.div_ceil(self.tile_rows);
        let bands = row_tiles.div_ceil((BAND_BYTES / row_bytes / self.tile_rows).clamp(8, 32));
        let is_shared = rows * layout.outputs * layout.taps * layout.width >= SHARED_WORK;
        let tasks_wanted = if is_shared { TASKS_PER_THREAD * self.cpu.pool.threads() } else { 1 };
        let parts = tasks_wanted.div_ceil(bands).min(columns);
        let work = |task: usize| {
            let (band, part) = (task / parts, task % parts);
            let edge = |band: usize| rows.min(row_tiles * band / bands * self.tile_rows);
            self.cpu.isa.vectorised(
                #[inline(always)]
                || self.block(edge(band)..edge(band + 1), columns * part / parts..columns * (part + 1) / parts),
            );
        };
        if is_shared { self.cpu.pool.run(bands * parts, &work) } else { (0..bands * parts).for_each(work) }
    }

    #[inline(always)]
    fn block(&self, rows: Range<usize>, columns: Range<usize>) {
        let layout = &self.operands.matrix.layout;
        let (passes, panel_step) = (rows.len().div_ceil(self.tile_rows), layout.panels() / self.tile_panels);
        let (least_rows, taller_tiles) = (rows.len() / passes, rows.len() % passes);
        let (share, share_bytes) = ((1 << 16) / passes, layout.panel_bytes / passes);
        let mut sums = Sums::default();
        for column in columns {
            // The panels that do not fill a tile come last, one by one.
            let (panel, panels) = match column.checked_sub(panel_step) {
                None => (column, self.tile_panels),
                Some(left_over) => (panel_step * self.tile_panels + left_over, 1),
            };
            let mut row = rows.start;
            for pass in 0..passes {
                let rows = least_rows + usize::from(pass < taller_tiles);
                let lead = if passes == 1 { LOOK_AHEAD } else { layout.panel_bytes + pass * share_bytes };
                let tile = Tile { row, rows, panel, panels, panel_step, prefetch: Prefetch { lead, share } };
                if passes > 1 {
                    self.prefetch_outputs(&tile);
                }
                // SAFETY: an `Isa` proves that the CPU has its instructions, and the cells are the matrix's.
                unsafe { self.cpu.isa.kernel(layout.cells, rows, panels)(&self.operands, &tile, &mut sums) };
                self.store(&tile, &mut sums);
                row += rows;
            }
        }
    }

    /// The first channel of one of a tile's panels, and where the output has it in the tile's first row.
    #[inline(always)]
    fn origin(&self, tile: &Tile, panel: usize) -> (usize, usize) {
        let channel = self.first_channel + (tile.panel + panel * tile.panel_step) * PANEL;
        (channel, tile.row * self.channels + channel)
    }

    /// A tile's lines are scattered, so the hardware does not foresee them.
    #[inline(always)]
    fn prefetch_outputs(&self, tile: &Tile) {
        for panel in 0..tile.panels {
            for row in 0..tile.rows {
                let index = self.origin(tile, panel).1 + row * self.channels;
                prefetch(self.out.as_ptr().wrapping_add(index));
                if let Some(residual) = self.epilogue.residual {
                    prefetch(residual.as_ptr().wrapping_add(index));
                }
            }
        }
    }

    /// As [`Epilogue::apply`], but each step for all the rows in turn, which keeps it in whole vectors.
    #[inline(always)]
    fn store(&self, tile: &Tile, sums: &mut Sums) {
        let Epilogue { bias, activation, scale, residual } = self.epilogue;
        for panel in 0..tile.panels {
            let ((channel, origin), sums) = (self.origin(tile, panel), &mut sums.0[panel * tile.rows..][..tile.rows]);
            let len = PANEL.min(self.first_channel + self.operands.matrix.layout.outputs - channel);
            // SAFETY: each row and panel is in one tile, which one thread stores.
            let out = |index: usize, len: usize| unsafe { self.out.range(index..index + len) };
            if len < PANEL {
                for (row, sums) in sums.iter_mut().enumerate() {
                    self.epilogue.apply(&mut sums[..len], channel, origin + row * self.channels);
                    out(origin + row * self.channels, len).copy_from_slice(&sums[..len]);
                }
                continue;
            }
            if let Some(bias) = bias {
                sums.iter_mut().for_each(|sums| *sums = combined(sums, &bias[channel..], |sum, bias| sum + bias));
            }
            if let Some(function) = activation {
                math::unary(function, sums.as_flattened_mut());
            }
            if let Some(scale) = scale {
                sums.iter_mut().for_each(|sums| *sums = combined(sums, &scale[channel..], |sum, scale| sum * scale));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let index = origin + row * self.channels;
                match residual {
                    Some(rest) => out(index, PANEL).copy_from_slice(&combined(sums, &rest[index..], |a, b| a + b)),
                    None => out(index, PANEL).copy_from_slice(sums),
                }
            }
        }
    }
}

#[inline(always)]
fn combined(sums: &[f32; PANEL], others: &[f32], combine: impl Fn(f32, f32) -> f32) -> [f32; PANEL] {
    let (mut sums, others) = (*sums, &others[..PANEL]);
    for lane in 0..PANEL {
        sums[lane] = combine(sums[lane], others[lane]);
    }
    sums
}
