//! The CPU as a [`Backend`].

use std::sync::Arc;

use descant_backend::{Backend, Executor, Setup, SharedWork};
use plugin_api::WeightFormat;

use crate::compile::AUTO_FORMAT;
use crate::executor::CpuExecutor;
use crate::isa::Isa;
use crate::weights::{Packed, SharedMatrices};
use crate::workers::Workers;

/// A pool of threads, and the weights that were packed for it. Clones share both.
#[derive(Clone)]
pub struct Cpu {
    pub(crate) workers: Workers,
    matrices: Arc<SharedMatrices>,
}

impl Cpu {
    /// Starts the pool. The thread that runs a program counts as one of `threads`.
    pub fn new(threads: usize, isa: Isa) -> Self {
        Self {
            workers: Workers::new(threads, isa),
            matrices: Arc::default(),
        }
    }
}

impl Backend for Cpu {
    fn describe(&self) -> String {
        let Workers { pool, isa } = &self.workers;
        format!("cpu ({} threads, {})", pool.threads(), isa.name())
    }

    fn auto_format(&self) -> WeightFormat {
        AUTO_FORMAT
    }

    fn shared_work(&self) -> SharedWork {
        self.workers.pool.totals()
    }

    fn weight_bytes(&self) -> usize {
        self.matrices.bytes(Packed::bytes)
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(CpuExecutor::new(
            self.workers.clone(),
            self.matrices.clone(),
            setup,
        ))
    }
}
