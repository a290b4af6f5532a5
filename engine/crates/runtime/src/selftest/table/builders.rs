//! The pieces from which the cases are built.

use std::sync::Arc;

use plugin_api::blueprint::Traits;
use plugin_api::op::{Axis, Conv1d, Extent, Op, Reduction, Snake, Value};
use plugin_api::{Blueprint, Graph, Kind, Scope, WeightFormat, WeightId};

use crate::selftest::case::{Calls, Case, LENGTHS};

/// A case whose graph has one input of this many channels, and may be called in any chunks.
pub(super) fn case(
    name: impl std::fmt::Debug,
    channels: usize,
    build: impl FnOnce(&mut Graph, Value) -> Value,
) -> Case {
    let name = format!("{name:?}").replace('"', "");
    let mut model = Blueprint::default();
    let stage = model.stage("test", &[], &[]);
    model.program(
        stage,
        &name,
        Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: true,
            batch_rows: 1,
        },
        |g| {
            let x = g.input(Kind::Floats, channels, Extent::Steps);
            vec![build(g, x)]
        },
    );
    // The one custom op in the table that has a CPU function returns its second input.
    let functions = Arc::new(|_: &str, mut inputs: Vec<_>| Ok(inputs.remove(1)));
    Case {
        name,
        model: Arc::new(model),
        program: 0,
        functions,
        lengths: LENGTHS,
        calls: Calls::Chunked(1),
        is_published: false,
    }
}

/// A case of one op that has no weights.
pub(super) fn single(op: Op, channels: usize) -> Case {
    case(op.clone(), channels, move |g, x| g.op(op, &[x]))
}

impl Case {
    pub(super) fn whole_only(self) -> Self {
        Self {
            calls: Calls::Whole,
            ..self
        }
    }

    /// Declares the program as an encoder or a diffusion transformer does, which gets it the GPU
    /// kernels for many rows.
    pub(super) fn with_many_rows(mut self) -> Self {
        let traits = &mut Arc::make_mut(&mut self.model).programs[self.program].traits;
        traits.batch_rows = 1024;
        self.whole_only()
    }

    pub(super) fn with_lengths(self, lengths: &'static [usize]) -> Self {
        Self { lengths, ..self }
    }

    pub(super) fn in_multiples_of(self, rows: usize) -> Self {
        Self {
            calls: Calls::Chunked(rows),
            ..self
        }
    }
}

/// A new weight of seeded noise.
pub(super) fn weight(g: &mut Graph, shape: &[usize]) -> WeightId {
    let name = g.model.weights.len().to_string();
    g.model.stored(&Scope::file("noise"), &name, shape)
}

pub(super) fn linear(g: &mut Graph, x: Value, out: usize) -> Value {
    let matrix = weight(g, &[out, g.channels(x)]);
    let bias = weight(g, &[out]);
    g.linear(x, matrix, Some(bias))
}

/// A convolution whose shape is `[outputs, taps, stride, dilation, groups]`.
pub(super) fn conv(
    g: &mut Graph,
    x: Value,
    [out, taps, stride, dilation, groups]: [usize; 5],
    causal: bool,
) -> Value {
    let width = g.channels(x);
    let history = causal.then(|| g.model.history((taps - 1) * dilation + 1 - stride, width));
    let kernel = weight(g, &[out, width / groups, taps]);
    let bias = Some(weight(g, &[out]));
    g.op(
        Op::Conv1d(Conv1d {
            weight: kernel,
            bias,
            stride,
            dilation,
            groups,
            history,
        }),
        &[x],
    )
}

pub(super) fn snake(g: &mut Graph, x: Value) -> Value {
    let frequency = weight(g, &[g.channels(x)]);
    let gain = weight(g, &[g.channels(x)]);
    g.op(Op::Snake(Snake { frequency, gain }), &[x])
}

pub(super) fn arg_max(g: &mut Graph, x: Value, channels: std::ops::Range<usize>) -> Value {
    let part = g.slice(x, channels);
    g.op(
        Op::Reduce {
            how: Reduction::ArgMax,
            over: Axis::Channels,
        },
        &[part],
    )
}
