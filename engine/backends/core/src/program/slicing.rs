//! Checks that a program that is marked as sliceable is so: running a call's steps in slices, and
//! joining the outputs, must give what the whole call gives.
//!
//! Two things cannot be seen in a graph, and are left to the plugin:
//!
//! - A custom op's CPU function is trusted to compute each row without the rows of other slices.
//! - An op that takes rows in groups (a strided convolution, or attention in blocks) is accepted,
//!   although it is sliceable only between groups.

use std::collections::HashSet;

use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Axis, Conv1d, Extent, Node, Op, RowSelection, Subgraph};
use plugin_api::{Blueprint, CacheId, Error, Result};

use super::describe::describe_node;
use crate::rows::receptive_field;

/// What a value holds in each slice of a call.
#[derive(Clone, Copy, PartialEq)]
enum Slicing {
    /// The same rows in every slice, as a constant has.
    Repeated,
    /// The slice's own part of the whole call's rows, between some rows of padding.
    Split(Padding),
    /// No rows until the final slice, which has all of them.
    FinalOnly,
}

/// Rows that were added around every slice, and must be trimmed before the slices are joined.
#[derive(Clone, Copy, PartialEq)]
struct Padding {
    before: usize,
    after: usize,
}

const NO_PADDING: Padding = Padding {
    before: 0,
    after: 0,
};

/// State that outlives a slice.
#[derive(PartialEq, Eq, Hash)]
enum LaneState {
    History(HistoryId),
    CacheLayer(CacheId, usize),
}

/// An error says what is wrong with an op, as the rest of a sentence that names the op.
type Verdict = std::result::Result<Slicing, &'static str>;

/// The error names the first op that would give another result in slices.
pub(super) fn check(model: &Blueprint, graph: &Subgraph) -> Result<()> {
    let has_steps = graph
        .nodes
        .iter()
        .any(|node| matches!(node.op, Op::Input(input) if input.extent == Extent::Steps));
    if !has_steps {
        // Every call is a single slice.
        return Ok(());
    }

    let refuse = |index: usize, problem: &str| {
        let node = describe_node(&graph.nodes, index);
        Error::failed(format!(
            "the program is marked as sliceable, but {node} {problem}"
        ))
    };
    let mut analysis = Analysis {
        model,
        values: Vec::new(),
        advanced: HashSet::new(),
    };
    for (index, node) in graph.nodes.iter().enumerate() {
        if let Op::CrossAttention(attention) = node.op {
            let layer = Some((attention.cache, attention.layer));
            if graph
                .nodes
                .iter()
                .any(|other| other.op.written_layer() == layer)
            {
                return Err(refuse(index, "attends to keys that each slice adds to"));
            }
        }
        let slicing = analysis
            .classify(node)
            .map_err(|problem| refuse(index, problem))?;
        analysis.values.push(slicing);
    }
    for output in &graph.outputs {
        let problem = match analysis.values[output.0] {
            Slicing::Split(NO_PADDING) | Slicing::FinalOnly => continue,
            Slicing::Split(_) => "is an output that has rows of padding around every slice",
            Slicing::Repeated => "is an output that every slice would repeat",
        };
        return Err(refuse(output.0, problem));
    }
    Ok(())
}

struct Analysis<'a> {
    model: &'a Blueprint,
    /// For each of the nodes so far.
    values: Vec<Slicing>,
    /// The state that the nodes so far advance in every slice.
    advanced: HashSet<LaneState>,
}

impl Analysis<'_> {
    fn classify(&mut self, node: &Node) -> Verdict {
        let Some((first, others)) = node.inputs.split_first() else {
            return Ok(match node.op {
                Op::Input(input) if input.extent == Extent::Steps => Slicing::Split(NO_PADDING),
                _ => Slicing::Repeated,
            });
        };
        // The first input decides in which slices an op runs.
        let first = self.values[first.0];
        for other in others {
            match (first, self.values[other.0]) {
                (_, Slicing::Repeated)
                | (Slicing::Split(_), Slicing::Split(_))
                | (Slicing::FinalOnly, Slicing::FinalOnly) => {}
                _ => return Err("has inputs that are not sliced together"),
            }
        }
        match first {
            Slicing::FinalOnly => Ok(Slicing::FinalOnly),
            Slicing::Repeated => self.classify_repeated(&node.op),
            Slicing::Split(padding) => self.classify_split(&node.op, padding),
        }
    }

    /// For an op whose inputs are the same in every slice.
    fn classify_repeated(&self, op: &Op) -> Verdict {
        if self.lane_state(op).is_some() {
            return Err("would add the same rows to its state in every slice");
        }
        match *op {
            Op::Positions { cache } if self.lives_in_lane(cache) => {
                Err("would give the same rows new positions in every slice")
            }
            Op::TakeRows(RowSelection::Last) => Ok(Slicing::FinalOnly),
            _ => Ok(Slicing::Repeated),
        }
    }

    /// For an op that sees a part of the call's rows in each slice.
    fn classify_split(&mut self, op: &Op, padding: Padding) -> Verdict {
        match *op {
            Op::PadRows { before, after, .. } => {
                return Ok(Slicing::Split(Padding {
                    before: padding.before + before,
                    after: padding.after + after,
                }));
            }
            Op::TakeRows(RowSelection::Trim { start, end }) => {
                if start > padding.before || end > padding.after {
                    return Err("would trim rows from every slice");
                }
                return Ok(Slicing::Split(Padding {
                    before: padding.before - start,
                    after: padding.after - end,
                }));
            }
            _ => {}
        }
        if self.works_row_by_row(op) {
            return Ok(Slicing::Split(padding));
        }
        if padding != NO_PADDING {
            return Err("would read rows of padding around every slice");
        }
        if let Some(state) = self.lane_state(op)
            && !self.advanced.insert(state)
        {
            return Err("shares its state with an earlier op, so slices would reorder the rows");
        }
        match op {
            Op::TakeRows(RowSelection::Last) => Ok(Slicing::FinalOnly),
            Op::Conv1d(conv)
                if conv.history.is_none() && receptive_field(self.model, conv) != conv.stride =>
            {
                Err("has no history, so it cannot continue from the slice before")
            }
            Op::Positions { cache } if !self.lives_in_lane(*cache) => {
                Err("would count from 0 in every slice")
            }
            Op::Attention(_) if self.lane_state(op).is_none() => {
                Err("has no KV cache that keeps the keys of earlier slices")
            }
            Op::Attention(attention) if attention.mask.ahead != Some(0) => {
                Err("attends to keys of later slices")
            }
            Op::RelativeAttention(_) | Op::Reduce { .. } => Err("needs all of a call's rows"),
            _ => Ok(Slicing::Split(NO_PADDING)),
        }
    }

    /// Whether an op gives one row for each row of its input, from that row alone.
    fn works_row_by_row(&self, op: &Op) -> bool {
        match op {
            Op::Gather { .. }
            | Op::Linear { .. }
            | Op::Norm(_)
            | Op::Glu(_)
            | Op::Snake(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Angles { .. }
            | Op::Rope { .. }
            | Op::Slice { .. }
            | Op::Concat
            | Op::Sample
            | Op::CrossAttention(_)
            | Op::Custom { .. } => true,
            Op::Reduce { over, .. } => *over == Axis::Channels,
            Op::Conv1d(conv) => conv.stride == 1 && receptive_field(self.model, conv) == 1,
            Op::Input(_)
            | Op::Constant(_)
            | Op::Positions { .. }
            | Op::Attention(_)
            | Op::RelativeAttention(_)
            | Op::WriteCache { .. }
            | Op::PadRows { .. }
            | Op::Delay(_)
            | Op::Regroup(_)
            | Op::TakeRows(_) => false,
        }
    }

    /// The state to which an op adds its rows, if that state outlives a slice.
    fn lane_state(&self, op: &Op) -> Option<LaneState> {
        match *op {
            Op::Delay(history)
            | Op::Conv1d(Conv1d {
                history: Some(history),
                ..
            }) => Some(LaneState::History(history)),
            _ => {
                let (cache, layer) = op.written_layer()?;
                let state = LaneState::CacheLayer(cache, layer);
                self.lives_in_lane(Some(cache)).then_some(state)
            }
        }
    }

    fn lives_in_lane(&self, cache: Option<CacheId>) -> bool {
        cache.is_some_and(|cache| !self.model.caches[cache.0].call_local)
    }
}
