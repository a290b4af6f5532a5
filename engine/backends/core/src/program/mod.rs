//! A plugin's graph, checked, with its custom ops' bodies inlined.

mod describe;
mod inline;
mod look_ahead;
mod slicing;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use inline::Custom;
use plugin_api::blueprint::Traits;
use plugin_api::op::{Extent, Input, Node, Op, Subgraph};
use plugin_api::shape::{Shape, infer_all};
use plugin_api::{Blueprint, Result, Rows, Value, require};

use crate::rows::check_row_counts;

const MAX_CACHE_LAYERS: usize = 1 << 16;

/// A graph that a backend may trust: its shapes agree, and its sizes cannot overflow.
pub struct Program {
    /// How the program may be quantised, sliced and batched.
    pub traits: Traits,
    /// The ops, in order. The only custom ops among them are CPU functions.
    pub nodes: Vec<Node>,
    /// The kind and the channels of each node's output.
    pub shapes: Vec<Shape>,
    /// The input nodes, in the order in which calls give their rows.
    pub inputs: Vec<(Value, Input)>,
    /// The values that a call returns, in order.
    pub outputs: Vec<Value>,
    /// The custom ops that have GPU source, in order. An op comes after those inside its body.
    pub customs: Vec<Custom>,
    /// The outcome of checking that the graph's state can be rewound, which every call may need.
    rewind_check: Result<()>,
}

impl Program {
    /// Checks a graph and inlines its custom ops. If `traits` mark the graph as sliceable, it is
    /// refused where an op would give another result in slices.
    pub fn new(model: &Blueprint, graph: &Subgraph, traits: Traits) -> Result<Self> {
        for cache in &model.caches {
            require!(
                cache.layers <= MAX_CACHE_LAYERS,
                "a cache has {} layers, which is too many",
                cache.layers
            );
        }
        // Inlining trusts the graph's indices, so the graph is checked both before and after.
        infer_all(model, graph)?;
        let (flat, customs) = inline::flatten(graph);
        for custom in &customs {
            check_kernel(custom, &flat.nodes)?;
        }
        let shapes = infer_all(model, &flat)?;
        check_row_counts(model, &flat.nodes)?;
        if traits.sliceable {
            slicing::check(model, &flat)?;
        }

        let mut inputs = Vec::new();
        for (index, node) in flat.nodes.iter().enumerate() {
            if let Op::Input(input) = node.op {
                inputs.push((Value(index), input));
            }
        }
        Ok(Self {
            traits,
            rewind_check: look_ahead::check(model, &flat.nodes),
            nodes: flat.nodes,
            shapes,
            inputs,
            outputs: flat.outputs,
            customs,
        })
    }

    /// Checks that a call may treat its last `rows` steps as a look-ahead, which the lane forgets
    /// afterwards. Any program may look 0 rows ahead.
    ///
    /// The program must not be sliceable, must have no history, and must add exactly one position
    /// to a lane's KV caches for each step.
    pub fn check_look_ahead(&self, rows: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        require!(
            !self.traits.sliceable,
            "a sliceable program cannot look ahead"
        );
        self.rewind_check.clone()
    }

    /// Appends every labelled value to the outputs, and returns their labels.
    pub fn expose_labelled(&mut self) -> Vec<String> {
        let mut labels = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if let Some(label) = &node.label {
                self.outputs.push(Value(index));
                labels.push(label.clone());
            }
        }
        labels
    }

    /// Checks one sequence's inputs, and returns how many steps they hold. That is 1 if no input
    /// has `Extent::Steps`.
    pub fn check_and_count_steps(&self, inputs: &[Rows]) -> Result<usize> {
        require!(
            inputs.len() == self.inputs.len(),
            "it takes {} inputs, not {}",
            self.inputs.len(),
            inputs.len()
        );
        let mut steps = None;
        for (index, (given, (_, input))) in inputs.iter().zip(&self.inputs).enumerate() {
            given
                .check(input.kind, input.channels)
                .map_err(|error| error.within(format!("input {index}")))?;
            let wanted = match input.extent {
                Extent::Steps => *steps.get_or_insert(given.len()),
                Extent::One => 1,
                Extent::List => given.len(),
            };
            require!(
                given.len() == wanted,
                "input {index} has {} rows, not {wanted}",
                given.len()
            );
        }
        Ok(steps.unwrap_or(1))
    }

    /// The inputs for some of a call's steps. An input that has no steps is given whole.
    pub fn slice_inputs(&self, inputs: &[Rows], steps: Range<usize>) -> Vec<Rows> {
        let mut sliced = Vec::with_capacity(inputs.len());
        for (given, (_, input)) in inputs.iter().zip(&self.inputs) {
            sliced.push(match input.extent {
                Extent::Steps => given.slice(steps.clone()),
                Extent::One | Extent::List => given.clone(),
            });
        }
        sliced
    }
}

/// Checks that a custom op's kernel can stand in for its body.
fn check_kernel(custom: &Custom, nodes: &[Node]) -> Result<()> {
    let name = &custom.name;
    let uses_cache = nodes[custom.body.clone()]
        .iter()
        .any(|node| node.op.written_layer().is_some() || matches!(node.op, Op::CrossAttention(_)));
    require!(
        !uses_cache,
        "`{name}` has a kernel, which cannot read or write a cache"
    );
    require!(
        custom.body.contains(&custom.output.0),
        "`{name}` has a kernel, but its body computes nothing"
    );
    Ok(())
}
