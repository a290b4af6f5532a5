//! The `cpu` backend: packed and quantised weights, SIMD chosen at run time, and one pool of threads.
//!
//! Every output element is computed by one thread, in an order that depends only on its own row and position. So on
//! one machine results are bit-identical alone or batched, however chunked, and on any number of threads.

mod arena;
mod attention;
mod buffer;
mod cache;
mod check;
mod compile;
mod isa;
pub mod limits;
mod math;
mod matmul;
mod ops;
mod pool;
mod run;

use std::sync::Arc;

use descant_backend::{Backend, Executor, Setup, SharedWeights};
pub use isa::Isa;
use plugin_api::WeightFormat;
use pool::{Disjoint, Pool};

#[derive(Clone)]
pub struct Cpu {
    pool: Arc<Pool>,
    isa: Isa,
    /// By format and number of groups.
    weights: Arc<SharedWeights<(WeightFormat, usize), compile::Packed>>,
}

/// Roughly in cycles. Less than this is not worth handing to another core.
const WORK_PER_TASK: usize = 8_000;

impl Cpu {
    pub fn new(threads: usize, isa: Isa) -> Self {
        Self {
            pool: Arc::new(Pool::new(threads)),
            isa,
            weights: Arc::default(),
        }
    }

    /// Shares out the `unit`-long pieces of `out`, each of which costs about `cost` cycles. `work` gets the index of
    /// a run's first piece, and the run. Mark it `#[inline(always)]` to have it compiled for this CPU's vectors.
    fn split<T: Send>(
        &self,
        out: &mut [T],
        unit: usize,
        cost: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let units = out.len() / unit;
        let tasks = (units * cost / WORK_PER_TASK)
            .min(units)
            .clamp(1, 4 * self.pool.threads());
        let out = Disjoint::new(out);
        self.pool.run(tasks, &|task| {
            let (first, end) = (units * task / tasks, units * (task + 1) / tasks);
            #[allow(unsafe_code)]
            // SAFETY: each task is run once, and the tasks' ranges do not overlap.
            let run = unsafe { out.range(first * unit..end * unit) };
            self.isa.vectorised(
                #[inline(always)]
                || work(first, run),
            );
        });
    }
}

impl Backend for Cpu {
    fn describe(&self) -> String {
        format!("cpu ({} threads, {})", self.pool.threads(), self.isa.name())
    }

    fn auto_format(&self) -> WeightFormat {
        WeightFormat::Q8
    }

    fn weight_bytes(&self) -> usize {
        self.weights.bytes(compile::Packed::bytes)
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(run::CpuExecutor::new(self.clone(), setup))
    }
}
