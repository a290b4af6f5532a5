//! What a graph alone says about the numbers of rows of its values, before any call is made.

use plugin_api::op::{Axis, Conv1d, Extent, Node, Op};
use plugin_api::{Blueprint, Result, WeightId, require};

/// The most rows that a value may have when each input has one row, so that counting a call's
/// rows cannot overflow.
const MAX_ROWS: usize = i32::MAX as usize;

/// The rows of a weight that is used as a value: all of its axes but the last.
pub(crate) fn constant_rows(model: &Blueprint, weight: WeightId) -> usize {
    match model.shape_of(weight).split_last() {
        Some((_channels, other_axes)) => other_axes.iter().product(),
        None => 1,
    }
}

/// The input rows from a convolution's first tap to its last, both included.
pub(crate) fn receptive_field(model: &Blueprint, conv: &Conv1d) -> usize {
    let taps = model.shape_of(conv.weight)[2];
    (taps - 1) * conv.dilation + 1
}

/// Refuses a graph in which a value can have more than [`MAX_ROWS`] rows for one row of input.
pub(crate) fn check_row_counts(model: &Blueprint, nodes: &[Node]) -> Result<()> {
    let mut most_rows: Vec<usize> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let input_rows = node.inputs.first().map_or(1, |input| most_rows[input.0]);
        let rows = match node.op {
            Op::Constant(weight) => constant_rows(model, weight),
            Op::PadRows { before, after, .. } => before + input_rows + after,
            Op::Regroup(regroup) if regroup.to == Axis::Rows => input_rows * regroup.factor,
            Op::Regroup(regroup) => input_rows.div_ceil(regroup.factor),
            Op::Conv1d(conv) => input_rows.div_ceil(conv.stride),
            _ => input_rows,
        };
        require!(
            rows <= MAX_ROWS,
            "value {index} has {rows} rows for one row of input, which is too many"
        );
        most_rows.push(rows);
    }
    Ok(())
}

/// For each value, the index of the first value that has equally many rows in every call.
pub(crate) fn row_classes(model: &Blueprint, nodes: &[Node]) -> Vec<usize> {
    let mut classes: Vec<usize> = Vec::new();
    let mut steps_class = None;
    for (index, node) in nodes.iter().enumerate() {
        let class = match &node.op {
            Op::Input(input) if input.extent == Extent::Steps => *steps_class.get_or_insert(index),
            Op::Conv1d(conv) if conv.stride == 1 => {
                let input = node.inputs[0].0;
                let lost_rows = receptive_field(model, conv) - 1;
                if conv.history.is_some() || lost_rows == 0 {
                    classes[input]
                } else if adds_rows(&nodes[input].op, lost_rows) {
                    let unpadded = nodes[input].inputs[0];
                    classes[unpadded.0]
                } else {
                    index
                }
            }
            Op::Input(_)
            | Op::Constant(_)
            | Op::Reduce {
                over: Axis::Rows, ..
            }
            | Op::PadRows { .. }
            | Op::Regroup(_)
            | Op::TakeRows(_)
            | Op::Conv1d(_) => index,
            _ => classes[node.inputs[0].0],
        };
        classes.push(class);
    }
    classes
}

/// Whether an op pads its input with exactly this many rows.
fn adds_rows(op: &Op, rows: usize) -> bool {
    matches!(op, Op::PadRows { before, after, .. } if before + after == rows)
}
