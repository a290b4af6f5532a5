//! Walks a compiled program's steps over one batch.

use std::collections::HashMap;
use std::sync::Arc;

use descant_backend::fuse::Step;
use descant_backend::{
    Executor, PAGE_POSITIONS, PageCopy, PageTable, Program, Sequence, Setup, Weights,
};
use plugin_api::blueprint::Cache;
use plugin_api::op::{Attention, Op};
use plugin_api::{CacheId, Error, Result, Rows, Value};

use crate::Cpu;
use crate::attention::{Inputs, RelativeTables, Span, Store, store};
use crate::buffer::Buffer;
use crate::compile::{Compiled, WeightBank};
use crate::ops::{self, Histories, Product, Scratch, SequenceRows, View};

pub struct CpuExecutor {
    cpu: Cpu,
    setup: Setup,
    bank: WeightBank,
    programs: Vec<Compiled>,
    /// Values, packed across the batch. Ids are held as their bits. They grow until a rest, so a steady call allocates little.
    buffers: Vec<Buffer>,
    state: State,
}

struct State {
    caches: Vec<Box<dyn Store>>,
    /// For attention with no cache, by its key heads and their size.
    spare_pages: HashMap<(usize, usize), Box<dyn Store>>,
    histories: Histories,
    scratch: Scratch,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu, setup: Setup) -> Self {
        let caches = (0..).map(CacheId).zip(&setup.model.caches);
        let caches = caches
            .map(|(id, &cache)| store(cache, setup.holds_f32(id)))
            .collect();
        let state = State {
            caches,
            spare_pages: HashMap::new(),
            histories: Histories::new(&setup.model),
            scratch: Scratch::default(),
        };
        Self {
            cpu,
            setup,
            bank: WeightBank::default(),
            programs: Vec::new(),
            buffers: Vec::new(),
            state,
        }
    }
}

impl Executor for CpuExecutor {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        let compiled = self
            .bank
            .compile(&self.cpu, &self.setup, program, weights)?;
        self.buffers.resize_with(
            self.buffers.len().max(compiled.slots.count),
            Buffer::default,
        );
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
            cpu: &self.cpu,
            setup: &self.setup,
            bank: &self.bank,
            compiled,
            batch,
        };
        let mut faults = vec![None; batch.len()];
        for step in &compiled.steps {
            if !is_wanted() {
                return vec![Err(Error::failed("it was cancelled")); batch.len()];
            }
            let len = call.len(step.output);
            if len == 0 {
                continue;
            }
            let slot = compiled.slots.of[step.output.0];
            let mut out = std::mem::take(&mut self.buffers[slot]);
            if out.len() < len {
                out = Buffer::zeros(len);
            }
            call.step(
                step,
                &self.buffers,
                &mut self.state,
                &mut out[..len],
                &mut faults,
            );
            self.buffers[slot] = out;
        }

        let mut results: Vec<_> = faults
            .into_iter()
            .map(|fault| fault.map_or(Ok(Vec::new()), Err))
            .collect();
        for &output in &compiled.program.outputs {
            for (result, part) in results.iter_mut().zip(call.parts(output, &self.buffers)) {
                if let Ok(outputs) = result {
                    outputs.push(part.to_rows());
                }
            }
        }
        results
    }

    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()> {
        self.state.histories.copy(from, to);
        pages
            .iter()
            .for_each(|page| self.state.caches[page.cache.0].copy_page(page.from, page.to));
        Ok(())
    }

    fn clear_lane(&mut self, lane: usize) {
        self.state.histories.clear(lane);
    }

    fn rest(&mut self, is_held: &dyn Fn(CacheId, usize) -> bool) {
        let State {
            caches,
            spare_pages,
            histories,
            scratch,
        } = &mut self.state;
        self.buffers.fill_with(Buffer::default);
        (*spare_pages, *scratch) = Default::default();
        histories.free_cleared();
        for (id, cache) in (0..).map(CacheId).zip(caches) {
            cache.retain_pages(&|page| is_held(id, page));
        }
    }
}

struct Call<'a> {
    cpu: &'a Cpu,
    setup: &'a Setup,
    bank: &'a WeightBank,
    compiled: &'a Compiled,
    batch: &'a [Sequence<'a>],
}

impl Call<'_> {
    fn len(&self, value: Value) -> usize {
        let rows: usize = self
            .batch
            .iter()
            .map(|sequence| sequence.extents.rows[value.0])
            .sum();
        rows * self.compiled.program.shapes[value.0].channels
    }

    fn view<'b>(&self, value: Value, buffers: &'b [Buffer]) -> View<'b> {
        let values = &buffers[self.compiled.slots.of[value.0]][..self.len(value)];
        View {
            values,
            shape: self.compiled.program.shapes[value.0],
        }
    }

    /// Each sequence's rows of a value.
    fn parts<'b>(&self, value: Value, buffers: &'b [Buffer]) -> impl Iterator<Item = View<'b>> {
        let View { mut values, shape } = self.view(value, buffers);
        self.batch.iter().map(move |sequence| {
            let part;
            (part, values) = values.split_at(sequence.extents.rows[value.0] * shape.channels);
            View {
                values: part,
                shape,
            }
        })
    }

    /// Products and attention take the whole batch at once. The other ops are cheap, and go sequence by sequence.
    fn step(
        &self,
        step: &Step,
        buffers: &[Buffer],
        state: &mut State,
        out: &mut [f32],
        faults: &mut [Option<Error>],
    ) {
        match &self.compiled.program.nodes[step.node].op {
            op @ (Op::Linear { .. } | Op::Conv1d(_)) => {
                let residuals = [step.residual, step.second_residual]
                    .map(|added| Some(self.view(added?, buffers).values));
                let product = Product::new(
                    self.bank,
                    &self.setup.model,
                    self.compiled.format,
                    op,
                    step,
                    residuals,
                );
                let x = self.view(step.inputs[0], buffers);
                let rows = self.batch.iter().map(|sequence| SequenceRows {
                    lane: sequence.lane,
                    rows_in: sequence.extents.rows[step.inputs[0].0],
                    rows_out: sequence.extents.rows[step.output.0],
                });
                product.run(
                    self.cpu,
                    x,
                    rows,
                    &mut state.histories,
                    &mut state.scratch,
                    out,
                );
            }
            Op::Attention(attention) => self.attention(attention, None, step, buffers, state, out),
            Op::RelativeAttention(attention) => {
                let tables = RelativeTables {
                    keys: self.bank.vector(attention.keys),
                    values: self.bank.vector(attention.values),
                };
                self.attention(
                    &attention.without_tables(),
                    Some(tables),
                    step,
                    buffers,
                    state,
                    out,
                );
            }
            _ => {
                let mut parts: Vec<_> = step
                    .inputs
                    .iter()
                    .map(|&input| self.parts(input, buffers))
                    .collect();
                let (channels, mut rest) =
                    (self.compiled.program.shapes[step.output.0].channels, out);
                for (sequence, fault) in self.batch.iter().zip(faults) {
                    let inputs: Vec<_> = parts.iter_mut().filter_map(Iterator::next).collect();
                    let out;
                    (out, rest) =
                        rest.split_at_mut(sequence.extents.rows[step.output.0] * channels);
                    if !out.is_empty()
                        && let Err(error) =
                            self.sequence_step(step, sequence, &inputs, &mut state.histories, out)
                    {
                        // Zeros are harmless as floats and as ids, so the rest of the batch goes on.
                        out.fill(0.0);
                        fault.get_or_insert(error);
                    }
                }
            }
        }
    }

    fn sequence_step(
        &self,
        step: &Step,
        sequence: &Sequence,
        inputs: &[View],
        histories: &mut Histories,
        out: &mut [f32],
    ) -> Result<()> {
        let (cpu, bank, program) = (self.cpu, self.bank, &self.compiled.program);
        match &program.nodes[step.node].op {
            Op::Input(_) => {
                let index = program
                    .inputs
                    .partition_point(|(value, _)| value.0 < step.node);
                ops::copy_rows(&sequence.inputs[index], out)?;
            }
            Op::Constant(weight) => out.copy_from_slice(bank.vector(*weight)),
            Op::Gather { tables } => {
                ops::gather(tables.iter().map(|&id| bank.table(id)), inputs[0], out)?
            }
            Op::Norm(norm) => {
                let [weight, bias] =
                    [norm.weight, norm.bias].map(|id| id.map(|id| bank.vector(id)));
                ops::norm(cpu, norm, weight, bias, inputs[0], out);
            }
            Op::Glu(function) => ops::glu(cpu, *function, inputs[0], out),
            Op::Snake(snake) => ops::snake(
                cpu,
                bank.vector(snake.frequency),
                bank.vector(snake.gain),
                inputs[0].values,
                out,
            ),
            Op::Unary(function) => ops::unary(cpu, *function, inputs[0], out),
            Op::Binary(function) => ops::binary(cpu, *function, inputs[0], inputs[1], out),
            Op::Positions { .. } => ops::positions(sequence.extents.starts[step.node], out),
            Op::Angles {
                frequencies,
                columns,
            } => ops::angles(bank.vector(*frequencies), columns, inputs[0], out),
            Op::Rope { heads, pairing } => {
                ops::rope(cpu, *heads, *pairing, inputs[0], inputs[1], out)
            }
            Op::Reduce { how, over } => ops::reduce(*how, *over, inputs[0], out),
            Op::Slice { start, len } => ops::slice(*start..start + len, inputs[0], out),
            Op::Concat => ops::concat(inputs, out),
            Op::PadRows { before, edge, .. } => ops::pad_rows(*before, *edge, inputs[0], out),
            Op::Delay(history) => {
                ops::delay(histories.get(sequence.lane, *history), inputs[0], out)
            }
            Op::Regroup(regroup) => ops::regroup(cpu, regroup, inputs[0], out),
            Op::TakeRows(take) => ops::take_rows(cpu, *take, inputs[0], out),
            Op::Sample => ops::sample(inputs, out)?,
            Op::Custom { name, .. } => {
                let result = (self.setup.functions)(
                    name,
                    inputs.iter().copied().map(View::to_rows).collect(),
                )?;
                let shape = program.shapes[step.node];
                let copied = result
                    .check(shape.kind, shape.channels)
                    .and_then(|()| ops::copy_rows(&result, out));
                copied.map_err(|error| error.within(format!("the custom op `{name}`")))?;
            }
            Op::Linear { .. } | Op::Conv1d(_) | Op::Attention(_) | Op::RelativeAttention(_) => {
                unreachable!("these take the whole batch")
            }
        }
        Ok(())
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
        let [queries, keys, values] =
            std::array::from_fn(|input| self.view(step.inputs[input], buffers).values);
        let inputs = Inputs {
            queries,
            keys,
            values,
            relative,
        };
        let rows = |sequence: &Sequence| sequence.extents.rows[step.node];
        if let Some((cache, layer)) = op.cache {
            let spans = self.batch.iter().map(|sequence| Span {
                table: &sequence.pages[cache.0],
                start: sequence.extents.starts[step.node],
                rows: rows(sequence),
            });
            return state.caches[cache.0].attend(
                self.cpu,
                op,
                layer,
                &spans.collect::<Vec<_>>(),
                inputs,
                out,
            );
        }
        // With no cache, the keys live in pages of their own for the length of the op.
        let mut unused = 0..;
        let table = |sequence| PageTable {
            dropped: 0,
            pages: unused
                .by_ref()
                .take(rows(sequence).div_ceil(PAGE_POSITIONS))
                .collect(),
        };
        let tables: Vec<_> = self.batch.iter().map(table).collect();
        let spans = self
            .batch
            .iter()
            .zip(&tables)
            .map(|(sequence, table)| Span {
                table,
                start: 0,
                rows: rows(sequence),
            });
        let heads = self.compiled.program.shapes[step.inputs[1].0].channels / op.head_size;
        let cache = Cache {
            layers: 1,
            heads,
            head_size: op.head_size,
            call_local: true,
        };
        let pages = state
            .spare_pages
            .entry((heads, op.head_size))
            .or_insert_with(|| store(cache, true));
        pages.attend(self.cpu, op, 0, &spans.collect::<Vec<_>>(), inputs, out);
    }
}
