//! Runs one step of a compiled program over one batch, by handing it to the right op.

mod attention;
mod small_ops;

use std::collections::HashMap;

use descant_backend::fuse::Step;
use descant_backend::{Sequence, Setup};
use plugin_api::op::Op;
use plugin_api::{CacheId, Error, Result, Rows, Value, WeightId};

use crate::attention::{KvCache, RelativeTables, kv_cache};
use crate::buffer::Buffer;
use crate::compile::Compiled;
use crate::histories::Histories;
use crate::matmul::runs_of;
use crate::ops::{Matmul, Scratch, SequenceRows, View};
use crate::read_ahead::Runs;
use crate::weights::{MatrixKey, Packed, StageWeights};
use crate::workers::Workers;

/// With more rows, arithmetic bounds a matmul, and its inputs need the room in the caches.
const MAX_MEMORY_BOUND_ROWS: usize = 8;

/// All that steps change, apart from their outputs.
pub(crate) struct State {
    pub caches: Vec<Box<dyn KvCache>>,
    /// Pages for attention that has no KV cache, by the number and the size of its key heads.
    pub temporary_caches: HashMap<(usize, usize), Box<dyn KvCache>>,
    pub histories: Histories,
    pub scratch: Scratch,
}

impl State {
    pub(crate) fn new(setup: &Setup) -> Self {
        let mut caches = Vec::new();
        for (index, &cache) in setup.model.caches.iter().enumerate() {
            caches.push(kv_cache(cache, setup.holds_f32(CacheId(index))));
        }
        Self {
            caches,
            temporary_caches: HashMap::new(),
            histories: Histories::new(&setup.model),
            scratch: Scratch::default(),
        }
    }
}

/// One program and one batch.
pub(crate) struct Call<'a> {
    pub workers: &'a Workers,
    pub setup: &'a Setup,
    pub weights: &'a StageWeights,
    pub compiled: &'a Compiled,
    pub batch: &'a [Sequence<'a>],
}

impl Call<'_> {
    /// The elements of a value, over the whole batch.
    pub(crate) fn len(&self, value: Value) -> usize {
        self.rows(value) * self.compiled.program.shapes[value.0].channels
    }

    /// The rows of a value, over the whole batch.
    fn rows(&self, value: Value) -> usize {
        let sequences = self.batch.iter();
        sequences
            .map(|sequence| sequence.extents.rows(value.0))
            .sum()
    }

    /// Matmuls, attention and the ops that work row by row take the whole batch at once. The other
    /// ops go sequence by sequence. `faults` keeps each sequence's first error.
    pub(crate) fn run_step(
        &self,
        step: &Step,
        buffers: &[Buffer],
        state: &mut State,
        out: &mut [f32],
        faults: &mut [Option<Error>],
    ) {
        match &self.compiled.program.nodes[step.node].op {
            Op::Linear { .. } | Op::Conv1d(_) => self.matmul(step, buffers, state, out),
            Op::Attention(attention) => self.attention(attention, None, step, buffers, state, out),
            Op::RelativeAttention(attention) => {
                let tables = RelativeTables {
                    keys: self.weights.vector(attention.keys),
                    values: self.weights.vector(attention.values),
                };
                let attention = attention.without_tables();
                self.attention(&attention, Some(tables), step, buffers, state, out);
            }
            &Op::WriteCache { cache, layer } => {
                self.write_cache(cache, layer, step, buffers, state, out);
            }
            Op::CrossAttention(attention) => {
                self.cross_attention(attention, step, buffers, state, out);
            }
            _ if self.compiled.takes_whole_batch[step.node] => {
                let inputs: Vec<_> = step
                    .reads()
                    .map(|input| self.view(input, buffers))
                    .collect();
                self.run_row_op(step, &inputs, out);
            }
            _ => self.run_by_sequence(step, buffers, &mut state.histories, out, faults),
        }
    }

    /// If `step` is a linear layer, has waiting threads prefetch the weights of the next one among
    /// the `later` steps.
    pub(crate) fn announce_next_weights(&self, step: &Step, later: &[Step]) {
        if self.linear_weight(step).is_some() {
            let runs = self.first_weights_of(later).unwrap_or_default();
            self.workers.pool.announce(runs);
        }
    }

    /// `None` unless memory bounds the first linear layer of `steps`.
    fn first_weights_of(&self, steps: &[Step]) -> Option<Runs> {
        let (step, weight) = steps
            .iter()
            .find_map(|step| Some((step, self.linear_weight(step)?)))?;
        let rows = self.rows(step.output);
        if !(1..=MAX_MEMORY_BOUND_ROWS).contains(&rows) {
            return None;
        }
        let key = MatrixKey::new(&self.setup.model, weight, self.compiled, 1);
        let Packed::Groups(matrices) = self.weights.matrix(key) else {
            return None;
        };
        Some(runs_of(self.workers.isa, &matrices[0], rows))
    }

    fn linear_weight(&self, step: &Step) -> Option<WeightId> {
        match self.compiled.program.nodes[step.node].op {
            Op::Linear { weight, .. } => Some(weight),
            _ => None,
        }
    }

    /// Each sequence's outputs, or its fault, once all the steps have run.
    pub(crate) fn results(
        &self,
        buffers: &[Buffer],
        faults: Vec<Option<Error>>,
    ) -> Vec<Result<Vec<Rows>>> {
        let mut results: Vec<_> = faults
            .into_iter()
            .map(|fault| fault.map_or(Ok(Vec::new()), Err))
            .collect();
        for &output in &self.compiled.program.outputs {
            for (result, view) in results.iter_mut().zip(self.sequence_views(output, buffers)) {
                if let Ok(outputs) = result {
                    outputs.push(view.to_rows());
                }
            }
        }
        results
    }

    /// The whole batch's rows of a value.
    fn view<'b>(&self, value: Value, buffers: &'b [Buffer]) -> View<'b> {
        let buffer = &buffers[self.compiled.slots.of[value.0]];
        View {
            values: &buffer[..self.len(value)],
            shape: self.compiled.program.shapes[value.0],
        }
    }

    /// Each sequence's rows of a value.
    fn sequence_views<'b>(
        &self,
        value: Value,
        buffers: &'b [Buffer],
    ) -> impl Iterator<Item = View<'b>> {
        let View { values, shape } = self.view(value, buffers);
        let mut start = 0;
        self.batch.iter().map(move |sequence| {
            let len = sequence.extents.rows(value.0) * shape.channels;
            let values = &values[start..][..len];
            start += len;
            View { values, shape }
        })
    }

    fn matmul(&self, step: &Step, buffers: &[Buffer], state: &mut State, out: &mut [f32]) {
        let values_of = |value| self.view(value, buffers).values;
        let residuals = [
            step.residual.map(values_of),
            step.second_residual.map(values_of),
        ];
        let row_factors = step.factors.map(|factors| {
            let mut rows = Vec::new();
            for (sequence, view) in self.batch.iter().zip(self.sequence_views(factors, buffers)) {
                rows.resize(
                    rows.len() + sequence.extents.rows(step.output.0),
                    view.values,
                );
            }
            rows
        });
        let matmul = Matmul::new(
            self.weights,
            &self.setup.model,
            self.compiled,
            step,
            row_factors.as_deref(),
            residuals,
        );
        let x = self.view(step.inputs[0], buffers);
        let sequences = self.batch.iter().map(|sequence| SequenceRows {
            lane: sequence.lane,
            rows_in: sequence.extents.rows(step.inputs[0].0),
            rows_out: sequence.extents.rows(step.output.0),
        });
        matmul.run(
            self.workers,
            x,
            sequences,
            &mut state.histories,
            &mut state.scratch,
            out,
        );
    }
}
