//! How many rows each value has for one sequence in one call, and at which positions those rows go
//! into the KV caches.

use std::collections::VecDeque;
use std::sync::Arc;

use plugin_api::op::{Axis, Edge, Node, Op, RowSelection};
use plugin_api::{Blueprint, CacheId, Result, Rows, require};

use crate::Program;
use crate::rows::{constant_rows, receptive_field};

/// A vocoder's calls have a shape for each size of chunk.
const CACHED_SHAPES: usize = 16;

/// The sizes of one sequence in one call.
pub struct Extents {
    shape: Arc<CallShape>,
    input_rows: Vec<usize>,
    lengths_before: Vec<usize>,
    /// The length of each KV cache after the call.
    pub lengths: Vec<usize>,
}

/// What calls share if they differ only in their positions and in the lengths of their lists. A
/// talker has thousands of values, so its sequences cannot each afford a copy.
struct CallShape {
    /// For each value.
    rows: Vec<RowCount>,
    /// For each node that has a position in a KV cache.
    starts: Vec<Option<Start>>,
    /// The positions that the call adds to each KV cache.
    added: Vec<usize>,
}

#[derive(Clone, Copy)]
enum RowCount {
    Fixed(usize),
    /// As many as the program's input with this index.
    OfInput(usize),
}

#[derive(Clone, Copy)]
struct Start {
    cache: CacheId,
    /// Counted from the cache's length before the call.
    offset: usize,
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
        let shape = CallShape::measure(model, program, inputs, lengths, is_final)?;
        Ok(Self::new(Arc::new(shape), inputs, lengths))
    }

    fn new(shape: Arc<CallShape>, inputs: &[Rows], lengths: &[usize]) -> Self {
        let growths = lengths.iter().zip(&shape.added);
        Self {
            input_rows: inputs.iter().map(Rows::len).collect(),
            lengths_before: lengths.into(),
            lengths: growths.map(|(length, added)| length + added).collect(),
            shape,
        }
    }

    /// The rows of the value with this index.
    #[inline]
    pub fn rows(&self, value: usize) -> usize {
        match self.shape.rows[value] {
            RowCount::Fixed(rows) => rows,
            RowCount::OfInput(input) => self.input_rows[input],
        }
    }

    /// For a node that counts positions or writes a KV cache, the position of its first row. For a
    /// `CrossAttention` node, the positions that its cache holds. Otherwise 0.
    #[inline]
    pub fn start(&self, node: usize) -> usize {
        match self.shape.starts[node] {
            Some(start) => self.lengths_before[start.cache.0] + start.offset,
            None => 0,
        }
    }
}

impl CallShape {
    fn measure(
        model: &Blueprint,
        program: &Program,
        inputs: &[Rows],
        lengths: &[usize],
        is_final: bool,
    ) -> Result<Self> {
        let mut added_by_layer: Vec<Vec<usize>> = model
            .caches
            .iter()
            .map(|cache| vec![0; cache.layers])
            .collect();
        let mut inputs = inputs.iter();
        let mut rows = Vec::with_capacity(program.nodes.len());
        let mut starts = vec![None; program.nodes.len()];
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
                    let offset = first_layer_length(&added_by_layer[cache.0]);
                    starts[index] = Some(Start { cache, offset });
                }
                Op::CrossAttention(attention) => {
                    let cache = attention.cache;
                    let offset = added_by_layer[cache.0][attention.layer];
                    require!(
                        count == 0 || lengths[cache.0] + offset > 0,
                        "value {index} attends to a KV cache that is empty"
                    );
                    starts[index] = Some(Start { cache, offset });
                }
                _ => {}
            }
            if let Some((cache, layer)) = node.op.written_layer() {
                let offset = added_by_layer[cache.0][layer];
                starts[index] = Some(Start { cache, offset });
                added_by_layer[cache.0][layer] += count;
            }
            rows.push(count);
        }

        let mut added = Vec::with_capacity(added_by_layer.len());
        for layers in &added_by_layer {
            let length = first_layer_length(layers);
            require!(
                layers.iter().all(|&other| other == length),
                "the layers of a cache must all take the same number of rows"
            );
            added.push(length);
        }
        let mut rows: Vec<_> = rows.into_iter().map(RowCount::Fixed).collect();
        for (input, (value, _)) in program.inputs.iter().enumerate() {
            rows[value.0] = RowCount::OfInput(input);
        }
        Ok(Self {
            rows,
            starts,
            added,
        })
    }
}

/// Measures one program's calls. Most calls have the shape of a recent one, and share it.
pub struct ExtentsCache {
    /// For each input, whether its number of rows has any effect on another value's.
    shapes_others: Vec<bool>,
    /// The newest comes first.
    measured: VecDeque<MeasuredCall>,
}

struct MeasuredCall {
    is_final: bool,
    extents: Extents,
}

impl ExtentsCache {
    /// Starts with no call measured.
    pub fn new(program: &Program) -> Self {
        let mut is_measured = vec![false; program.nodes.len()];
        for node in &program.nodes {
            // The sampler's further inputs are lists of any length.
            let measured_inputs = match node.op {
                Op::Sample => 3,
                _ => node.inputs.len(),
            };
            for input in node.inputs.iter().take(measured_inputs) {
                is_measured[input.0] = true;
            }
        }
        let inputs = program.inputs.iter();
        Self {
            shapes_others: inputs.map(|(value, _)| is_measured[value.0]).collect(),
            measured: VecDeque::new(),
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
        for call in &self.measured {
            if call.is_final == is_final && self.has_shape_of(&call.extents, inputs, lengths) {
                return Ok(Extents::new(call.extents.shape.clone(), inputs, lengths));
            }
        }
        let extents = Extents::measure(model, program, inputs, lengths, is_final)?;
        let shape = extents.shape.clone();
        self.measured.push_front(MeasuredCall { is_final, extents });
        self.measured.truncate(CACHED_SHAPES);
        Ok(Extents::new(shape, inputs, lengths))
    }

    fn has_shape_of(&self, earlier: &Extents, inputs: &[Rows], lengths: &[usize]) -> bool {
        for (index, input) in inputs.iter().enumerate() {
            if self.shapes_others[index] && input.len() != earlier.input_rows[index] {
                return false;
            }
        }
        // Cross-attention refuses a cache that is empty, which only measuring finds out.
        let mut both_lengths = lengths.iter().zip(&earlier.lengths_before);
        !both_lengths.any(|(&now, &before)| now == 0 && before > 0)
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

#[cfg(test)]
mod tests;
