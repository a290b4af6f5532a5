//! Cuts a matmul into tiles, and shares the tiles among the threads.
//!
//! A column is the tiles that read the same panels, and a band is a run of rows that fits in the L2
//! cache.

use std::cell::RefCell;
use std::ops::Range;

use super::input::Input;
use super::kernel::{Operands, Prefetch, Sums, Tile, WHOLE_SHARE};
use super::matrix::Matrix;
use super::output::Output;
use super::quantise::Quantised;
use super::store::TileWriter;
use crate::isa::{CacheLevel, Isa};
use crate::read_ahead::Runs;
use crate::read_pattern::ReadPattern;
use crate::workers::Workers;

/// A band of rows stays in the L2 cache while every panel passes over it.
const BAND_BYTES: usize = 192 << 10;
const MIN_BAND_TILES: usize = 8;
const MAX_BAND_TILES: usize = 32;
/// A matmul with fewer multiplications than this stays on one thread.
const MIN_SHARED_WORK: usize = 1 << 16;
/// Enough tasks for the threads to end together.
const TASKS_PER_THREAD: usize = 32;
/// Tall tasks are fewer, since each quantises again the rows that its neighbours' taps reach.
const TALL_TASKS_PER_THREAD: usize = 16;
/// With fewer runs of whole rows than this for each thread, the threads share out the columns too.
const MIN_TALL_TASKS: usize = 4;
/// The hardware prefetches the outputs by itself if a row has at most this many channels.
const NARROW_ROW: usize = 64;

thread_local! {
    /// The rows that this thread's present task reads, in a tall matmul.
    static TASK_ROWS: RefCell<Quantised> = RefCell::default();
}

/// Multiplies each window of `x` by a matrix. `scratch` is only kept to save allocations.
pub(crate) fn multiply(
    workers: &Workers,
    matrix: &Matrix,
    x: Input,
    scratch: &mut Quantised,
    output: Output,
) {
    if !x.starts.is_empty() {
        Tiling::new(workers, matrix, x, output).run(scratch);
    }
}

/// The weights of a matmul of a few rows, as its threads will read them.
pub(crate) fn runs_of(isa: Isa, matrix: &Matrix, rows: usize) -> Runs {
    let (_, tile_panels) = isa.tile_shape(&matrix.layout, rows);
    Runs {
        address: matrix.panel(0).as_ptr().addr(),
        count: tile_panels,
        bytes_each: matrix.layout.panels() / tile_panels * matrix.layout.panel_bytes,
    }
}

struct Tiling<'a> {
    workers: &'a Workers,
    matrix: &'a Matrix,
    x: Input<'a>,
    tile_rows: usize,
    tile_panels: usize,
    writer: TileWriter<'a>,
}

impl<'a> Tiling<'a> {
    fn new(workers: &'a Workers, matrix: &'a Matrix, x: Input<'a>, output: Output<'a>) -> Self {
        let rows = x.starts.len();
        let (tile_rows, tile_panels) = workers.isa.tile_shape(&matrix.layout, rows);
        let writer = TileWriter::new(workers.isa, output, rows, matrix.layout.outputs);
        Self {
            workers,
            matrix,
            x,
            tile_rows,
            tile_panels,
            writer,
        }
    }

    fn run(&self, scratch: &mut Quantised) {
        let layout = &self.matrix.layout;
        let all_rows = self.all_rows();
        if !layout.is_integer() {
            // The float kernels read `x.values` without bounds checks.
            let end = (self.input_rows(&all_rows).end - 1) * self.x.row_len + layout.width;
            assert!(self.x.write.is_none());
            assert!(end <= self.x.values.len());
            self.run_by_bands(scratch);
        } else if let Some(tasks) = self.tall_tasks() {
            self.run_tall(tasks);
        } else {
            let input_rows = self.input_rows(&all_rows);
            scratch.fill_on_all_threads(self.workers, self.x, self.matrix, input_rows);
            self.run_by_bands(scratch);
        }
    }

    /// The tasks for [`Self::run_tall`], if the matmul has enough rows to run that way.
    fn tall_tasks(&self) -> Option<usize> {
        // Neighbouring tasks both quantise the rows between them, so each task must be much taller
        // than the taps reach.
        let min_task_rows = self.band_rows().max(3 * self.tap_reach());
        let rows = self.x.starts.len();
        let threads = self.workers.pool.threads();
        let most_per_thread = rows / threads / min_task_rows;
        if most_per_thread < MIN_TALL_TASKS {
            return None;
        }
        let to_fit_the_cache = (rows * self.row_bytes()).div_ceil(threads * BAND_BYTES);
        let wanted_per_thread = to_fit_the_cache.max(TALL_TASKS_PER_THREAD);
        Some(threads * most_per_thread.min(wanted_per_thread))
    }

    /// Each task is a band of rows by some columns. A thread's tasks follow each other, and so do
    /// the weights that it streams.
    fn run_by_bands(&self, quantised: &Quantised) {
        let layout = &self.matrix.layout;
        let all_rows = self.all_rows();
        let columns = self.columns();
        let bands = all_rows.len().div_ceil(self.band_rows());
        let multiplications = all_rows.len() * layout.outputs * layout.taps * layout.width;
        let is_shared = multiplications >= MIN_SHARED_WORK;
        let tasks_wanted = if is_shared {
            TASKS_PER_THREAD * self.workers.pool.threads()
        } else {
            1
        };
        let parts = tasks_wanted.div_ceil(bands).min(columns);
        let work = |task: usize| {
            let band = task / parts;
            let part = task % parts;
            let rows = self.share_of(&all_rows, band, bands);
            self.compute(
                quantised,
                rows,
                columns * part / parts..columns * (part + 1) / parts,
            );
        };
        if is_shared {
            self.workers.pool.run(bands * parts, &work);
        } else {
            for task in 0..bands * parts {
                work(task);
            }
        }
    }

    /// Each task is some whole rows, whose inputs the task quantises for itself. The inputs stay in
    /// that core's cache, and the threads synchronise once instead of twice.
    fn run_tall(&self, tasks: usize) {
        self.workers.pool.run(tasks, &|task| {
            let rows = self.share_of(&self.all_rows(), task, tasks);
            TASK_ROWS.with_borrow_mut(|quantised| self.run_tall_task(quantised, rows));
        });
    }

    fn run_tall_task(&self, quantised: &mut Quantised, rows: Range<usize>) {
        quantised.fill(
            self.workers.isa,
            self.x,
            self.matrix,
            self.input_rows(&rows),
        );
        let bands = rows.len().div_ceil(self.band_rows());
        for band in 0..bands {
            self.compute(
                quantised,
                self.share_of(&rows, band, bands),
                0..self.columns(),
            );
        }
    }

    fn all_rows(&self) -> Range<usize> {
        0..self.x.starts.len()
    }

    /// The rows from a window's first tap to its last.
    fn tap_reach(&self) -> usize {
        (self.matrix.layout.taps - 1) * self.x.dilation
    }

    /// The rows of input that some rows of output read.
    fn input_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let mut first = usize::MAX;
        let mut last = 0;
        for &start in &self.x.starts[rows.clone()] {
            first = first.min(start);
            last = last.max(start);
        }
        first..last + self.tap_reach() + 1
    }

    /// The bytes of a row of input, as the kernels read it.
    fn row_bytes(&self) -> usize {
        let layout = &self.matrix.layout;
        let value_bytes = if layout.is_integer() {
            size_of::<i16>()
        } else {
            size_of::<f32>()
        };
        layout.width * value_bytes
    }

    fn band_rows(&self) -> usize {
        let tiles = BAND_BYTES / self.row_bytes() / self.tile_rows;
        tiles.clamp(MIN_BAND_TILES, MAX_BAND_TILES) * self.tile_rows
    }

    /// The panels that do not fill a tile are each a column of their own.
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

    /// Computes and stores the tiles of some rows and columns, on this thread.
    fn compute(&self, quantised: &Quantised, rows: Range<usize>, columns: Range<usize>) {
        let operands = Operands {
            matrix: self.matrix,
            x: self.x,
            quantised,
        };
        self.workers.isa.vectorised(
            #[inline(always)]
            || self.compute_tiles(&operands, rows, columns),
        );
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn compute_tiles(&self, operands: &Operands, rows: Range<usize>, columns: Range<usize>) {
        let layout = &self.matrix.layout;
        let isa = &self.workers.isa;
        // A pass is one tile of a column. The first `taller_tiles` passes have one row more.
        let passes = rows.len().div_ceil(self.tile_rows);
        let panel_step = layout.panels() / self.tile_panels;
        let least_rows = rows.len() / passes;
        let taller_tiles = rows.len() % passes;
        let pattern = ReadPattern::of(*isa);
        let share = WHOLE_SHARE / passes;
        let share_bytes = layout.panel_bytes / passes;
        let mut sums = Sums::default();
        for column in columns {
            // The panels that do not fill a tile come last, one by one.
            let (panel, panels) = match column.checked_sub(panel_step) {
                None => (column, self.tile_panels),
                Some(left_over) => (panel_step * self.tile_panels + left_over, 1),
            };
            let mut row = rows.start;
            let first_tile_rows = least_rows + usize::from(taller_tiles > 0);
            let mut kernel = isa.kernel(layout.encoding, first_tile_rows, panels);
            for pass in 0..passes {
                let rows = least_rows + usize::from(pass < taller_tiles);
                if pass == taller_tiles && pass > 0 {
                    kernel = isa.kernel(layout.encoding, rows, panels);
                }
                let (lead, level) = if passes == 1 {
                    (pattern.lead_bytes, pattern.level)
                } else {
                    (layout.panel_bytes + pass * share_bytes, CacheLevel::L2)
                };
                let tile = Tile {
                    row,
                    rows,
                    panel,
                    panels,
                    panel_step,
                    prefetch: Prefetch { lead, share, level },
                };
                if passes > 1 && self.writer.channels > NARROW_ROW {
                    self.writer.prefetch(&tile);
                }
                // SAFETY: an `Isa` proves that the CPU has its instructions, and the kernel is for
                // the matrix's encoding and the tile's shape.
                unsafe { kernel(operands, &tile, &mut sums) };
                // SAFETY: each row and panel is in one tile, which one thread computes.
                unsafe { self.writer.store(&tile, &mut sums) };
                row += rows;
            }
        }
    }
}
