//! Runs one step of a compiled program over one batch, by handing it to the right op.

use std::collections::HashMap;

use descant_backend::fuse::Step;
use descant_backend::{PAGE_POSITIONS, PageTable, Sequence, Setup};
use plugin_api::blueprint::Cache;
use plugin_api::op::{Attention, CrossAttention, Op};
use plugin_api::{CacheId, Error, Result, Rows, Value, WeightId};

use crate::attention::{KvCache, Queries, RelativeTables, Span, kv_cache};
use crate::buffer::Buffer;
use crate::compile::Compiled;
use crate::histories::Histories;
use crate::matmul::runs_of;
use crate::ops::{self, Affine, Matmul, Scratch, SequenceRows, View};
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

    /// Matmuls and attention take the whole batch at once. The other ops are cheap, and go sequence
    /// by sequence. `faults` keeps each sequence's first error.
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
                let keys = self.view(step.inputs[0], buffers).values;
                let values = self.view(step.inputs[1], buffers).values;
                let spans = self.spans(step, self.page_tables(cache));
                state.caches[cache.0].append(self.workers, layer, &spans, keys, values);
                out.copy_from_slice(keys);
            }
            Op::CrossAttention(attention) => {
                self.cross_attention(attention, step, buffers, state, out);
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

    fn attention(
        &self,
        op: &Attention,
        relative: Option<RelativeTables>,
        step: &Step,
        buffers: &[Buffer],
        state: &mut State,
        out: &mut [f32],
    ) {
        let [queries, keys, values] = [0, 1, 2].map(|input| self.view(step.inputs[input], buffers));
        let queries = Queries {
            values: queries.values,
            channels: queries.shape.channels,
            relative,
        };
        if let Some((id, layer)) = op.cache {
            let spans = self.spans(step, self.page_tables(id));
            let cache = &mut state.caches[id.0];
            cache.append(self.workers, layer, &spans, keys.values, values.values);
            cache.attend(self.workers, op, layer, &spans, queries, out);
            return;
        }

        // With no cache, the keys live in pages of their own for the length of the op.
        let tables = self.temporary_page_tables(step);
        let spans = self.spans(step, &tables);
        let heads = keys.shape.channels / op.head_size;
        let shape = Cache {
            layers: 1,
            heads,
            head_size: op.head_size,
            call_local: true,
        };
        let cache = state
            .temporary_caches
            .entry((heads, op.head_size))
            .or_insert_with(|| kv_cache(shape, true));
        cache.append(self.workers, 0, &spans, keys.values, values.values);
        cache.attend(self.workers, op, 0, &spans, queries, out);
    }

    fn cross_attention(
        &self,
        op: &CrossAttention,
        step: &Step,
        buffers: &[Buffer],
        state: &State,
        out: &mut [f32],
    ) {
        let queries = self.view(step.inputs[0], buffers);
        let queries = Queries {
            values: queries.values,
            channels: queries.shape.channels,
            relative: None,
        };
        let mut spans = self.spans(step, self.page_tables(op.cache));
        for span in &mut spans {
            // The queries add no positions to the cache.
            span.end = span.start;
        }
        let attention = op.as_attention();
        state.caches[op.cache.0].attend(self.workers, &attention, op.layer, &spans, queries, out);
    }

    /// Each sequence's table for one KV cache.
    fn page_tables(&self, cache: CacheId) -> impl Iterator<Item = &PageTable> {
        self.batch
            .iter()
            .map(move |sequence| &sequence.pages[cache.0])
    }

    /// The positions that each sequence's rows of this step take in a KV cache.
    fn spans<'b>(
        &self,
        step: &Step,
        tables: impl IntoIterator<Item = &'b PageTable>,
    ) -> Vec<Span<'b>> {
        let mut spans = Vec::with_capacity(self.batch.len());
        for (sequence, table) in self.batch.iter().zip(tables) {
            let start = sequence.extents.start(step.node);
            let rows = sequence.extents.rows(step.node);
            spans.push(Span {
                table,
                start,
                rows,
                end: start + rows,
            });
        }
        spans
    }

    /// Gives each sequence its own run of pages, long enough for its rows of this step.
    fn temporary_page_tables(&self, step: &Step) -> Vec<PageTable> {
        let mut tables = Vec::with_capacity(self.batch.len());
        let mut first_page = 0;
        for sequence in self.batch {
            let count = sequence.extents.rows(step.node).div_ceil(PAGE_POSITIONS);
            tables.push(PageTable {
                dropped: 0,
                pages: (first_page..first_page + count).collect(),
            });
            first_page += count;
        }
        tables
    }

    fn run_by_sequence(
        &self,
        step: &Step,
        buffers: &[Buffer],
        histories: &mut Histories,
        out: &mut [f32],
        faults: &mut [Option<Error>],
    ) {
        let mut views: Vec<_> = step
            .reads()
            .map(|input| self.sequence_views(input, buffers))
            .collect();
        let channels = self.compiled.program.shapes[step.output.0].channels;
        let mut start = 0;
        for (sequence, fault) in self.batch.iter().zip(faults) {
            let inputs: Vec<_> = views.iter_mut().filter_map(Iterator::next).collect();
            let len = sequence.extents.rows(step.output.0) * channels;
            let out = &mut out[start..][..len];
            start += len;
            if len == 0 {
                continue;
            }
            if let Err(error) = self.run_for_sequence(step, sequence, &inputs, histories, out) {
                // Zeros are harmless as floats and as ids, so the rest of the batch goes on.
                out.fill(0.0);
                fault.get_or_insert(error);
            }
        }
    }

    /// Runs an op that is neither a matmul nor attention, for one sequence. `inputs` are all that
    /// the step reads.
    fn run_for_sequence(
        &self,
        step: &Step,
        sequence: &Sequence,
        inputs: &[View],
        histories: &mut Histories,
        out: &mut [f32],
    ) -> Result<()> {
        let Self {
            workers, weights, ..
        } = *self;
        let program = &self.compiled.program;
        match &program.nodes[step.node].op {
            Op::Input(_) => {
                let index = program
                    .inputs
                    .partition_point(|(value, _)| value.0 < step.node);
                ops::copy_rows(&sequence.inputs[index], out)?;
            }
            Op::Constant(weight) => out.copy_from_slice(weights.vector(*weight)),
            Op::Gather { tables } => {
                ops::gather(tables.iter().map(|&id| weights.table(id)), inputs[0], out)?
            }
            Op::Norm(norm) => {
                let own = Affine {
                    factors: norm.weight.map(|id| weights.vector(id)),
                    shifts: norm.bias.map(|id| weights.vector(id)),
                };
                let modulation = Affine {
                    factors: inputs.get(1).map(|view| view.values),
                    shifts: inputs.get(2).map(|view| view.values),
                };
                ops::norm(workers, norm, own, modulation, inputs[0], out);
            }
            Op::Glu(function) => ops::glu(workers, *function, inputs[0], out),
            Op::Snake(snake) => ops::snake(
                workers,
                weights.vector(snake.frequency),
                weights.vector(snake.gain),
                inputs[0].values,
                out,
            ),
            Op::Unary(function) => ops::unary(workers, *function, inputs[0], out),
            Op::Binary(function) => ops::binary(workers, *function, inputs[0], inputs[1], out),
            Op::Positions { .. } => ops::positions(sequence.extents.start(step.node), out),
            Op::Angles {
                frequencies,
                columns,
            } => ops::angles(weights.vector(*frequencies), columns, inputs[0], out),
            Op::Rope { heads, style } => {
                ops::rope(workers, *heads, *style, inputs[0], inputs[1], out)
            }
            Op::Reduce { how, over } => ops::reduce(*how, *over, inputs[0], out),
            Op::Slice { start, len } => ops::slice(workers, *start..start + len, inputs[0], out),
            Op::Concat => ops::concat(inputs, out),
            Op::PadRows { before, edge, .. } => ops::pad_rows(*before, *edge, inputs[0], out),
            Op::Delay(history) => {
                ops::delay(histories.get(sequence.lane, *history), inputs[0], out)
            }
            Op::Regroup(regroup) => ops::regroup(workers, regroup, inputs[0], out),
            Op::TakeRows(take) => ops::take_rows(workers, *take, inputs[0], out),
            Op::Sample => ops::sample(inputs, out)?,
            Op::Custom { name, .. } => {
                let arguments = inputs.iter().copied().map(View::to_rows).collect();
                let result = (self.setup.functions)(name, arguments)?;
                let shape = program.shapes[step.node];
                let copied = result
                    .check(shape.kind, shape.channels)
                    .and_then(|()| ops::copy_rows(&result, out));
                copied.map_err(|error| error.within(format!("the custom op `{name}`")))?;
            }
            Op::Linear { .. }
            | Op::Conv1d(_)
            | Op::Attention(_)
            | Op::RelativeAttention(_)
            | Op::WriteCache { .. }
            | Op::CrossAttention(_) => {
                unreachable!("these take the whole batch")
            }
        }
        Ok(())
    }
}
