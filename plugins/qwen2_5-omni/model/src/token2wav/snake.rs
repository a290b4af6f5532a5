//! BigVGAN's anti-aliased snake, as a custom op: it doubles the rate, applies the snake, and halves
//! the rate again. Beyond its ends a signal keeps its edge value, at both rates.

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

/// Applies the op, with its weights in `scope`.
pub fn smooth_snake(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let width = g.channels(x);
    let mut filter = HALF_FILTER.to_vec();
    filter.extend(HALF_FILTER.iter().rev());
    let snake = snake_beta(g.model, &scope.at("act"), width);
    let output = g.custom("smooth_snake", &[x], |g, inputs| {
        let padded = replicate_edges(g, inputs[0], 3);
        // Row `n` of each is the new row just before the old row `n`, and the one just after.
        let before = filtered(g, padded, upsampling_taps(&filter, 11), 1);
        let after = filtered(g, padded, upsampling_taps(&filter, 12), 1);
        let both = g.concat(&[before, after]);
        let doubled = g.split_rows(both, 2);
        let padded = replicate_edges(g, doubled, 5);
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

fn replicate_edges(g: &mut Graph, x: Value, rows: usize) -> Value {
    let pad = Op::PadRows {
        before: rows,
        after: rows,
        edge: Edge::Replicate,
    };
    g.op(pad, &[x])
}

/// One phase of the upsampling filter: every other tap from `first` down, doubled. Taps beyond the
/// filter's ends are zero.
fn upsampling_taps(filter: &[f32], first: usize) -> Vec<f32> {
    let mut taps = vec![0.0; 7];
    for (step, tap) in taps.iter_mut().enumerate() {
        if let Some(index) = first.checked_sub(2 * step)
            && index < filter.len()
        {
            *tap = 2.0 * filter[index];
        }
    }
    taps
}

/// Convolves every channel with the same taps.
fn filtered(g: &mut Graph, x: Value, taps: Vec<f32>, stride: usize) -> Value {
    let groups = g.channels(x);
    let count = taps.len();
    let all = g.model.literal(taps.repeat(groups));
    let weight = g.model.reshaped(all, &[groups, 1, count]);
    let conv = Conv1d {
        weight,
        bias: None,
        stride,
        dilation: 1,
        groups,
        history: None,
    };
    g.op(Op::Conv1d(conv), &[x])
}

/// The op at both widths of tile, for the host to check the kernels against the graph.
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
