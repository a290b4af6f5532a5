//! Replaces each custom op whose body is a graph with the nodes of that graph.

use std::ops::Range;

use plugin_api::Value;
use plugin_api::kernel::Kernel;
use plugin_api::op::{Body, Node, Op, Subgraph};

/// A custom op that a GPU may run as one kernel, in place of its inlined body.
pub struct Custom {
    /// The plugin's name for the op.
    pub name: String,
    /// The GPU source, and how to launch it.
    pub kernel: Kernel,
    /// The values that the kernel reads, in order.
    pub inputs: Vec<Value>,
    /// The value that the kernel writes.
    pub output: Value,
    /// The nodes that the kernel replaces. They still say how many rows the output has.
    pub body: Range<usize>,
}

/// Returns the graph with every body inlined, and the custom ops that have kernels.
pub(super) fn flatten(graph: &Subgraph) -> (Subgraph, Vec<Custom>) {
    let mut inliner = Inliner::default();
    let outputs = inliner.append_graph(graph, &[]);
    let flat = Subgraph {
        nodes: inliner.nodes,
        outputs,
    };
    (flat, inliner.customs)
}

#[derive(Default)]
struct Inliner {
    nodes: Vec<Node>,
    customs: Vec<Custom>,
}

impl Inliner {
    /// Copies a graph to the end of the nodes, and returns its outputs. The inputs of a body stand
    /// for `arguments`. The outermost graph has no arguments, so its inputs stay nodes.
    fn append_graph(&mut self, graph: &Subgraph, arguments: &[Value]) -> Vec<Value> {
        let mut arguments = arguments.iter();
        let mut new_values: Vec<Value> = Vec::new();
        for node in &graph.nodes {
            let value = if let Op::Input(_) = node.op
                && let Some(&argument) = arguments.next()
            {
                argument
            } else {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|input| new_values[input.0])
                    .collect();
                self.append_node(node, inputs)
            };
            if node.label.is_some() {
                self.nodes[value.0].label.clone_from(&node.label);
            }
            new_values.push(value);
        }
        graph
            .outputs
            .iter()
            .map(|output| new_values[output.0])
            .collect()
    }

    fn append_node(&mut self, node: &Node, inputs: Vec<Value>) -> Value {
        let first_node = self.nodes.len();
        let output = match &node.op {
            Op::Custom {
                body: Body::Graph(body),
                ..
            } => self.append_graph(body, &inputs)[0],
            op => {
                self.nodes.push(Node {
                    op: op.clone(),
                    inputs: inputs.clone(),
                    label: None,
                    kernel: None,
                });
                Value(first_node)
            }
        };
        if let Op::Custom { name, .. } = &node.op
            && let Some(kernel) = node.kernel.as_deref()
        {
            self.customs.push(Custom {
                name: name.clone(),
                kernel: kernel.clone(),
                inputs,
                output,
                body: first_node..self.nodes.len(),
            });
        }
        output
    }
}
