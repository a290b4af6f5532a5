//! The codec's activation, and the custom ops that fuse it with convolutions. Most of the codec's
//! arithmetic is here.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::layers::{CausalConv, snake_beta};
use plugin_api::op::{Conv1d, Extent, Op, Snake};
use plugin_api::{Blueprint, Graph, Kind, Scope, Value, WeightFormat, WeightId};

use crate::CODEC_FILE;

/// The channels of a kernel's tile. Every published width is a multiple of this number.
const TILE_CHANNELS: usize = 96;
const TILE_ROWS: usize = 64;
/// A CUDA warp makes 32 rows of 32 channels.
const CUDA_THREADS: usize = TILE_ROWS * TILE_CHANNELS / 32;
/// A wider unit's rows would not fit in shared memory. The narrow units have the most rows, and so
/// most of the traffic to memory.
const MAX_FUSED_UNIT_WIDTH: usize = 2 * TILE_CHANNELS;

/// The SnakeBeta activation alone, with its weights in `scope`.
pub fn snake(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let width = g.channels(x);
    let snake = snake_beta(g.model, scope, width);
    g.op(Op::Snake(snake), &[x])
}

/// The weights of a snake, and of the convolution that follows it.
#[derive(Clone, Copy)]
pub struct SnakeConv {
    snake: Snake,
    conv: Conv1d,
    shape: CausalConv,
}

impl SnakeConv {
    /// For an input of `width` channels.
    pub fn declare(
        model: &mut Blueprint,
        activation: &Scope,
        weights: &Scope,
        shape: CausalConv,
        width: usize,
    ) -> Self {
        Self {
            snake: snake_beta(model, activation, width),
            conv: shape.declare(model, &weights.at("conv"), width),
            shape,
        }
    }

    /// `residual + conv(snake(x))`.
    pub fn apply(&self, g: &mut Graph, x: Value, residual: Option<Value>) -> Value {
        let output = g.custom("snake_conv", &[x, residual.unwrap_or(x)], |g, inputs| {
            let activated = g.op(Op::Snake(self.snake), &inputs[..1]);
            let y = g.op(Op::Conv1d(self.conv), &[activated]);
            if residual.is_some() {
                g.add(inputs[1], y)
            } else {
                y
            }
        });

        let mut kernel = self.kernel(residual.is_some());
        kernel.cuda = Some(cuda_shader(include_str!("snake_conv.cu"), TILE_CHANNELS));
        // A WGSL thread makes 8 rows of 4 channels.
        let tile_channels = TILE_CHANNELS.min(self.shape.out.next_multiple_of(4));
        kernel.wgsl = Some(Shader {
            source: include_str!("snake_conv.wgsl").into(),
            threads: TILE_ROWS * tile_channels / 32,
            tile_rows: TILE_ROWS,
            tile_channels,
        });
        kernel.vectors.push(("bias".into(), self.bias()));
        g.with_kernel(output, kernel)
    }

    fn bias(&self) -> WeightId {
        self.conv.bias.expect("a causal convolution has a bias")
    }

    /// What a kernel needs to run the snake and the convolution, apart from the bias.
    fn kernel(&self, adds_residual: bool) -> Kernel {
        Kernel {
            inputs: vec!["x".into(), "residual".into()],
            constants: vec![
                ("CONV_TAPS".into(), self.shape.taps as i32),
                ("DILATION".into(), self.shape.dilation as i32),
                ("ADDS".into(), adds_residual.into()),
            ],
            vectors: vec![
                ("frequency".into(), self.snake.frequency),
                ("gain".into(), self.snake.gain),
            ],
            matrix: Some(self.conv.weight),
            history: self.conv.history,
            ..Kernel::default()
        }
    }
}

/// `x + pointwise(snake(wide(snake(x))))`, where `wide` keeps the number of channels. CUDA runs a
/// narrow unit as one kernel.
pub fn residual_unit(g: &mut Graph, scope: &Scope, wide: CausalConv, x: Value) -> Value {
    let width = g.channels(x);
    let mut declare = |activation: &str, conv: &str, shape| {
        SnakeConv::declare(
            g.model,
            &scope.at(activation),
            &scope.at(conv),
            shape,
            width,
        )
    };
    let first = declare("act1", "conv1", wide);
    let second = declare("act2", "conv2", CausalConv::new(width, 1));
    let body = |g: &mut Graph, inputs: &[Value]| {
        let inner = first.apply(g, inputs[0], None);
        second.apply(g, inner, Some(inputs[1]))
    };
    if width > MAX_FUSED_UNIT_WIDTH {
        return body(g, &[x, x]);
    }

    let output = g.custom("residual_unit", &[x, x], body);
    let mut kernel = first.kernel(true);
    let tile_channels = width.next_multiple_of(TILE_CHANNELS);
    kernel.cuda = Some(cuda_shader(include_str!("residual_unit.cu"), tile_channels));
    // A kernel has one matrix, so the second convolution becomes one more tap of the first.
    kernel.matrix = Some(g.model.joined(&[first.conv.weight, second.conv.weight], 2));
    kernel.vectors.extend([
        ("inner_bias".into(), first.bias()),
        ("inner_frequency".into(), second.snake.frequency),
        ("inner_gain".into(), second.snake.gain),
        ("bias".into(), second.bias()),
    ]);
    g.with_kernel(output, kernel)
}

/// Tiles of every width have the same number of threads, so a wider tile has fewer rows.
fn cuda_shader(entry: &str, tile_channels: usize) -> Shader {
    Shader {
        source: [include_str!("snake_conv.cuh"), entry].join("\n"),
        threads: CUDA_THREADS,
        tile_rows: TILE_ROWS * TILE_CHANNELS / tile_channels,
        tile_channels,
    }
}

/// The ways in which the codec uses the ops, at widths that end inside a tile.
pub fn examples() -> Blueprint {
    let mut model = Blueprint::default();
    let stage = model.stage("examples", &[], &[]);
    let traits = Traits {
        lowest_format: WeightFormat::F16,
        sliceable: true,
        batch_rows: 1,
    };
    for (name, width, shape, adds) in [
        (
            "snake_conv, dilated",
            35,
            CausalConv {
                dilation: 9,
                ..CausalConv::new(35, 7)
            },
            false,
        ),
        (
            "snake_conv with a residual",
            104,
            CausalConv::new(104, 1),
            true,
        ),
        (
            "snake_conv to one channel",
            12,
            CausalConv::new(1, 7),
            false,
        ),
    ] {
        model.program(stage, name, traits, |g| {
            let scope = Scope::file(CODEC_FILE).at(name);
            let x = g.input(Kind::Floats, width, Extent::Steps);
            let op = SnakeConv::declare(g.model, &scope, &scope, shape, width);
            vec![op.apply(g, x, adds.then_some(x))]
        });
    }
    for (name, width, dilation) in [("residual_unit", 35, 9), ("residual_unit, wide", 100, 1)] {
        model.program(stage, name, traits, |g| {
            let x = g.input(Kind::Floats, width, Extent::Steps);
            let wide = CausalConv {
                dilation,
                ..CausalConv::new(width, 7)
            };
            vec![residual_unit(g, &Scope::file(CODEC_FILE).at(name), wide, x)]
        });
    }
    model
}
