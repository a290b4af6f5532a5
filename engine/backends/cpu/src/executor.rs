//! One stage's programs, weights and state on the CPU.

use std::sync::Arc;

use descant_backend::{Executor, PageCopy, Program, Sequence, Setup, Weights};
use plugin_api::{CacheId, Error, Result, Rows};

use crate::buffer::Buffer;
use crate::call::{Call, State};
use crate::compile::Compiled;
use crate::ops::Scratch;
use crate::weights::{SharedMatrices, StageWeights};
use crate::workers::Workers;

/// Runs a program's steps one after another, each over the whole batch.
pub(crate) struct CpuExecutor {
    workers: Workers,
    setup: Setup,
    weights: StageWeights,
    programs: Vec<Compiled>,
    /// A buffer for each slot, which holds a value's rows for the whole batch. Ids are held as
    /// their bits. The buffers only grow until [`Executor::rest`], so a steady call allocates
    /// little.
    buffers: Vec<Buffer>,
    state: State,
}

impl CpuExecutor {
    pub(crate) fn new(workers: Workers, matrices: Arc<SharedMatrices>, setup: Setup) -> Self {
        Self {
            workers,
            weights: StageWeights::new(matrices),
            programs: Vec::new(),
            buffers: Vec::new(),
            state: State::new(&setup),
            setup,
        }
    }
}

impl Executor for CpuExecutor {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        let compiled = Compiled::new(&self.setup, self.workers.isa, program);
        self.weights
            .load(&self.workers, &self.setup.model, &compiled, weights)?;
        if self.buffers.len() < compiled.slots.count {
            self.buffers
                .resize_with(compiled.slots.count, Buffer::default);
        }
        self.programs.push(compiled);
        Ok(())
    }

    fn run(&mut self, program: usize, batch: &[Sequence]) -> Vec<Result<Vec<Rows>>> {
        self.run_while(program, batch, &|| true)
    }

    fn run_while(
        &mut self,
        program: usize,
        batch: &[Sequence],
        is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        let compiled = &self.programs[program];
        let call = Call {
            workers: &self.workers,
            setup: &self.setup,
            weights: &self.weights,
            compiled,
            batch,
        };
        let mut faults = vec![None; batch.len()];
        for (index, step) in compiled.steps.iter().enumerate() {
            if !is_wanted() {
                return vec![Err(Error::failed("it was cancelled")); batch.len()];
            }
            let len = call.len(step.output);
            if len == 0 {
                continue;
            }
            // The output's buffer is taken out, so that the step can borrow the other buffers.
            let slot = compiled.slots.of[step.output.0];
            let mut out = std::mem::take(&mut self.buffers[slot]);
            if out.len() < len {
                out = Buffer::zeros(len);
            }
            call.announce_next_weights(step, &compiled.steps[index + 1..]);
            call.run_step(
                step,
                &self.buffers,
                &mut self.state,
                &mut out[..len],
                &mut faults,
            );
            self.buffers[slot] = out;
        }
        call.results(&self.buffers, faults)
    }

    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()> {
        self.state.histories.copy(from, to);
        for page in pages {
            self.state.caches[page.cache.0].copy_page(page.from, page.to);
        }
        Ok(())
    }

    fn clear_lane(&mut self, lane: usize) {
        self.state.histories.clear(lane);
    }

    fn rest(&mut self, is_held: &dyn Fn(CacheId, usize) -> bool) {
        self.buffers.fill_with(Buffer::default);
        self.state.temporary_caches.clear();
        self.state.scratch = Scratch::default();
        self.state.histories.free_cleared();
        for (index, cache) in self.state.caches.iter_mut().enumerate() {
            cache.retain_pages(&|page| is_held(CacheId(index), page));
        }
    }
}
