//! From a program's fused steps to a [`Plan`].

mod attention;
mod builder;
mod custom;
mod layout;
mod product;

use std::collections::HashMap;
use std::sync::Arc;

use builder::Builder;
use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Program, Setup, Slots, Weights};
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Axis, Op, Reduction, RopeStyle};
use plugin_api::shape::Shape;
use plugin_api::{Blueprint, Result, Value, WeightFormat, WeightId};

use crate::kernel::{Element, Twin, binary_formula, twin, unary_formula};
use crate::plan::{Base, Grid, List, Number, Plan, Store, View, Work};
use crate::table::Bucket;
use crate::{Source, Traits};

pub const AUTO_FORMAT: WeightFormat = WeightFormat::Bf16;

pub use attention::position_bytes;

pub struct Lowering<'a> {
    traits: &'a Traits,
    model: &'a Blueprint,
    program: &'a Program,
    weights: &'a dyn Weights,
    format: WeightFormat,
    setup: &'a Setup,
    classes: Vec<usize>,
    /// For each value, its rows in a call of one step.
    fewest_rows: Vec<usize>,
    /// For each node that has a position, the first that always has the same one.
    same_start: Vec<usize>,
    views: HashMap<Value, View>,
    works: Vec<Work>,
    sources: HashMap<Source, usize>,
    lists: Vec<List>,
    temporaries: Vec<(usize, usize)>,
    vectors: Vec<f32>,
    vector_starts: HashMap<WeightId, usize>,
}

pub fn lower(
    traits: &Traits,
    setup: &Setup,
    program: Arc<Program>,
    weights: &dyn Weights,
) -> Result<Plan> {
    let (model, classes) = (&*setup.model, fuse::row_classes(&setup.model, &program));
    let kernels = if setup.gpu.plugin_kernels {
        custom::usable(&program, traits.language)
    } else {
        Vec::new()
    };
    // A snake would be recomputed for each tap and each tile of outputs, so it stays a launch of its own.
    let fusions = Fusions {
        norm: true,
        gate: true,
        rope: true,
        kernels,
        ..Fusions::default()
    };
    let steps = fuse::steps(model, &program, &fusions);
    let mut lowering = Lowering {
        traits,
        model,
        program: &program,
        weights,
        format: setup
            .precision
            .format(AUTO_FORMAT, program.traits.lowest_format),
        setup,
        fewest_rows: Bucket::holding(&program, &[], 1, |_| 1).capacities(model, &program, &classes),
        same_start: attention::same_starts(&program, &classes),
        classes,
        views: HashMap::new(),
        works: Vec::new(),
        sources: HashMap::new(),
        lists: Vec::new(),
        temporaries: Vec::new(),
        vectors: Vec::new(),
        vector_starts: HashMap::new(),
    };
    steps.iter().try_for_each(|step| lowering.step(step))?;
    for (index, &output) in program.outputs.iter().enumerate() {
        let view = lowering.view(output);
        let place = View {
            store: Store::Reply,
            start: Number(Base::Output(index), 0),
            stride: view.shape.channels,
            ..view
        };
        lowering.concat(&[view], &place);
    }

    let Lowering {
        classes,
        works,
        sources,
        lists,
        temporaries,
        mut vectors,
        vector_starts,
        ..
    } = lowering;
    for (weight, start) in vector_starts {
        let tensor = weights.get(weight)?;
        tensor.read(0, &mut vectors[start..][..tensor.shape.iter().product()]);
    }
    let mut sources: Vec<_> = sources.into_iter().collect();
    sources.sort_by_key(|(_, index)| *index);
    let temporary = |store: &Store| {
        if let Store::Temporary(index) = store {
            Some(*index)
        } else {
            None
        }
    };
    let uses: Vec<_> = works
        .iter()
        .map(|work| work.stores().into_iter().filter_map(temporary).collect())
        .collect();
    let (slots, sources) = (
        Slots::assign(temporaries.len(), &uses, []),
        sources.into_iter().map(|(source, _)| source).collect(),
    );
    Ok(Plan {
        program,
        classes,
        works,
        sources,
        lists,
        temporaries,
        slots,
        vectors,
    })
}

impl<'a> Lowering<'a> {
    fn kernel(&mut self, name: &str) -> Builder<'_, 'a> {
        Builder::new(self, name)
    }

    fn standard(&mut self, name: &str, file: Twin) -> Builder<'_, 'a> {
        self.kernel(name).file(file)
    }

    fn view(&self, value: Value) -> View {
        self.views[&value].clone()
    }

    fn temporary(&mut self, class: usize, shape: Shape) -> View {
        self.temporaries.push((class, shape.channels));
        View {
            store: Store::Temporary(self.temporaries.len() - 1),
            start: 0.into(),
            stride: shape.channels,
            class,
            shape,
        }
    }

    fn list(&mut self, list: List) -> Number {
        let index = self
            .lists
            .iter()
            .position(|known| *known == list)
            .unwrap_or_else(|| {
                self.lists.push(list);
                self.lists.len() - 1
            });
        Number(Base::List(index), 0)
    }

    /// Adds to the vectors, and gives the start. Each starts at a multiple of 16 bytes.
    fn literal(&mut self, values: impl IntoIterator<Item = f32>) -> usize {
        let start = self.vectors.len();
        self.vectors.extend(values);
        self.vectors
            .resize(self.vectors.len().next_multiple_of(4), 0.0);
        start
    }

    /// Its values are read once all the steps are lowered.
    fn vector(&mut self, weight: WeightId) -> usize {
        let known = self.vector_starts.get(&weight).copied();
        let start = known.unwrap_or_else(|| {
            self.literal(vec![0.0; self.model.shape_of(weight).iter().product()])
        });
        *self.vector_starts.entry(weight).or_insert(start)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let inputs: Vec<_> = step.inputs.iter().map(|&input| self.view(input)).collect();
        let view = match self.without_launch(step, &inputs) {
            Some(view) => view,
            None => {
                let out = self.temporary(
                    self.classes[step.output.0],
                    self.program.shapes[step.output.0],
                );
                self.launch(step, &inputs, &out)?;
                out
            }
        };
        self.views.insert(step.output, view);
        Ok(())
    }

    /// The steps that only see memory in another way.
    fn without_launch(&self, step: &Step, inputs: &[View]) -> Option<View> {
        let (class, shape) = (self.classes[step.node], self.program.shapes[step.node]);
        match &self.program.nodes[step.node].op {
            _ if step.kernel.is_some() => None,
            Op::Input(_) => {
                let index = self
                    .program
                    .inputs
                    .partition_point(|(value, _)| value.0 < step.node);
                Some(View {
                    store: Store::Table,
                    start: Number(Base::Input(index), 0),
                    stride: shape.channels,
                    class,
                    shape,
                })
            }
            Op::Slice { start, len } => Some(inputs[0].narrowed(*start, *len)),
            Op::Regroup(regroup)
                if !regroup.channel_major && inputs[0].stride == inputs[0].shape.channels =>
            {
                Some(View {
                    stride: shape.channels,
                    class,
                    shape,
                    ..inputs[0].clone()
                })
            }
            _ => None,
        }
    }

    fn launch(&mut self, step: &Step, inputs: &[View], out: &View) -> Result<()> {
        if let Some(index) = step.kernel {
            return self.custom(&self.program.customs[index], inputs, out);
        }
        let channels = out.shape.channels;
        match &self.program.nodes[step.node].op {
            op @ (Op::Linear { .. } | Op::Conv1d(_)) => self.product(op, step, &inputs[0], out),
            Op::Attention(attention) => self.attention(attention, None, step, inputs, out)?,
            Op::RelativeAttention(attention) => self.attention(
                &attention.without_tables(),
                Some(attention),
                step,
                inputs,
                out,
            )?,
            Op::Gather { tables } => self.gather(tables, &inputs[0], out)?,
            Op::Concat => self.concat(inputs, out),
            op @ (Op::Constant(_)
            | Op::PadRows { .. }
            | Op::Delay(_)
            | Op::Regroup(_)
            | Op::TakeRows(_)) => self.rearrange(op, step.node, inputs.first(), out),
            op @ (Op::Glu(_) | Op::Snake(_) | Op::Unary(_) | Op::Binary(_)) => {
                self.map(op, inputs, out)
            }
            Op::Norm(norm) => (self
                .standard("norm", twin!("norm", ".cu"))
                .input("x", &inputs[0])
                .output(out))
            .constant("WIDTH", norm.width)
            .constant("CENTRED", norm.centred)
            .constant("EPSILON", norm.eps)
            .vector("gain", norm.weight)
            .vector("bias", norm.bias)
            .launch_teams(channels / norm.width),
            Op::Reduce { how, over } => (self
                .standard("reduce", twin!("reduce", ".cu"))
                .input("x", &inputs[0]))
            .output_as(out, Element::Bits)
            .constant("OVER_ROWS", *over == Axis::Rows)
            .constant("MEAN", *how == Reduction::Mean)
            .constant("PICKS", matches!(how, Reduction::Max | Reduction::ArgMax))
            .constant("GIVES_INDEX", *how == Reduction::ArgMax)
            .launch_teams(channels),
            Op::Positions { .. } => {
                let starts = Some(List::Starts {
                    node: self.same_start[step.node],
                });
                self.standard("positions", twin!("positions", ".cu"))
                    .output(out)
                    .list("starts", starts)
                    .launch_threads(1)
            }
            Op::Angles {
                frequencies,
                columns,
            } => {
                let columns = Some(self.literal(columns.iter().map(|&column| column as f32)));
                (self
                    .standard("angles", twin!("angles", ".cu"))
                    .input("positions", &inputs[0])
                    .output(out))
                .vector("frequencies", *frequencies)
                .vector_at("columns", columns)
                .launch_threads(channels)
            }
            Op::Rope { heads, pairing } => (self
                .standard("rope", twin!("rope", ".cu"))
                .input("x", &inputs[0]))
            .input("angles", &inputs[1])
            .output(out)
            .constant("HEADS", *heads)
            .constant("HEAD_SIZE", inputs[1].shape.channels)
            .constant("ADJACENT", *pairing == RopeStyle::Adjacent)
            .launch_threads(channels),
            Op::Sample => self.sample(inputs, out),
            Op::Custom { name, .. } => self.works.push(Work::Function {
                name: name.clone(),
                inputs: inputs.into(),
                output: out.clone(),
            }),
            Op::Input(_) | Op::Slice { .. } => unreachable!("these need no launch"),
        }
        Ok(())
    }

    fn map(&mut self, op: &Op, inputs: &[View], out: &View) {
        let channels = out.shape.channels;
        let (formula, y, snake) = match op {
            Op::Glu(function) => (
                unary_formula(*function) + " * y",
                Some(inputs[0].narrowed(channels, channels)),
                None,
            ),
            Op::Binary(function) => (
                binary_formula(*function).into(),
                Some(inputs[1].clone()),
                None,
            ),
            Op::Unary(function) => (unary_formula(*function), None, None),
            Op::Snake(snake) => ("x".into(), None, Some(snake)),
            _ => unreachable!("it is not elementwise"),
        };
        (self
            .standard("map", twin!("map", ".cu"))
            .input("x", &inputs[0])
            .output(out)
            .formula(formula))
        .optional_input("y", y.as_ref(), Element::Floats)
        .vector("frequency", snake.map(|snake| snake.frequency))
        .vector("gain", snake.map(|snake| snake.gain))
        .launch_threads(channels);
    }

    fn sample(&mut self, inputs: &[View], out: &View) {
        let keys = self.temporary(out.class, inputs[0].shape);
        (self
            .kernel("sample")
            .faults()
            .file(twin!("sample", ".cu"))
            .output(out))
        .constant("VOCABULARY", keys.shape.channels)
        .input("logits", &inputs[0])
        .input("settings", &inputs[1])
        .input("draw", &inputs[2])
        .optional_input("penalised", inputs.get(3), Element::Ids)
        .optional_input("forbidden", inputs.get(4), Element::Ids)
        .value_as("keys", &keys, Element::Bits, true)
        // One thread for each bin of its search.
        .launch(256, Grid::of_rows(1, 1));
    }

    /// After the launches that read the history: they would race with it.
    fn remember(&mut self, history: Option<HistoryId>, node: usize, x: &View) {
        let words =
            history.map_or(0, |history| self.model.histories[history.0].rows) * x.shape.channels;
        if words > 0 {
            (self
                .standard("remember", twin!("remember", ".cu"))
                .input("x", x)
                .history(history, node, x, true))
            .constant("CHANNELS", x.shape.channels)
            .launch_threads(words);
        }
    }
}
