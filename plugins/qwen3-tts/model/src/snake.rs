//! The codec's activation, and the custom op that fuses it with a convolution. Most of the codec's
//! arithmetic is here.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::layers::{CausalConv, snake_beta};
use plugin_api::op::{Extent, Op};
use plugin_api::{Blueprint, Graph, Kind, Scope, Value, WeightFormat};

use crate::CODEC_FILE;

/// The channels of a kernel's tile. Every published width is a multiple of this number.
const TILE_CHANNELS: usize = 96;
const TILE_ROWS: usize = 64;

/// The SnakeBeta activation alone, with its weights in `scope`.
pub fn snake(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let width = g.channels(x);
    let snake = snake_beta(g.model, scope, width);
    g.op(Op::Snake(snake), &[x])
}

/// `residual + conv(snake(x))`.
pub fn snake_conv(
    g: &mut Graph,
    activation: &Scope,
    weights: &Scope,
    shape: CausalConv,
    x: Value,
    residual: Option<Value>,
) -> Value {
    let width = g.channels(x);
    let snake = snake_beta(g.model, activation, width);
    let conv = shape.declare(g.model, &weights.at("conv"), width);
    let output = g.custom("snake_conv", &[x, residual.unwrap_or(x)], |g, inputs| {
        let activated = g.op(Op::Snake(snake), &inputs[..1]);
        let y = g.op(Op::Conv1d(conv), &[activated]);
        if residual.is_some() {
            g.add(inputs[1], y)
        } else {
            y
        }
    });

    let shader = |source: &str, threads, tile_channels| {
        Some(Shader {
            source: source.into(),
            threads,
            tile_rows: TILE_ROWS,
            tile_channels,
        })
    };
    // A WGSL thread makes 8 rows of 4 channels, and a CUDA warp 32 rows of 32.
    let narrowed = TILE_CHANNELS.min(shape.out.next_multiple_of(4));
    let mut vectors = vec![
        ("frequency".into(), snake.frequency),
        ("gain".into(), snake.gain),
    ];
    if let Some(bias) = conv.bias {
        vectors.push(("bias".into(), bias));
    }
    let kernel = Kernel {
        cuda: shader(
            include_str!("snake_conv.cu"),
            TILE_ROWS * TILE_CHANNELS / 32,
            TILE_CHANNELS,
        ),
        wgsl: shader(
            include_str!("snake_conv.wgsl"),
            TILE_ROWS * narrowed / 32,
            narrowed,
        ),
        inputs: vec!["x".into(), "residual".into()],
        constants: vec![
            ("DILATION".into(), shape.dilation as i32),
            ("ADDS".into(), residual.is_some().into()),
        ],
        vectors,
        matrix: Some(conv.weight),
        history: conv.history,
        scratch: 0,
    };
    g.with_kernel(output, kernel)
}

/// The three ways in which the codec uses the op, at widths that end inside a tile.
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
            vec![snake_conv(g, &scope, &scope, shape, x, adds.then_some(x))]
        });
    }
    model
}
