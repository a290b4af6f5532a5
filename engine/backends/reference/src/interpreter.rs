//! Runs a program's nodes in order for one sequence, and keeps that sequence's state.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use descant_backend::{Program, Sequence, Setup};
use plugin_api::blueprint::HistoryId;
use plugin_api::op::Op;
use plugin_api::{CacheId, Rows, Sampling, WeightId, require};

use crate::attention::{KeysAndValues, attention};
use crate::convert::{all_to_rows, empty, to_tensor};
use crate::ops;

/// Holds an error of candle or of a plugin, so that `?` takes both.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What one sequence keeps from call to call.
#[derive(Clone, Default)]
pub(crate) struct Lane {
    histories: HashMap<HistoryId, Tensor>,
    /// Every key and value so far, by cache and layer.
    caches: HashMap<(CacheId, usize), KeysAndValues>,
}

/// One sequence's pass through a program.
pub(crate) struct Interpreter<'a> {
    pub setup: &'a Setup,
    pub weights: &'a HashMap<WeightId, Tensor>,
    pub lane: &'a mut Lane,
}

impl Interpreter<'_> {
    /// Returns the program's outputs. Each value's size is checked against what the host expects.
    pub(crate) fn run(&mut self, program: &Program, sequence: &Sequence) -> Result<Vec<Rows>> {
        let declared = &self.setup.model.caches;
        self.lane
            .caches
            .retain(|(cache, _), _| !declared[cache.0].call_local);

        let mut given = sequence.inputs.iter();
        let mut values: Vec<Tensor> = Vec::new();
        for (index, node) in program.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| &values[input.0]).collect();
            let shape = program.shapes[index];
            let rows = sequence.extents.rows(index);
            let value = if let Op::Input(_) = node.op {
                to_tensor(given.next().ok_or("too few inputs")?)?
            } else if rows == 0 {
                empty(shape)?
            } else {
                self.run_op(&node.op, &inputs, sequence.extents.start(index))?
            };
            let expected = (rows, shape.channels);
            if value.dims2()? != expected {
                let found = value.shape();
                return Err(format!("value {index} is {found:?}, not {expected:?}").into());
            }
            values.push(value.contiguous()?);
        }
        let outputs: Vec<_> = program
            .outputs
            .iter()
            .map(|output| &values[output.0])
            .collect();
        Ok(all_to_rows(&outputs)?)
    }

    /// `start` is the position of the first row, for the ops that have positions.
    fn run_op(&mut self, op: &Op, inputs: &[&Tensor], start: usize) -> Result<Tensor> {
        let weights = self.weights;
        let vector = |id: WeightId| weights[&id].reshape((1, ()));
        let optional = |id: Option<WeightId>| id.map(vector).transpose();
        Ok(match (op, inputs) {
            (Op::Constant(id), []) => {
                let channels = weights[id].dims().last().copied().unwrap_or(1);
                weights[id].reshape(((), channels))?
            }
            (Op::Gather { tables }, [ids]) => {
                let tables: Vec<_> = tables.iter().map(|id| &weights[id]).collect();
                ops::gather(&tables, ids)?
            }
            (Op::Linear { weight, bias }, [x]) => {
                let y = x.matmul(&weights[weight].t()?)?;
                ops::add_bias(y, optional(*bias)?)?
            }
            (Op::Conv1d(conv), &[x]) => {
                let x = match conv.history {
                    Some(history) => self.prepend_history(history, x)?,
                    None => x.clone(),
                };
                let y = ops::conv(&x, &weights[&conv.weight], conv)?;
                ops::add_bias(y, optional(conv.bias)?)?
            }
            (Op::Norm(norm), [x]) => {
                ops::norm(x, norm, optional(norm.weight)?, optional(norm.bias)?)?
            }
            (Op::Glu(function), [x]) => ops::glu(*function, x)?,
            (Op::Snake(snake), [x]) => {
                ops::snake(x, &vector(snake.frequency)?, &vector(snake.gain)?)?
            }
            (Op::Unary(function), [x]) => ops::unary(*function, x)?,
            (Op::Binary(function), [a, b]) => ops::binary(*function, a, b)?,
            (Op::Positions { .. }, [x]) => ops::positions(start, x.dim(0)?)?,
            (
                Op::Angles {
                    frequencies,
                    columns,
                },
                [positions],
            ) => ops::angles(positions, &vector(*frequencies)?, columns)?,
            (Op::Rope { heads, style }, [x, angles]) => ops::rope(x, angles, *heads, *style)?,
            (Op::Attention(op), &[queries, keys, values]) => {
                let all = self.append_to_cache(op.cache, KeysAndValues::new(keys, values))?;
                attention(queries, &all, op, None)?
            }
            (Op::RelativeAttention(op), &[queries, keys, values]) => {
                let all = KeysAndValues::new(keys, values);
                let tables = KeysAndValues::new(&weights[&op.keys], &weights[&op.values]);
                attention(queries, &all, &op.without_tables(), Some(&tables))?
            }
            (&Op::WriteCache { cache, layer }, &[keys, values]) => {
                self.append_to_cache(Some((cache, layer)), KeysAndValues::new(keys, values))?;
                keys.clone()
            }
            (Op::CrossAttention(op), [queries]) => {
                let all = &self.lane.caches[&(op.cache, op.layer)];
                attention(queries, all, &op.as_attention(), None)?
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
                self.prepend_history(*history, x)?.narrow(0, 0, x.dim(0)?)?
            }
            (Op::Regroup(regroup), [x]) => ops::regroup(x, regroup)?,
            (Op::TakeRows(selection), [x]) => ops::take_rows(x, *selection)?,
            (Op::Sample, _) => to_tensor(&sample(&all_to_rows(inputs)?)?)?,
            (Op::Custom { name, .. }, _) => {
                let output = (self.setup.functions)(name, all_to_rows(inputs)?)?;
                to_tensor(&output)?
            }
            _ => return Err(format!("{op:?} cannot take {} inputs", inputs.len()).into()),
        })
    }

    /// Returns the history followed by `x`. The last of those rows become the new history.
    fn prepend_history(&mut self, id: HistoryId, x: &Tensor) -> Result<Tensor> {
        let size = self.setup.model.histories[id.0];
        let history = match self.lane.histories.remove(&id) {
            Some(history) => history,
            None => Tensor::zeros((size.rows, size.channels), DType::F32, &Device::Cpu)?,
        };
        let joined = Tensor::cat(&[&history, x], 0)?;
        let last_rows = joined.narrow(0, x.dim(0)?, size.rows)?.force_contiguous()?;
        self.lane.histories.insert(id, last_rows);
        Ok(joined)
    }

    /// Returns all the keys and values that an op sees: those in its cache, and then the new ones.
    fn append_to_cache(
        &mut self,
        layer: Option<(CacheId, usize)>,
        new: KeysAndValues,
    ) -> Result<KeysAndValues> {
        let Some(layer) = layer else {
            return Ok(new);
        };
        let all = match self.lane.caches.get(&layer) {
            Some(past) => KeysAndValues {
                keys: Tensor::cat(&[&past.keys, &new.keys], 0)?,
                values: Tensor::cat(&[&past.values, &new.values], 0)?,
            },
            None => new,
        };
        self.lane.caches.insert(layer, all.clone());
        Ok(all)
    }
}

fn sample(inputs: &[Rows]) -> plugin_api::Result<Rows> {
    require!(inputs.len() >= 3, "too few inputs to sample");
    let optional_ids = |index: usize| match inputs.get(index) {
        Some(rows) => rows.as_ids(),
        None => Ok(&[][..]),
    };
    let logits = inputs[0].as_floats()?;
    let settings = Sampling::from_row(inputs[1].as_floats()?);
    let draw = inputs[2].as_floats()?[0];
    let penalised = optional_ids(3)?;
    let forbidden = optional_ids(4)?;
    let id = descant_backend::sample::sample(logits, settings, draw, penalised, forbidden)?;
    Ok(Rows::ids(1, vec![id]))
}
