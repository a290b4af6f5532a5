//! One stage's programs, weights and lanes, as candle tensors.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use descant_backend::{Executor, PageCopy, Program, Sequence, Setup, Weights};
use plugin_api::{Error, Result, Rows, WeightId};

use crate::interpreter::{Interpreter, Lane};

pub(crate) struct ReferenceExecutor {
    setup: Setup,
    programs: Vec<Arc<Program>>,
    weights: HashMap<WeightId, Tensor>,
    lanes: HashMap<usize, Lane>,
}

impl ReferenceExecutor {
    pub(crate) fn new(setup: Setup) -> Self {
        Self {
            setup,
            programs: Vec::new(),
            weights: HashMap::new(),
            lanes: HashMap::new(),
        }
    }
}

impl Executor for ReferenceExecutor {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        for id in program.nodes.iter().flat_map(|node| node.op.weights()) {
            if let Entry::Vacant(entry) = self.weights.entry(id) {
                let weight = weights.get(id)?;
                let tensor = Tensor::from_vec(weight.to_floats(), weight.shape, &Device::Cpu);
                entry.insert(tensor.map_err(Error::failed)?);
            }
        }
        self.programs.push(program);
        Ok(())
    }

    fn run(&mut self, program: usize, batch: &[Sequence]) -> Vec<Result<Vec<Rows>>> {
        let mut results = Vec::new();
        for sequence in batch {
            let mut interpreter = Interpreter {
                setup: &self.setup,
                weights: &self.weights,
                lane: self.lanes.entry(sequence.lane).or_default(),
            };
            let outputs = interpreter.run(&self.programs[program], sequence);
            results.push(outputs.map_err(sequence_error));
        }
        results
    }

    fn copy_lane(&mut self, from: usize, to: usize, _: &[PageCopy]) -> Result<()> {
        let copy = self.lanes.get(&from).cloned().unwrap_or_default();
        self.lanes.insert(to, copy);
        Ok(())
    }

    fn clear_lane(&mut self, lane: usize) {
        self.lanes.remove(&lane);
    }
}

fn sequence_error(error: Box<dyn std::error::Error>) -> Error {
    match error.downcast_ref() {
        Some(&candle_core::Error::InvalidIndex { index, size, .. }) => {
            let id = index as i64;
            descant_backend::id_outside_table(format!("id {id} is outside a table of {size} rows"))
        }
        _ => Error::failed(error),
    }
}
