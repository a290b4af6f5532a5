//! How many rows each value has for one sequence in one call, and at which positions those rows go
//! into the KV caches.

use plugin_api::op::{Axis, Edge, Node, Op, RowSelection};
use plugin_api::{Blueprint, CacheId, Result, Rows, require};

use crate::Program;
use crate::rows::{constant_rows, receptive_field};

/// The sizes of one sequence in one call.
#[derive(Clone, Debug, PartialEq)]
pub struct Extents {
    /// The rows of each value.
    pub rows: Vec<usize>,
    /// For each node that counts positions or writes a KV cache, the position of its first row. For
    /// a `CrossAttention` node, the positions that its cache holds.
    pub starts: Vec<usize>,
    /// The length of each KV cache after the call.
    pub lengths: Vec<usize>,
}

impl Extents {
    /// Counts the rows of every value, and refuses inputs that an op cannot take.
    ///
    /// `lengths` are those of the KV caches before the call. `is_final` is false in all but the
    /// last slice of a call.
    pub fn measure(
        model: &Blueprint,
        program: &Program,
        inputs: &[Rows],
        lengths: &[usize],
        is_final: bool,
    ) -> Result<Self> {
        let mut layer_lengths: Vec<Vec<usize>> = model
            .caches
            .iter()
            .zip(lengths)
            .map(|(cache, &length)| vec![length; cache.layers])
            .collect();
        let mut inputs = inputs.iter();
        let mut rows = Vec::with_capacity(program.nodes.len());
        let mut starts = vec![0; program.nodes.len()];
        for (index, node) in program.nodes.iter().enumerate() {
            let count = match &node.op {
                Op::Input(_) => inputs.next().map_or(0, Rows::len),
                Op::Constant(weight) => constant_rows(model, *weight),
                _ if rows[node.inputs[0].0] == 0 => 0,
                _ => output_rows(model, node, &rows, is_final)
                    .map_err(|error| error.within(format!("value {index}")))?,
            };
            match node.op {
                Op::Positions { cache: Some(cache) } => {
                    starts[index] = first_layer_length(&layer_lengths[cache.0]);
                }
                Op::CrossAttention(attention) => {
                    starts[index] = layer_lengths[attention.cache.0][attention.layer];
                    require!(
                        count == 0 || starts[index] > 0,
                        "value {index} attends to a KV cache that is empty"
                    );
                }
                _ => {}
            }
            if let Some((cache, layer)) = node.op.written_layer() {
                starts[index] = layer_lengths[cache.0][layer];
                layer_lengths[cache.0][layer] += count;
            }
            rows.push(count);
        }

        let mut lengths = Vec::with_capacity(layer_lengths.len());
        for layers in &layer_lengths {
            let length = first_layer_length(layers);
            require!(
                layers.iter().all(|&other| other == length),
                "the layers of a cache must all take the same number of rows"
            );
            lengths.push(length);
        }
        Ok(Self {
            rows,
            starts,
            lengths,
        })
    }
}

/// Measures one program's calls. Most calls have the shape of the one before, and differ only in
/// their positions and the lengths of their lists, so that call's extents are copied and adjusted.
pub struct ExtentsCache {
    /// For each input, whether its number of rows has any effect on another value's.
    shapes_others: Vec<bool>,
    /// The nodes whose start is a position in a KV cache.
    positioned_nodes: Vec<(usize, CacheId)>,
    last: Option<MeasuredCall>,
}

struct MeasuredCall {
    lengths_before: Vec<usize>,
    is_final: bool,
    extents: Extents,
}

impl ExtentsCache {
    /// Starts with no call measured.
    pub fn new(program: &Program) -> Self {
        let mut is_measured = vec![false; program.nodes.len()];
        let mut positioned_nodes = Vec::new();
        for (index, node) in program.nodes.iter().enumerate() {
            // The sampler's further inputs are lists of any length.
            let measured_inputs = match node.op {
                Op::Sample => 3,
                _ => node.inputs.len(),
            };
            for input in node.inputs.iter().take(measured_inputs) {
                is_measured[input.0] = true;
            }
            let cache = match &node.op {
                Op::Positions { cache } => *cache,
                Op::CrossAttention(attention) => Some(attention.cache),
                op => op.written_layer().map(|(cache, _)| cache),
            };
            positioned_nodes.extend(cache.map(|cache| (index, cache)));
        }
        let inputs = program.inputs.iter();
        Self {
            shapes_others: inputs.map(|(value, _)| is_measured[value.0]).collect(),
            positioned_nodes,
            last: None,
        }
    }

    /// Gives what [`Extents::measure`] gives.
    pub fn measure(
        &mut self,
        model: &Blueprint,
        program: &Program,
        inputs: &[Rows],
        lengths: &[usize],
        is_final: bool,
    ) -> Result<Extents> {
        if let Some(extents) = self.adjust_last(program, inputs, lengths, is_final) {
            return Ok(extents);
        }
        let extents = Extents::measure(model, program, inputs, lengths, is_final)?;
        self.last = Some(MeasuredCall {
            lengths_before: lengths.into(),
            is_final,
            extents: extents.clone(),
        });
        Ok(extents)
    }

    fn adjust_last(
        &self,
        program: &Program,
        inputs: &[Rows],
        lengths: &[usize],
        is_final: bool,
    ) -> Option<Extents> {
        let last = self
            .last
            .as_ref()
            .filter(|last| last.is_final == is_final)?;
        // Cross-attention refuses a cache that is empty.
        let mut both_lengths = lengths.iter().zip(&last.lengths_before);
        if both_lengths.any(|(&now, &before)| now == 0 && before > 0) {
            return None;
        }
        let mut extents = last.extents.clone();
        for (index, (value, _)) in program.inputs.iter().enumerate() {
            let rows = inputs[index].len();
            if self.shapes_others[index] && rows != extents.rows[value.0] {
                return None;
            }
            extents.rows[value.0] = rows;
        }
        let moved =
            |position: usize, cache: usize| position - last.lengths_before[cache] + lengths[cache];
        for &(node, cache) in &self.positioned_nodes {
            extents.starts[node] = moved(extents.starts[node], cache.0);
        }
        for (cache, length) in extents.lengths.iter_mut().enumerate() {
            *length = moved(*length, cache);
        }
        Some(extents)
    }
}

/// A cache that has no layers is empty.
fn first_layer_length(layers: &[usize]) -> usize {
    layers.first().copied().unwrap_or(0)
}

/// The rows that a node gives, where its first input has at least one row.
fn output_rows(model: &Blueprint, node: &Node, rows: &[usize], is_final: bool) -> Result<usize> {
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
        Op::Rope { .. } | Op::Attention(_) | Op::RelativeAttention(_) | Op::WriteCache { .. } => {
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
        Op::Conv1d(conv) => match first.checked_sub(receptive_field(model, conv)) {
            Some(spare_rows) => spare_rows / conv.stride + 1,
            None => 0,
        },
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
        Op::TakeRows(RowSelection::Last) => usize::from(is_final),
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
