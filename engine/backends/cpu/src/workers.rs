//! What every op runs on: the pool of threads, and the instruction set.

use std::sync::Arc;

use crate::disjoint::Disjoint;
use crate::isa::Isa;
use crate::pool::Pool;

/// Less work than this, in rough CPU cycles, is not worth handing to another core.
pub(crate) const WORK_PER_TASK: usize = 8_000;
const MAX_TASKS_PER_THREAD: usize = 4;

/// The threads that share an op's work, and the instructions that they use.
#[derive(Clone)]
pub(crate) struct Workers {
    pub pool: Arc<Pool>,
    pub isa: Isa,
}

impl Workers {
    pub(crate) fn new(threads: usize, isa: Isa) -> Self {
        Self {
            pool: Arc::new(Pool::new(threads)),
            isa,
        }
    }

    /// Shares out the `unit`-long pieces of `out`, each of which costs about `cost` cycles.
    ///
    /// `work` gets the index of a run's first piece, and the run. Mark that closure
    /// `#[inline(always)]` to have it compiled for this CPU's vectors.
    pub(crate) fn split<T: Send>(
        &self,
        out: &mut [T],
        unit: usize,
        cost: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let units = out.len() / unit;
        let tasks = (units * cost / WORK_PER_TASK)
            .min(units)
            .clamp(1, MAX_TASKS_PER_THREAD * self.pool.threads());
        let out = Disjoint::new(out);
        self.pool.run(tasks, &|task| {
            let first = units * task / tasks;
            let end = units * (task + 1) / tasks;
            #[allow(unsafe_code)]
            // SAFETY: each task is run once, and the tasks' ranges do not overlap.
            let run = unsafe { out.range(first * unit..end * unit) };
            self.isa.vectorised(
                #[inline(always)]
                || work(first, run),
            );
        });
    }

    /// As [`Self::split`], but `work` gets one piece at a time, with its index.
    #[inline(always)]
    pub(crate) fn for_each_piece(
        &self,
        out: &mut [f32],
        unit: usize,
        cost: usize,
        work: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        self.split(
            out,
            unit,
            cost,
            #[inline(always)]
            |first, run| {
                for (index, piece) in (first..).zip(run.chunks_exact_mut(unit)) {
                    work(index, piece);
                }
            },
        );
    }
}
