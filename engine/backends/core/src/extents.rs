//! How many rows each value has for one sequence in one call, and at which positions they go into the caches.

use plugin_api::op::{Axis, Edge, Node, Op, RowSelection};
use plugin_api::{Blueprint, Result, Rows, require};

use crate::Program;

#[derive(Debug)]
pub struct Extents {
    /// For each value.
    pub rows: Vec<usize>,
    /// For each `Positions` and `Attention` node, the position of its first row.
    pub starts: Vec<usize>,
    /// For each cache, its length after the call.
    pub lengths: Vec<usize>,
}

impl Extents {
    /// `lengths` are the caches' before the call. `is_final` is false in all but the last slice of a call.
    pub fn measure(
        model: &Blueprint,
        program: &Program,
        inputs: &[Rows],
        lengths: &[usize],
        is_final: bool,
    ) -> Result<Self> {
        let mut layers: Vec<_> = model
            .caches
            .iter()
            .zip(lengths)
            .map(|(cache, &at)| vec![at; cache.layers])
            .collect();
        let mut inputs = inputs.iter();
        let mut rows = Vec::with_capacity(program.nodes.len());
        let mut starts = vec![0; program.nodes.len()];
        for (index, node) in program.nodes.iter().enumerate() {
            let count = match &node.op {
                Op::Input(_) => inputs.next().map_or(0, Rows::len),
                Op::Constant(weight) => model.shape_of(*weight).iter().rev().skip(1).product(),
                _ if rows[node.inputs[0].0] == 0 => 0,
                _ => count(model, node, &rows, is_final)
                    .map_err(|error| error.within(format!("value {index}")))?,
            };
            match &node.op {
                Op::Positions { cache: Some(cache) } => {
                    starts[index] = layers[cache.0].first().copied().unwrap_or(0)
                }
                Op::Attention(attention) => {
                    if let Some((cache, layer)) = attention.cache {
                        starts[index] = layers[cache.0][layer];
                        layers[cache.0][layer] += count;
                    }
                }
                _ => {}
            }
            rows.push(count);
        }
        let in_step = layers
            .iter()
            .all(|lengths| lengths.iter().all(|&length| length == lengths[0]));
        require!(
            in_step,
            "the layers of a cache must all take the same number of rows"
        );
        Ok(Self {
            rows,
            starts,
            lengths: layers
                .iter()
                .map(|lengths| lengths.first().copied().unwrap_or(0))
                .collect(),
        })
    }
}

/// For a node whose first input has rows.
fn count(model: &Blueprint, node: &Node, rows: &[usize], is_final: bool) -> Result<usize> {
    let first = rows[node.inputs[0].0];
    let mut others = node.inputs[1..].iter().map(|input| rows[input.0]);
    Ok(match &node.op {
        Op::Binary(_) | Op::Concat => {
            require!(
                others.all(|rows| rows == first || rows == 1),
                "each input must have {first} rows, or one"
            );
            first
        }
        Op::Rope { .. } | Op::Attention(_) | Op::RelativeAttention(_) => {
            require!(
                others.all(|rows| rows == first),
                "each input must have {first} rows"
            );
            first
        }
        Op::Sample => {
            require!(
                first == 1 && others.take(2).all(|rows| rows == 1),
                "it samples from one row"
            );
            1
        }
        Op::Conv1d(conv) if conv.history.is_some() => whole_groups(first, conv.stride)?,
        Op::Conv1d(conv) => {
            let span = (model.shape_of(conv.weight)[2] - 1) * conv.dilation + 1;
            first
                .checked_sub(span)
                .map_or(0, |spare| spare / conv.stride + 1)
        }
        Op::Reduce {
            over: Axis::Rows, ..
        } => 1,
        Op::PadRows {
            before,
            after,
            edge,
        } => {
            let reach = before.max(after);
            require!(
                *edge != Edge::Reflect || *reach < first,
                "{first} rows are too few to reflect {reach}"
            );
            before + first + after
        }
        Op::Regroup(regroup) if regroup.to == Axis::Rows => first * regroup.factor,
        Op::Regroup(regroup) => whole_groups(first, regroup.factor)?,
        Op::TakeRows(RowSelection::Last) => is_final.into(),
        Op::TakeRows(RowSelection::Trim { start, end }) => first.saturating_sub(start + end),
        _ => first,
    })
}

fn whole_groups(rows: usize, size: usize) -> Result<usize> {
    require!(
        rows.is_multiple_of(size),
        "{rows} rows do not divide by {size}"
    );
    Ok(rows / size)
}
