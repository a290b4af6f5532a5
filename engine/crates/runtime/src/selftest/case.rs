//! One program to test, and how it may be called.

use std::sync::Arc;

use descant_backend::{Functions, Precision};
use plugin_api::op::{Body, Conv1d, Node, Op, Subgraph};
use plugin_api::{Blueprint, WeightFormat, WeightId};

use crate::plugin::Plugin;

/// These lengths reach every tile height, several pages and several bands of rows. All are even,
/// for the cases that halve the rate.
pub(super) const LENGTHS: &[usize] = &[8, 10, 14, 22, 38, 420];

/// One program, which takes rows of normal noise.
#[derive(Clone)]
pub struct Case {
    /// The name in reports. It also seeds the inputs.
    pub name: String,
    pub(super) model: Arc<Blueprint>,
    /// An index into the model's programs.
    pub(super) program: usize,
    pub(super) functions: Functions,
    /// The number of rows in each sequence.
    pub(super) lengths: &'static [usize],
    pub(super) calls: Calls,
    /// The case has a published model's widths, and runs only at the default precision.
    pub is_published: bool,
}

/// How a sequence may be cut into calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Calls {
    /// The sequence is one call.
    Whole,
    /// Any chunking, in multiples of this many rows, gives the same result.
    Chunked(usize),
    /// Each row is a whole call.
    Steps,
}

impl Case {
    /// The precisions at which the case can give different results.
    pub fn precisions(&self) -> &'static [Precision] {
        use Precision::{Bf16, F32, Q4, Q8};
        let program = &self.model.programs[self.program];
        let lowest = program.traits.lowest_format;
        let is_q4 = |weight| self.model.format_of(weight, lowest) == WeightFormat::Q4;
        if self.is_published {
            &[Precision::Auto]
        } else if !depends_on_precision(&program.graph) {
            &[F32]
        } else if matrices(&program.graph.nodes).any(is_q4) {
            &[F32, Bf16, Q8, Q4]
        } else {
            &[F32, Bf16, Q8]
        }
    }
}

fn depends_on_precision(graph: &Subgraph) -> bool {
    graph.nodes.iter().any(|node| match &node.op {
        Op::Custom {
            body: Body::Graph(body),
            ..
        } => depends_on_precision(body),
        Op::Linear { .. } | Op::Conv1d(_) | Op::Attention(_) | Op::CrossAttention(_) => true,
        _ => false,
    })
}

/// The weights that a backend may quantise.
pub(super) fn matrices(nodes: &[Node]) -> impl Iterator<Item = WeightId> {
    nodes.iter().filter_map(|node| match node.op {
        Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) => Some(weight),
        _ => None,
    })
}

/// A case for each of a plugin's custom ops.
pub fn examples(plugin: &Plugin) -> impl Iterator<Item = Case> {
    let model = Arc::new(plugin.description.examples.clone());
    (0..model.programs.len()).map(move |index| {
        let program = &model.programs[index];
        Case {
            name: format!("{}: {}", plugin.description.name, program.name),
            model: model.clone(),
            program: index,
            functions: plugin.functions(),
            lengths: LENGTHS,
            calls: if program.traits.sliceable {
                Calls::Chunked(1)
            } else {
                Calls::Whole
            },
            is_published: false,
        }
    })
}
