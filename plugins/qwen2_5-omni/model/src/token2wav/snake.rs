//! BigVGAN's anti-aliased snake, as a custom op: it doubles the rate, applies the snake, and halves the rate again.
//! Beyond its ends a signal keeps its edge value, at both rates.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::layers::snake_beta;
use plugin_api::op::{Conv1d, Edge, Extent, Op};
use plugin_api::{Blueprint, Graph, Kind, Scope, Value, WeightFormat};

use crate::MODEL_FILE;

/// The rows that an output sees to either side.
pub const REACH: usize = 5;
/// Half of a symmetric Kaiser-windowed sinc, which the checkpoint does not hold.
const HALF_FILTER: [f32; 6] = [
    0.002_028_96,
    0.009_389_47,
    -0.025_543_46,
    -0.057_657_38,
    0.128_572_58,
    0.443_209_8,
];
/// A thread makes this many rows of one channel.
const ROWS_PER_THREAD: usize = 8;
const THREADS: usize = 128;

pub fn smooth_snake(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let (width, filter) = (
        g.channels(x),
        Vec::from_iter(HALF_FILTER.into_iter().chain(HALF_FILTER.into_iter().rev())),
    );
    let snake = snake_beta(g.model, &scope.at("act"), width);
    let output = g.custom("smooth_snake", &[x], |g, inputs| {
        let padded = g.op(
            Op::PadRows {
                before: 3,
                after: 3,
                edge: Edge::Replicate,
            },
            inputs,
        );
        // Row `n` of each is the new row just before the old row `n`, and the one just after.
        let phases = [11, 12].map(|first: usize| {
            let tap = |at: usize| {
                first
                    .checked_sub(2 * at)
                    .and_then(|index| filter.get(index))
                    .map_or(0.0, |tap| 2.0 * tap)
            };
            filtered(g, padded, (0..7).map(tap).collect(), 1)
        });
        let both = g.concat(&phases);
        let doubled = g.split_rows(both, 2);
        let padded = g.op(
            Op::PadRows {
                before: 5,
                after: 5,
                edge: Edge::Replicate,
            },
            &[doubled],
        );
        let activated = g.op(Op::Snake(snake), &[padded]);
        filtered(g, activated, filter.clone(), 2)
    });

    let tile_channels = if width.is_multiple_of(32) { 32 } else { 8 };
    let tile_rows = THREADS / tile_channels * ROWS_PER_THREAD;
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads: THREADS,
            tile_rows,
            tile_channels,
        })
    };
    let vectors = [
        ("frequency", snake.frequency),
        ("gain", snake.gain),
        ("low_pass", g.model.literal(filter)),
    ];
    let kernel = Kernel {
        cuda: shader(include_str!("smooth_snake.cu")),
        wgsl: shader(include_str!("smooth_snake.wgsl")),
        inputs: vec!["x".into()],
        constants: vec![("ROWS".into(), ROWS_PER_THREAD as i32)],
        vectors: vectors.map(|(name, id)| (name.into(), id)).into(),
        ..Kernel::default()
    };
    g.with_kernel(output, kernel)
}

/// Every channel through the same taps.
fn filtered(g: &mut Graph, x: Value, taps: Vec<f32>, stride: usize) -> Value {
    let (groups, count) = (g.channels(x), taps.len());
    let all = g.model.literal(taps.repeat(groups));
    let weight = g.model.reshaped(all, &[groups, 1, count]);
    g.op(
        Op::Conv1d(Conv1d {
            weight,
            bias: None,
            stride,
            dilation: 1,
            groups,
            history: None,
        }),
        &[x],
    )
}

pub fn examples() -> Blueprint {
    let mut model = Blueprint::default();
    let stage = model.stage("examples", &[], &[]);
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: false,
        batch_rows: 1,
    };
    for (name, width) in [
        ("anti-aliased snake", 64),
        ("anti-aliased snake, narrow", 11),
    ] {
        model.program(stage, name, traits, |g| {
            let x = g.input(Kind::Floats, width, Extent::Steps);
            vec![smooth_snake(g, &Scope::file(MODEL_FILE).at(name), x)]
        });
    }
    model
}
