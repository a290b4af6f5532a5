//! Checks that a lane can forget the last steps of a call, which only looked ahead.
//!
//! The host forgets N steps by shortening each KV cache by N positions. That restores the lane only
//! if the caches are all the state that the program has, and if a step is one position in each.

use plugin_api::op::{Conv1d, Extent, Node, Op};
use plugin_api::{Blueprint, Error, Result};

use super::describe::describe_node;
use crate::rows::row_classes;

/// The error names the first op whose state cannot be rewound.
pub(super) fn check(model: &Blueprint, nodes: &[Node]) -> Result<()> {
    let classes = row_classes(model, nodes);
    let steps_class = nodes
        .iter()
        .position(|node| matches!(node.op, Op::Input(input) if input.extent == Extent::Steps));
    let mut written_layers = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let problem = match (&node.op, node.op.written_layer()) {
            (
                Op::Delay(_)
                | Op::Conv1d(Conv1d {
                    history: Some(_), ..
                }),
                _,
            ) => "has a history, which cannot forget rows",
            (_, Some((cache, layer))) if !model.caches[cache.0].call_local => {
                if Some(classes[index]) != steps_class {
                    "does not add one position to its KV cache for each step"
                } else if written_layers.contains(&(cache, layer)) {
                    "adds to a layer of a KV cache that an earlier op has added to"
                } else {
                    written_layers.push((cache, layer));
                    continue;
                }
            }
            _ => continue,
        };
        let node = describe_node(nodes, index);
        return Err(Error::failed(format!(
            "the program cannot look ahead: {node} {problem}"
        )));
    }
    Ok(())
}
