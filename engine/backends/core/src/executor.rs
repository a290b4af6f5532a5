//! What runs one stage's programs, and the batches that it is given.

use std::sync::Arc;

use plugin_api::{CacheId, Result, Rows};

use crate::{Extents, Program, Weights};

/// The positions in one page of a KV cache.
pub const PAGE_POSITIONS: usize = 16;

/// One stage's programs and weights on a device, and the storage behind its lanes and pages. The
/// host decides which request has which lanes and pages.
pub trait Executor: Send {
    /// Loads a program and its weights. Programs are numbered from 0, in the order of these calls.
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()>;

    /// Runs a program, and returns each sequence's outputs. A fault in one sequence must not change
    /// the results of the other sequences.
    fn run(&mut self, program: usize, batch: &[Sequence]) -> Vec<Result<Vec<Rows>>>;

    /// As [`Self::run`], but may give up between two ops once nobody wants any of the results.
    fn run_while(
        &mut self,
        program: usize,
        batch: &[Sequence],
        _is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        self.run(program, batch)
    }

    /// Gives the unused lane `to` the histories of `from`, and copies the pages that `to` needs.
    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()>;

    /// Resets a lane, so that its next user finds its histories zeroed.
    fn clear_lane(&mut self, lane: usize);

    /// Makes in advance what this load would otherwise make while requests wait, such as a GPU's
    /// buffers and graphs.
    fn prepare_for(&mut self, _load: &ExpectedLoad) -> Result<()> {
        Ok(())
    }

    /// Called after a burst of requests has ended. The executor may free its activations, and the
    /// pages that nobody holds.
    fn rest(&mut self, _is_held: &dyn Fn(CacheId, usize) -> bool) {}
}

/// What a stage should be ready for.
#[derive(Clone)]
pub struct ExpectedLoad {
    /// The requests that run at once.
    pub streams: usize,
    /// For each program, the most steps in one batch.
    pub batch_rows: Vec<usize>,
}

/// An order to copy one page of a KV cache.
#[derive(Clone, Copy)]
pub struct PageCopy {
    /// The cache that both pages belong to.
    pub cache: CacheId,
    /// The number of the page that is read.
    pub from: usize,
    /// The number of the page that is overwritten.
    pub to: usize,
}

/// One sequence of a batch. Its inputs have been checked against the program.
pub struct Sequence<'a> {
    /// The lane that holds the sequence's histories.
    pub lane: usize,
    /// In the order of [`Program::inputs`].
    pub inputs: &'a [Rows],
    /// How many rows each value has in this call.
    pub extents: &'a Extents,
    /// A table for each of the model's caches, which covers all that the call reads and writes.
    pub pages: &'a [PageTable],
}

/// Where one lane's positions are in one cache's pages.
#[derive(Clone, Debug, Default)]
pub struct PageTable {
    /// How many leading pages a sliding window has freed.
    pub dropped: usize,
    /// The numbers of the remaining pages, in order of position.
    pub pages: Vec<usize>,
}

impl PageTable {
    /// The number of the page that holds a position. That page must not have been dropped.
    #[inline]
    pub fn page_of(&self, position: usize) -> usize {
        self.pages[position / PAGE_POSITIONS - self.dropped]
    }
}

/// The error of a sequence that looks up an id which its table does not have. It is the only
/// `Invalid` error that a backend gives, so the host can blame a client that sent the ids.
pub fn id_outside_table(message: impl Into<String>) -> plugin_api::Error {
    plugin_api::Error {
        kind: plugin_api::ErrorKind::Invalid {
            field: "ids".into(),
        },
        message: message.into(),
    }
}
