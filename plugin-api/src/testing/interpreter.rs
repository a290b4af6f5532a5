//! Walks a graph node by node, for one sequence.

use std::collections::HashMap;

use super::attention::{KeysAndValues, RelativeTables, attend};
use super::recipes::{self, Tensor};
use super::{ops, sample};
use crate::blueprint::HistoryId;
use crate::op::{Attention, Body, Op, RowSelection, Subgraph};
use crate::shape::{Shape, infer_all};
use crate::weights::{Recipe, Weight};
use crate::{Blueprint, CacheId, Error, Kind, ProgramId, Result, Rows, WeightId, require};

/// A model's [`custom_op`](crate::Model::custom_op).
pub type CustomOp = fn(&str, &[Rows]) -> Result<Rows>;

/// Runs a blueprint's programs in plain f32. It is for testing one graph;
/// [`Runner`](super::Runner) runs a whole model.
pub struct Interpreter {
    blueprint: Blueprint,
    /// The values of each of the blueprint's weights.
    weights: Vec<Vec<f32>>,
    custom_op: CustomOp,
}

/// One sequence's histories and KV caches. The default is an unused lane.
#[derive(Clone, Debug, Default)]
pub struct LaneState {
    histories: HashMap<HistoryId, Rows>,
    /// By cache and layer.
    layers: HashMap<(CacheId, usize), KeysAndValues>,
}

impl LaneState {
    fn positions(&self, layer: (CacheId, usize)) -> usize {
        self.layers.get(&layer).map_or(0, |held| held.keys.len())
    }
}

/// What the ops of one call share.
struct Call<'a> {
    lane: &'a mut LaneState,
    is_prefix: bool,
    provisional: usize,
}

impl Interpreter {
    /// Checks every program and makes every weight. `read_tensor` takes a stored weight's file,
    /// name and shape, and gives its values.
    pub fn new(
        blueprint: Blueprint,
        custom_op: CustomOp,
        mut read_tensor: impl FnMut(&str, &str, &[usize]) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        for program in &blueprint.programs {
            infer_all(&blueprint, &program.graph).map_err(|error| error.within(&program.name))?;
        }
        let mut interpreter = Self {
            blueprint,
            weights: Vec::new(),
            custom_op,
        };
        for (index, weight) in interpreter.blueprint.weights.iter().enumerate() {
            let values = interpreter.make_weight(weight, &mut read_tensor)?;
            require!(
                values.len() == weight.shape.iter().product::<usize>(),
                "weight {index} has {} values, which do not fill {:?}",
                values.len(),
                weight.shape
            );
            interpreter.weights.push(values);
        }
        Ok(interpreter)
    }

    /// The blueprint whose programs the interpreter runs.
    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    /// Runs a program on one sequence. The inputs and the outputs are in the graph's order.
    pub fn run(
        &self,
        program: ProgramId,
        lane: &mut LaneState,
        inputs: &[Rows],
    ) -> Result<Vec<Rows>> {
        self.call(program, lane, inputs, false, 0)
    }

    /// As [`Self::run`], with the fields of a [`TaskYield::Call`](crate::protocol::TaskYield).
    pub(super) fn call(
        &self,
        program: ProgramId,
        lane: &mut LaneState,
        inputs: &[Rows],
        is_prefix: bool,
        provisional: usize,
    ) -> Result<Vec<Rows>> {
        let program = &self.blueprint.programs[program.0];
        lane.layers
            .retain(|(cache, _), _| !self.blueprint.caches[cache.0].call_local);
        let inputs: Vec<_> = inputs.iter().collect();
        let mut call = Call {
            lane,
            is_prefix,
            provisional,
        };
        self.run_graph(&program.graph, &inputs, &mut call)
            .map_err(|error| error.within(&program.name))
    }

    fn make_weight(
        &self,
        weight: &Weight,
        read_tensor: &mut impl FnMut(&str, &str, &[usize]) -> Result<Vec<f32>>,
    ) -> Result<Vec<f32>> {
        let tensor = |id: &WeightId| Tensor {
            shape: self.blueprint.shape_of(*id),
            values: self.weight(*id),
        };
        Ok(match &weight.recipe {
            Recipe::Stored { file, name } => read_tensor(file, name, &weight.shape)?,
            Recipe::Literal(values) => values.clone(),
            Recipe::Reshape(of) => self.weight(*of).to_vec(),
            Recipe::Concat { parts, axis } => {
                let parts: Vec<_> = parts.iter().map(tensor).collect();
                recipes::concat(&parts, *axis)
            }
            Recipe::Slice { of, axis, start } => {
                tensor(of).select(*axis, *start..start + weight.shape[*axis])
            }
            Recipe::Permute { of, axes } => tensor(of).permute(axes),
            Recipe::Reverse { of, axis } => {
                tensor(of).select(*axis, (0..weight.shape[*axis]).rev())
            }
            Recipe::Computed(graph) => {
                let mut call = Call {
                    lane: &mut LaneState::default(),
                    is_prefix: false,
                    provisional: 0,
                };
                self.run_body(graph, &[], &mut call)?.into_floats()?
            }
        })
    }

    fn weight(&self, id: WeightId) -> &[f32] {
        &self.weights[id.0]
    }

    /// Runs a graph that has one output.
    fn run_body(&self, graph: &Subgraph, inputs: &[&Rows], call: &mut Call) -> Result<Rows> {
        let output = self.run_graph(graph, inputs, call)?.pop();
        output.ok_or_else(|| Error::failed("the graph has no output"))
    }

    fn run_graph(&self, graph: &Subgraph, inputs: &[&Rows], call: &mut Call) -> Result<Vec<Rows>> {
        let shapes = infer_all(&self.blueprint, graph)?;
        let mut unread = inputs.iter();
        let mut values: Vec<Rows> = Vec::new();
        for (index, (node, shape)) in graph.nodes.iter().zip(shapes).enumerate() {
            let operands: Vec<_> = node.inputs.iter().map(|input| &values[input.0]).collect();
            let value = if let Op::Input(_) = node.op {
                let input = unread
                    .next()
                    .ok_or_else(|| Error::failed("too few inputs"))?;
                Ok(Rows::clone(input))
            } else if operands.first().is_some_and(|first| first.is_empty()) {
                Ok(no_rows(shape))
            } else {
                self.run_op(&node.op, &operands, shape, call)
            };
            let locate = |error: Error| error.within(format!("value {index}"));
            let value = value.map_err(locate)?;
            value.check(shape.kind, shape.channels).map_err(locate)?;
            values.push(value);
        }
        require!(unread.next().is_none(), "too many inputs");
        Ok(graph
            .outputs
            .iter()
            .map(|output| values[output.0].clone())
            .collect())
    }

    fn run_op(&self, op: &Op, inputs: &[&Rows], shape: Shape, call: &mut Call) -> Result<Rows> {
        match (op, inputs) {
            (Op::Constant(id), []) => Ok(Rows::floats(shape.channels, self.weight(*id).to_vec())),
            (Op::Gather { tables }, [ids]) => {
                let tables: Vec<_> = tables.iter().map(|&table| self.weight(table)).collect();
                ops::gather(ids, &tables, shape.channels)
            }
            (Op::Linear { weight, bias }, [x]) => {
                self.add_bias(ops::linear(x, self.weight(*weight))?, *bias)
            }
            (Op::Conv1d(conv), [x]) => {
                let x = match conv.history {
                    Some(history) => {
                        ops::check_whole_groups(x.len(), conv.stride)?;
                        self.prepend_history(history, x, call.lane)?
                    }
                    None => Rows::clone(x),
                };
                let taps = self.blueprint.shape_of(conv.weight)[2];
                self.add_bias(
                    ops::conv(&x, conv, self.weight(conv.weight), taps)?,
                    conv.bias,
                )
            }
            (Op::Norm(norm), [x]) => {
                let mut y = ops::normalise(x, norm)?;
                if let Some(weight) = norm.weight {
                    let weight = self.weight(weight);
                    y = ops::map(&y, |value, channel| value * weight[channel % norm.width])?;
                }
                self.add_bias(y, norm.bias)
            }
            (Op::Glu(function), [x]) => ops::glu(*function, x),
            (Op::Snake(snake), [x]) => {
                let frequency = self.weight(snake.frequency);
                let gain = self.weight(snake.gain);
                ops::map(x, |value, channel| {
                    value + gain[channel] * (frequency[channel] * value).sin().powi(2)
                })
            }
            (Op::Unary(function), [x]) => ops::map(x, |value, _| ops::unary(*function, value)),
            (Op::Binary(function), [a, b]) => ops::binary(*function, a, b),
            (Op::Positions { cache }, [x]) => {
                let start = cache.map_or(0, |cache| call.lane.positions((cache, 0)));
                Ok(Rows::ids(1, (start as i32..).take(x.len()).collect()))
            }
            (
                Op::Angles {
                    frequencies,
                    columns,
                },
                [positions],
            ) => ops::angles(positions, self.weight(*frequencies), columns),
            (Op::Rope { heads, style }, [x, angles]) => ops::rope(x, angles, *heads, *style),
            (Op::Attention(attention), _) => {
                cached_attention(attention, &RelativeTables::default(), inputs, call)
            }
            (Op::RelativeAttention(attention), _) => {
                let tables = RelativeTables {
                    keys: self.weight(attention.keys),
                    values: self.weight(attention.values),
                };
                cached_attention(&attention.without_tables(), &tables, inputs, call)
            }
            (&Op::WriteCache { cache, layer }, [keys, values]) => {
                append_to_cache(Some((cache, layer)), keys, values, call)?;
                Ok(Rows::clone(keys))
            }
            (Op::CrossAttention(attention), [queries]) => {
                let layer = (attention.cache, attention.layer);
                let Some(seen) = call.lane.layers.get(&layer) else {
                    return Err(Error::failed("its KV cache is empty"));
                };
                let tables = RelativeTables::default();
                attend(queries, seen, &attention.as_attention(), &tables)
            }
            (Op::Reduce { how, over }, [x]) => ops::reduce(x, *how, *over),
            (Op::Slice { start, len }, [x]) => Ok(ops::slice(x, *start, *len)),
            (Op::Concat, parts) => ops::concat(parts),
            (
                Op::PadRows {
                    before,
                    after,
                    edge,
                },
                [x],
            ) => ops::pad_rows(x, *before, *after, *edge),
            (Op::Delay(history), [x]) => Ok(self
                .prepend_history(*history, x, call.lane)?
                .slice(0..x.len())),
            (Op::Regroup(regroup), [x]) => ops::regroup(x, regroup),
            (Op::TakeRows(RowSelection::Last), _) if call.is_prefix => Ok(no_rows(shape)),
            (Op::TakeRows(RowSelection::Last), [x]) => Ok(x.slice(x.len() - 1..x.len())),
            (Op::TakeRows(RowSelection::Trim { start, end }), [x]) => {
                if start + end >= x.len() {
                    return Ok(no_rows(shape));
                }
                Ok(x.slice(*start..x.len() - end))
            }
            (Op::Sample, _) => Ok(Rows::ids(1, vec![sample::sample(inputs)?])),
            (Op::Custom { name, body }, _) => match body {
                Body::Graph(graph) => self.run_body(graph, inputs, call),
                Body::Function { .. } => {
                    let inputs: Vec<Rows> = inputs.iter().copied().cloned().collect();
                    (self.custom_op)(name, &inputs)
                }
            },
            _ => Err(Error::failed(format!(
                "{op:?} cannot take {} inputs",
                inputs.len()
            ))),
        }
    }

    /// Adds a bias, which repeats along the channels if it is narrower than `x`.
    fn add_bias(&self, x: Rows, bias: Option<WeightId>) -> Result<Rows> {
        let Some(bias) = bias else {
            return Ok(x);
        };
        let bias = self.weight(bias);
        ops::map(&x, |value, channel| value + bias[channel % bias.len()])
    }

    /// Gives the history followed by `x`, and stores the end of that as the new history.
    fn prepend_history(&self, id: HistoryId, x: &Rows, lane: &mut LaneState) -> Result<Rows> {
        let size = self.blueprint.histories[id.0];
        let zeros = || Rows::floats(size.channels, vec![0.0; size.rows * size.channels]);
        let mut joined = lane.histories.remove(&id).unwrap_or_else(zeros);
        joined.append(x)?;
        lane.histories
            .insert(id, joined.slice(x.len()..joined.len()));
        Ok(joined)
    }
}

/// Attends to the keys in the lane's cache, if the op has one, and to the call's own keys.
fn cached_attention(
    attention: &Attention,
    tables: &RelativeTables,
    inputs: &[&Rows],
    call: &mut Call,
) -> Result<Rows> {
    let [queries, keys, values] = *inputs else {
        return Err(Error::failed("attention takes three inputs"));
    };
    let rows = queries.len();
    require!(
        keys.len() == rows && values.len() == rows,
        "each input must have {rows} rows"
    );
    let seen = append_to_cache(attention.cache, keys, values, call)?;
    attend(queries, &seen, attention, tables)
}

/// Returns what a layer of the lane's cache holds, followed by the new keys and values. The layer
/// keeps those too, apart from the ones that only look ahead.
fn append_to_cache(
    layer: Option<(CacheId, usize)>,
    keys: &Rows,
    values: &Rows,
    call: &mut Call,
) -> Result<KeysAndValues> {
    let cached = layer.and_then(|layer| call.lane.layers.remove(&layer));
    let mut seen = cached.unwrap_or_else(|| KeysAndValues {
        keys: keys.slice(0..0),
        values: values.slice(0..0),
    });
    seen.keys.append(keys)?;
    seen.values.append(values)?;

    if let Some(layer) = layer {
        let kept = 0..seen.keys.len() - call.provisional.min(keys.len());
        let kept = KeysAndValues {
            keys: seen.keys.slice(kept.clone()),
            values: seen.values.slice(kept),
        };
        call.lane.layers.insert(layer, kept);
    }
    Ok(seen)
}

fn no_rows(shape: Shape) -> Rows {
    match shape.kind {
        Kind::Floats => Rows::floats(shape.channels, Vec::new()),
        Kind::Ids => Rows::ids(shape.channels, Vec::new()),
    }
}
