//! Compares a backend with an oracle, op by op: in `engine selftest`, in the tests, and briefly when a GPU loads.

mod table;
mod trial;

use std::sync::Arc;
use std::time::Instant;

use descant_backend::{Backend, Functions, Precision, Setup};
use plugin_api::op::{Body, Op, Subgraph};
use plugin_api::{Blueprint, Error, Result, WeightFormat};
pub use table::cases;
pub use trial::{Outcome, Trial, snr};

use crate::plugin::Plugin;

/// Every tile height, several pages and several bands of rows. All are even, for the cases that halve the rate.
const LENGTHS: &[usize] = &[8, 10, 14, 22, 38, 420];
const LENGTHS_AT_LOAD: &[usize] = &[2, 18];

/// One program, which takes rows of normal noise.
#[derive(Clone)]
pub struct Case {
    pub name: String,
    model: Arc<Blueprint>,
    program: usize,
    functions: Functions,
    /// The rows of each sequence.
    lengths: &'static [usize],
    calls: Calls,
}

#[derive(Clone, Copy, PartialEq)]
enum Calls {
    Whole,
    /// Any chunking, in multiples of this many rows, gives the same result.
    Chunked(usize),
    /// Each row is a whole call.
    Steps,
}

impl Case {
    /// Those that it can tell apart.
    pub fn precisions(&self) -> &'static [Precision] {
        fn rounds(graph: &Subgraph) -> bool {
            graph.nodes.iter().any(|node| match &node.op {
                Op::Custom {
                    body: Body::Graph(body),
                    ..
                } => rounds(body),
                op => matches!(op, Op::Linear { .. } | Op::Conv1d(_) | Op::Attention(_)),
            })
        }
        let (all, program) = (
            &[
                Precision::F32,
                Precision::Bf16,
                Precision::Q8,
                Precision::Q4,
            ],
            &self.model.programs[self.program],
        );
        let is_q4 =
            |weight| self.model.format_of(weight, program.traits.lowest_format) == WeightFormat::Q4;
        match rounds(&program.graph) {
            true if trial::matrices(&program.graph.nodes).any(is_q4) => all,
            true => &all[..3],
            false => &all[..1],
        }
    }
}

/// A case for each of its custom ops.
pub fn examples(plugin: &Plugin) -> impl Iterator<Item = Case> {
    let model = Arc::new(plugin.description.examples.clone());
    (0..model.programs.len()).map(move |program| Case {
        name: format!(
            "{}: {}",
            plugin.description.name, model.programs[program].name
        ),
        calls: if model.programs[program].traits.sliceable {
            Calls::Chunked(1)
        } else {
            Calls::Whole
        },
        model: model.clone(),
        program,
        functions: plugin.functions(),
        lengths: LENGTHS,
    })
}

/// A few short cases that between them use the hot kernels, as a stage with this setup would.
pub(crate) fn check_at_load(
    backend: &dyn Backend,
    cpu: &dyn Backend,
    plugin: &Plugin,
    setup: &Setup,
) -> Result<()> {
    let (trial, start) = (
        Trial {
            backend,
            oracle: cpu,
            gpu: setup.gpu.clone(),
        },
        Instant::now(),
    );
    let own = table::essentials()
        .into_iter()
        .map(|case| (case, "update the driver, and run `engine selftest`"));
    let plugins = examples(plugin)
        .filter(|_| setup.gpu.plugin_kernels)
        .map(|case| (case, "set kernels = \"host\" for each stage"));
    for (case, remedy) in own.chain(plugins) {
        trial
            .run_briefly(
                &Case {
                    lengths: LENGTHS_AT_LOAD,
                    ..case.clone()
                },
                setup.precision,
            )
            .map_err(|error| {
                let is_wrong = error.kind != plugin_api::ErrorKind::Busy;
                if is_wrong {
                    Error::failed(format!(
                        "its check \"{}\" failed: {error}; {remedy}",
                        case.name
                    ))
                } else {
                    error
                }
            })?;
    }
    tracing::debug!(took = ?start.elapsed(), "checked against the CPU");
    Ok(())
}
