//! Cuts a product into tiles, shares them among the threads, and stores their sums.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;

use plugin_api::op::Unary;

use super::{Epilogue, Matrix, Operands, PANEL, Quantised, Sums, Target, Windows};
use crate::isa::prefetch;
use crate::pool::Disjoint;
use crate::{Cpu, math};

/// A band of rows stays in the L2 cache while every panel passes over it.
const BAND_BYTES: usize = 192 << 10;
/// Products with fewer multiplications stay on one thread.
const SHARED_WORK: usize = 1 << 16;
/// Enough for the threads to end together.
const TASKS_PER_THREAD: usize = 16;
/// With fewer runs of whole rows than this for each thread, the threads share out the columns too.
const LEAST_TALL_TASKS: usize = 4;
/// The hardware prefetches the outputs by itself if a row has at most this many.
const NARROW_ROW: usize = 64;
/// How far a lone pass prefetches ahead of itself. Any further upsets the hardware's own prefetcher.
const LOOK_AHEAD: usize = 1024;

thread_local! {
    /// The rows that this thread's present task reads, in a tall product.
    static OWN_ROWS: RefCell<Quantised> = RefCell::default();
}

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
    matrix: &'a Matrix,
    x: Windows<'a>,
    tile_rows: usize,
    tile_panels: usize,
    out: Disjoint<'a, f32>,
    channels: usize,
    first_channel: usize,
    epilogue: Epilogue<'a>,
}

impl<'a> Tiling<'a> {
    pub fn new(cpu: &'a Cpu, matrix: &'a Matrix, x: Windows<'a>, target: Target<'a>) -> Self {
        let Target {
            values,
            channels,
            first_channel,
            epilogue,
        } = target;
        let rows = x.starts.len();
        assert!(
            values.len() == rows * channels && first_channel + matrix.layout.outputs <= channels
        );
        let (tile_rows, tile_panels) = cpu.isa.tile_shape(rows);
        Self {
            cpu,
            matrix,
            x,
            tile_rows,
            tile_panels,
            out: Disjoint::new(values),
            channels,
            first_channel,
            epilogue,
        }
    }

    pub fn run(&self, scratch: &mut Quantised) {
        let layout = &self.matrix.layout;
        let all_rows = 0..self.x.starts.len();
        if !layout.is_integer() {
            let end = (self.input_rows(&all_rows).end - 1) * self.x.row_len + layout.width;
            assert!(self.x.write.is_none() && end <= self.x.values.len());
            return self.run_by_bands(scratch);
        }
        // Neighbouring tasks both quantise the rows between them, so each task must be much taller than the taps reach.
        let least_task_rows = self
            .band_rows()
            .max(3 * (layout.taps - 1) * self.x.dilation);
        let threads = self.cpu.pool.threads();
        let tasks_per_thread = all_rows.len() / threads / least_task_rows;
        if tasks_per_thread >= LEAST_TALL_TASKS {
            let to_fit_the_cache =
                (all_rows.len() * self.row_bytes()).div_ceil(threads * BAND_BYTES);
            return self
                .run_tall(threads * tasks_per_thread.min(to_fit_the_cache.max(TASKS_PER_THREAD)));
        }
        scratch.fill_on_all_threads(self.cpu, self.x, self.matrix, self.input_rows(&all_rows));
        self.run_by_bands(scratch);
    }

    /// A task is a band of rows by some columns of tiles. A thread's tasks follow each other, and so do its streams.
    fn run_by_bands(&self, quantised: &Quantised) {
        let layout = &self.matrix.layout;
        let all_rows = 0..self.x.starts.len();
        let columns = self.columns();
        let bands = all_rows.len().div_ceil(self.band_rows());
        let is_shared = all_rows.len() * layout.outputs * layout.taps * layout.width >= SHARED_WORK;
        let tasks_wanted = if is_shared {
            TASKS_PER_THREAD * self.cpu.pool.threads()
        } else {
            1
        };
        let parts = tasks_wanted.div_ceil(bands).min(columns);
        let work = |task: usize| {
            let (band, part) = (task / parts, task % parts);
            let rows = self.share_of(&all_rows, band, bands);
            self.block(
                quantised,
                rows,
                columns * part / parts..columns * (part + 1) / parts,
            );
        };
        if is_shared {
            self.cpu.pool.run(bands * parts, &work)
        } else {
            (0..bands * parts).for_each(work)
        }
    }

    /// A task is some whole rows, whose inputs it quantises for itself. They stay in its core's cache, and the threads
    /// meet once instead of twice.
    fn run_tall(&self, tasks: usize) {
        self.cpu.pool.run(tasks, &|task| {
            let rows = self.share_of(&(0..self.x.starts.len()), task, tasks);
            OWN_ROWS.with_borrow_mut(|quantised| {
                quantised.fill(self.cpu.isa, self.x, self.matrix, self.input_rows(&rows));
                let bands = rows.len().div_ceil(self.band_rows());
                for band in 0..bands {
                    self.block(
                        quantised,
                        self.share_of(&rows, band, bands),
                        0..self.columns(),
                    );
                }
            });
        });
    }

    /// The rows of input that some rows of output read.
    fn input_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let reach = (self.matrix.layout.taps - 1) * self.x.dilation;
        let starts = &self.x.starts[rows.clone()];
        let (first, last) = starts.iter().fold((usize::MAX, 0), |(first, last), &at| {
            (first.min(at), last.max(at))
        });
        first..last + reach + 1
    }

    /// Of a row of input, as the kernels read it.
    fn row_bytes(&self) -> usize {
        self.matrix.layout.width
            * if self.matrix.layout.is_integer() {
                2
            } else {
                4
            }
    }

    fn band_rows(&self) -> usize {
        (BAND_BYTES / self.row_bytes() / self.tile_rows).clamp(8, 32) * self.tile_rows
    }

    fn columns(&self) -> usize {
        let panels = self.matrix.layout.panels();
        panels / self.tile_panels + panels % self.tile_panels
    }

    /// One of `count` nearly equal runs of whole tiles.
    fn share_of(&self, rows: &Range<usize>, index: usize, count: usize) -> Range<usize> {
        let tiles = rows.len().div_ceil(self.tile_rows);
        let edge = |index: usize| {
            rows.end
                .min(rows.start + tiles * index / count * self.tile_rows)
        };
        edge(index)..edge(index + 1)
    }

    fn block(&self, quantised: &Quantised, rows: Range<usize>, columns: Range<usize>) {
        let operands = Operands {
            matrix: self.matrix,
            x: self.x,
            quantised,
        };
        self.cpu.isa.vectorised(
            #[inline(always)]
            || self.tiles(&operands, rows, columns),
        );
    }

    #[inline(always)]
    fn tiles(&self, operands: &Operands, rows: Range<usize>, columns: Range<usize>) {
        let layout = &self.matrix.layout;
        let (passes, panel_step) = (
            rows.len().div_ceil(self.tile_rows),
            layout.panels() / self.tile_panels,
        );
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
            let mut kernel = self.cpu.isa.kernel(
                layout.cells,
                least_rows + usize::from(taller_tiles > 0),
                panels,
            );
            for pass in 0..passes {
                let rows = least_rows + usize::from(pass < taller_tiles);
                if pass == taller_tiles && pass > 0 {
                    kernel = self.cpu.isa.kernel(layout.cells, rows, panels);
                }
                let lead = if passes == 1 {
                    LOOK_AHEAD
                } else {
                    layout.panel_bytes + pass * share_bytes
                };
                let tile = Tile {
                    row,
                    rows,
                    panel,
                    panels,
                    panel_step,
                    prefetch: Prefetch { lead, share },
                };
                if passes > 1 && self.channels > NARROW_ROW {
                    self.prefetch_outputs(&tile);
                }
                // SAFETY: an `Isa` proves that the CPU has its instructions, and the cells are the matrix's.
                unsafe { kernel(operands, &tile, &mut sums) };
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
                for residual in self.epilogue.residuals.into_iter().flatten() {
                    prefetch(residual.as_ptr().wrapping_add(index));
                }
            }
        }
    }

    /// As [`Epilogue::apply`], but in whole vectors.
    #[inline(always)]
    fn store(&self, tile: &Tile, sums: &mut Sums) {
        let Epilogue {
            bias,
            activation,
            scale,
            residuals: [residual, second_residual],
        } = self.epilogue;
        for panel in 0..tile.panels {
            let (channel, mut index) = self.origin(tile, panel);
            let sums = &mut sums.0[panel * tile.rows..][..tile.rows];
            let len = self.first_channel + self.matrix.layout.outputs - channel;
            if len < PANEL {
                self.store_partial_panel(sums, len, channel, index);
                continue;
            }
            // Adding -0.0 and multiplying by 1.0 change no value, so one loop serves with or without these steps.
            let mut bias = bias.map_or([-0.0; PANEL], |bias| panel_of(bias, channel));
            let scale = scale.map_or([1.0; PANEL], |scale| panel_of(scale, channel));
            if let Some(function) = activation {
                self.activate(function, bias, sums);
                bias = [-0.0; PANEL];
            }
            for &sums in sums.iter() {
                let mut values = combined(sums, bias, |sum, bias| sum + bias);
                values = combined(values, scale, |value, scale| value * scale);
                if let Some(residual) = residual {
                    values = combined(values, panel_of(residual, index), |value, residual| {
                        value + residual
                    });
                }
                if let Some(residual) = second_residual {
                    values = combined(values, panel_of(residual, index), |value, residual| {
                        value + residual
                    });
                }
                // SAFETY: each row and panel is in one tile, which one thread stores.
                unsafe { self.out.range(index..index + PANEL) }.copy_from_slice(&values);
                index += self.channels;
            }
        }
    }

    /// Not inlined, since preparing for every function would slow the products that have none.
    #[inline(never)]
    fn activate(&self, function: Unary, bias: [f32; PANEL], sums: &mut [[f32; PANEL]]) {
        self.cpu.isa.vectorised(
            #[inline(always)]
            || {
                for sums in sums.iter_mut() {
                    *sums = combined(*sums, bias, |sum, bias| sum + bias);
                }
                math::unary(function, sums.as_flattened_mut());
            },
        );
    }

    /// For the last panel of a matrix, of which only `len` outputs exist.
    #[inline(never)]
    fn store_partial_panel(
        &self,
        sums: &mut [[f32; PANEL]],
        len: usize,
        channel: usize,
        mut index: usize,
    ) {
        self.cpu.isa.vectorised(
            #[inline(always)]
            || {
                for sums in sums {
                    self.epilogue.apply(&mut sums[..len], channel, index);
                    // SAFETY: each row and panel is in one tile, which one thread stores.
                    unsafe { self.out.range(index..index + len) }.copy_from_slice(&sums[..len]);
                    index += self.channels;
                }
            },
        );
    }
}

#[inline(always)]
fn panel_of(values: &[f32], start: usize) -> [f32; PANEL] {
    *values[start..]
        .first_chunk()
        .expect("a whole panel is inside its row")
}

#[inline(always)]
fn combined(
    mut sums: [f32; PANEL],
    others: [f32; PANEL],
    combine: impl Fn(f32, f32) -> f32,
) -> [f32; PANEL] {
    for lane in 0..PANEL {
        sums[lane] = combine(sums[lane], others[lane]);
    }
    sums
}
