//! The `reference` backend: each op in plain f32 candle, one sequence at a time, with no fusion, packing or pages.
//! It is the oracle for the other backends, whatever precision is asked for.

mod ops;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use descant_backend::sample::sample;
use descant_backend::{Backend, Executor, PageCopy, Program, Sequence, Setup, Weights};
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Attention, Op};
use plugin_api::shape::Shape;
use plugin_api::{CacheId, Data, Error, Kind, Result, Rows, Sampling, WeightId, require};

pub struct Reference;

impl Backend for Reference {
    fn describe(&self) -> String {
        "reference (candle, f32)".into()
    }

    /// Candle's sums depend on the number of rows. Step by step, a seed gives the same bits under any load.
    fn batch_rows(&self, _: usize) -> usize {
        1
    }

    fn auto_format(&self) -> plugin_api::WeightFormat {
        plugin_api::WeightFormat::F32
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(Interpreter {
            setup,
            programs: Vec::new(),
            weights: HashMap::new(),
            lanes: HashMap::new(),
        })
    }
}

struct Interpreter {
    setup: Setup,
    programs: Vec<Arc<Program>>,
    weights: HashMap<WeightId, Tensor>,
    lanes: HashMap<usize, Lane>,
}

#[derive(Clone, Default)]
struct Lane {
    histories: HashMap<HistoryId, Tensor>,
    /// Every key and value so far, by cache and layer.
    past: HashMap<(CacheId, usize), [Tensor; 2]>,
}

/// Either library's error, so that `?` takes both.
type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl Executor for Interpreter {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        for id in program.nodes.iter().flat_map(|node| node.op.weights()) {
            if let Entry::Vacant(entry) = self.weights.entry(id) {
                let weight = weights.get(id)?;
                entry.insert(
                    Tensor::from_vec(weight.to_floats(), weight.shape, &Device::Cpu)
                        .map_err(Error::failed)?,
                );
            }
        }
        self.programs.push(program);
        Ok(())
    }

    fn run(&mut self, program: usize, batch: &[Sequence]) -> Vec<Result<Vec<Rows>>> {
        let run = |sequence: &Sequence| {
            let lane = self.lanes.entry(sequence.lane).or_default();
            lane.past
                .retain(|(cache, _), _| !self.setup.model.caches[cache.0].call_local);
            let mut walk = Walk {
                setup: &self.setup,
                weights: &self.weights,
                lane,
            };
            walk.run(&self.programs[program], sequence)
                .map_err(Error::failed)
        };
        batch.iter().map(run).collect()
    }

    fn copy_lane(&mut self, from: usize, to: usize, _: &[PageCopy]) -> Result<()> {
        self.lanes
            .insert(to, self.lanes.get(&from).cloned().unwrap_or_default());
        Ok(())
    }

    fn clear_lane(&mut self, lane: usize) {
        self.lanes.remove(&lane);
    }
}

/// One sequence's pass through a program.
struct Walk<'a> {
    setup: &'a Setup,
    weights: &'a HashMap<WeightId, Tensor>,
    lane: &'a mut Lane,
}

impl Walk<'_> {
    fn run(&mut self, program: &Program, sequence: &Sequence) -> Outcome<Vec<Rows>> {
        let mut given = sequence.inputs.iter();
        let mut values: Vec<Tensor> = Vec::new();
        for (index, node) in program.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| &values[input.0]).collect();
            let Shape { kind, channels } = program.shapes[index];
            let value = if let Op::Input(_) = node.op {
                to_tensor(given.next().ok_or("too few inputs")?)?
            } else if sequence.extents.rows[index] == 0 {
                Tensor::zeros(
                    (0, channels),
                    if kind == Kind::Ids {
                        DType::I64
                    } else {
                        DType::F32
                    },
                    &Device::Cpu,
                )?
            } else {
                self.op(&node.op, &inputs, sequence.extents.starts[index])?
            };
            let expected = (sequence.extents.rows[index], channels);
            if value.dims2()? != expected {
                return Err(
                    format!("value {index} is {:?}, not {expected:?}", value.shape()).into(),
                );
            }
            values.push(value.contiguous()?);
        }
        program
            .outputs
            .iter()
            .map(|output| to_rows(&values[output.0]))
            .collect()
    }

    /// `start` is the position of the first row, for the ops that have one.
    fn op(&mut self, op: &Op, inputs: &[&Tensor], start: usize) -> Outcome<Tensor> {
        let weights = self.weights;
        let vector = |id: WeightId| weights[&id].reshape((1, ()));
        let optional = |id: Option<WeightId>| id.map(vector).transpose();
        Ok(match (op, inputs) {
            (Op::Constant(id), []) => {
                weights[id].reshape(((), weights[id].dims().last().copied().unwrap_or(1)))?
            }
            (Op::Gather { tables }, [ids]) => ops::gather(
                &tables.iter().map(|id| &weights[id]).collect::<Vec<_>>(),
                ids,
            )?,
            (Op::Linear { weight, bias }, [x]) => {
                ops::biased(x.matmul(&weights[weight].t()?)?, optional(*bias)?)?
            }
            (Op::Conv1d(conv), [x]) => {
                let x = conv
                    .history
                    .map_or(Ok((*x).clone()), |history| self.after_history(history, x))?;
                ops::biased(
                    ops::conv(&x, &weights[&conv.weight], conv)?,
                    optional(conv.bias)?,
                )?
            }
            (Op::Norm(norm), [x]) => {
                ops::norm(x, norm, optional(norm.weight)?, optional(norm.bias)?)?
            }
            (Op::Glu(function), [x]) => {
                let halves = x.chunk(2, 1)?;
                (ops::unary(*function, &halves[0])? * &halves[1])?
            }
            (Op::Snake(snake), [x]) => {
                let sines = x.broadcast_mul(&vector(snake.frequency)?)?.sin()?;
                (*x + sines.sqr()?.broadcast_mul(&vector(snake.gain)?)?)?
            }
            (Op::Unary(function), [x]) => ops::unary(*function, x)?,
            (Op::Binary(function), [a, b]) => ops::binary(*function, a, b)?,
            (Op::Positions { .. }, [x]) => {
                Tensor::arange(start as i64, (start + x.dim(0)?) as i64, &Device::Cpu)?
                    .unsqueeze(1)?
            }
            (
                Op::Angles {
                    frequencies,
                    columns,
                },
                [positions],
            ) => ops::angles(positions, &vector(*frequencies)?, columns)?,
            (Op::Rope { heads, pairing }, [x, angles]) => ops::rope(x, angles, *heads, *pairing)?,
            (Op::Attention(attention), [q, k, v]) => {
                let [k, v] = self.after_past(attention, k, v)?;
                ops::attention(q, &k, &v, attention, None)?
            }
            (Op::RelativeAttention(attention), [q, k, v]) => {
                let tables = [&weights[&attention.keys], &weights[&attention.values]];
                ops::attention(q, k, v, &attention.without_tables(), Some(tables))?
            }
            (Op::Reduce { how, over }, [x]) => ops::reduce(x, *how, *over)?,
            (Op::Slice { start, len }, [x]) => x.narrow(1, *start, *len)?,
            (Op::Concat, parts) => ops::concat(parts)?,
            (
                Op::PadRows {
                    before,
                    after,
                    edge,
                },
                [x],
            ) => ops::pad_rows(x, *before, *after, *edge)?,
            (Op::Delay(history), [x]) => {
                self.after_history(*history, x)?.narrow(0, 0, x.dim(0)?)?
            }
            (Op::Regroup(regroup), [x]) => ops::regroup(x, regroup)?,
            (Op::TakeRows(take), [x]) => ops::take_rows(x, *take)?,
            (Op::Sample, _) => to_tensor(&pick(&all_to_rows(inputs)?)?)?,
            (Op::Custom { name, .. }, _) => {
                to_tensor(&(self.setup.functions)(name, all_to_rows(inputs)?)?)?
            }
            _ => return Err(format!("{op:?} cannot take {} inputs", inputs.len()).into()),
        })
    }

    /// The history followed by `x`, whose end becomes the history.
    fn after_history(&mut self, id: HistoryId, x: &Tensor) -> candle_core::Result<Tensor> {
        let size = self.setup.model.histories[id.0];
        let zeros = || Tensor::zeros((size.rows, size.channels), DType::F32, &Device::Cpu);
        let joined = Tensor::cat(
            &[&self.lane.histories.remove(&id).map_or_else(zeros, Ok)?, x],
            0,
        )?;
        self.lane.histories.insert(
            id,
            joined.narrow(0, x.dim(0)?, size.rows)?.force_contiguous()?,
        );
        Ok(joined)
    }

    fn after_past(
        &mut self,
        attention: &Attention,
        k: &Tensor,
        v: &Tensor,
    ) -> Outcome<[Tensor; 2]> {
        let Some(layer) = attention.cache else {
            return Ok([k.clone(), v.clone()]);
        };
        let all = match self.lane.past.get(&layer) {
            Some([keys, values]) => [Tensor::cat(&[keys, k], 0)?, Tensor::cat(&[values, v], 0)?],
            None => [k.clone(), v.clone()],
        };
        self.lane.past.insert(layer, all.clone());
        Ok(all)
    }
}

fn pick(inputs: &[Rows]) -> Result<Rows> {
    require!(inputs.len() >= 3, "too few inputs to sample");
    let list = |at: usize| inputs.get(at).map_or(Ok(&[][..]), Rows::as_ids);
    let (settings, draw) = (
        Sampling::from_row(inputs[1].as_floats()?),
        inputs[2].as_floats()?[0],
    );
    Ok(Rows::ids(
        1,
        vec![sample(
            inputs[0].as_floats()?,
            settings,
            draw,
            list(3)?,
            list(4)?,
        )?],
    ))
}

fn to_tensor(rows: &Rows) -> candle_core::Result<Tensor> {
    let shape = (rows.len(), rows.channels);
    match &rows.data {
        Data::Floats(values) => Tensor::from_slice(values, shape, &Device::Cpu),
        Data::Ids(ids) => Tensor::from_vec(
            ids.iter().map(|&id| i64::from(id)).collect(),
            shape,
            &Device::Cpu,
        ),
    }
}

fn to_rows(tensor: &Tensor) -> Outcome<Rows> {
    let (channels, flat) = (tensor.dim(1)?, tensor.flatten_all()?);
    Ok(match tensor.dtype() {
        DType::F32 => Rows::floats(channels, flat.to_vec1()?),
        _ => Rows::ids(
            channels,
            flat.to_vec1::<i64>()?
                .into_iter()
                .map(|id| id as i32)
                .collect(),
        ),
    })
}

fn all_to_rows(tensors: &[&Tensor]) -> Outcome<Vec<Rows>> {
    tensors.iter().map(|tensor| to_rows(tensor)).collect()
}
