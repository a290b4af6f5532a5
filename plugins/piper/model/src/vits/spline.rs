//! The inverse of a monotonic rational-quadratic spline, as a custom op. Each row has a spline of
//! its own.
//!
//! The formulas are those of Durkan, Bekasov, Murray and Papamakarios, "Neural Spline Flows"
//! (2019). `spline.cu` and `spline.wgsl` repeat the constants below.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::Extent;
use plugin_api::{Blueprint, Error, Graph, Kind, Result, Rows, StageId, Value, WeightFormat};

/// The name by which the host asks for [`invert_on_cpu`].
pub const NAME: &str = "inverse_spline";

/// The spline maps `-BOUND..BOUND` to itself, and is the identity elsewhere.
const BOUND: f32 = 5.0;
/// The least share of the spline's range that a bin has, and the least slope at a knot.
const MINIMUM: f32 = 1e-3;
/// The rows that one block of GPU threads inverts.
const TILE_ROWS: usize = 64;

/// Adds the op to a graph. A row of `parameters` has a logit for each bin's width, one for each
/// bin's height, and the slopes at the knots between the bins. The logits are divided by the square
/// root of `hidden_width`.
pub fn invert(g: &mut Graph, y: Value, parameters: Value, hidden_width: usize) -> Value {
    let bins = g.channels(parameters).div_ceil(3);
    let logits = g.slice(parameters, 0..2 * bins);
    let logits = g.affine(logits, (hidden_width as f32).sqrt().recip(), 0.0);
    let slopes = g.slice(parameters, 2 * bins..3 * bins - 1);
    let x = g.function(NAME, &[y, logits, slopes], Kind::Floats, 1);
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads: TILE_ROWS,
            tile_rows: TILE_ROWS,
            tile_channels: 1,
        })
    };
    let kernel = Kernel {
        cuda: shader(include_str!("spline.cu")),
        wgsl: shader(include_str!("spline.wgsl")),
        inputs: ["y", "logits", "slopes"].map(String::from).into(),
        constants: vec![("BINS".into(), bins as i32)],
        ..Kernel::default()
    };
    g.with_kernel(x, kernel)
}

/// The op on the CPU.
pub fn invert_on_cpu(inputs: &[Rows]) -> Result<Rows> {
    let [y, logits, slopes] = inputs else {
        return Err(Error::failed("a spline takes three inputs"));
    };
    let logit_rows = logits.as_floats()?.chunks(logits.channels);
    let slope_rows = slopes.as_floats()?.chunks(slopes.channels);
    let mut x = Vec::with_capacity(y.len());
    for (&y, (logits, slopes)) in y.as_floats()?.iter().zip(logit_rows.zip(slope_rows)) {
        x.push(invert_one(y, logits, slopes));
    }
    Ok(Rows::floats(1, x))
}

/// Finds the bin that holds `y`, and solves that bin's quadratic equation.
fn invert_one(y: f32, logits: &[f32], slopes: &[f32]) -> f32 {
    if y.abs() > BOUND {
        return y;
    }
    let (width_logits, height_logits) = logits.split_at(logits.len() / 2);
    let widths = bin_sizes(width_logits);
    let heights = bin_sizes(height_logits);
    let mut bin = 0;
    let mut left = -BOUND;
    let mut bottom = -BOUND;
    while bin + 1 < heights.len() && y >= bottom + heights[bin] {
        left += widths[bin];
        bottom += heights[bin];
        bin += 1;
    }

    // The slope is 1 at both ends, where the spline meets the identity.
    let slope_at = |knot: usize| {
        if knot == 0 || knot == heights.len() {
            1.0
        } else {
            MINIMUM + softplus(slopes[knot - 1])
        }
    };
    let mean_slope = heights[bin] / widths[bin];
    let rise = y - bottom;
    let curvature = rise * (slope_at(bin) + slope_at(bin + 1) - 2.0 * mean_slope);
    let a = curvature + heights[bin] * (mean_slope - slope_at(bin));
    let b = heights[bin] * slope_at(bin) - curvature;
    let c = -mean_slope * rise;
    let fraction = 2.0 * c / (-b - (b * b - 4.0 * a * c).max(0.0).sqrt());
    left + fraction * widths[bin]
}

/// Shares out the spline's range by a softmax.
fn bin_sizes(logits: &[f32]) -> Vec<f32> {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
    let free_share = 1.0 - MINIMUM * logits.len() as f32;
    logits
        .iter()
        .map(|logit| 2.0 * BOUND * (MINIMUM + free_share * (logit - top).exp() / total))
        .collect()
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The program with which the host compares the kernels with [`invert_on_cpu`].
pub fn declare_example(blueprint: &mut Blueprint, stage: StageId) {
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    blueprint.program(stage, "inverse spline", traits, |g| {
        // A row is the value to invert, then 10 widths, 10 heights and 9 slopes.
        let x = g.input(Kind::Floats, 30, Extent::Steps);
        let y = g.slice(x, 0..1);
        // Scaled so that every bin is reached, and both tails.
        let y = g.affine(y, 3.0, 0.0);
        let parameters = g.slice(x, 1..30);
        vec![invert(g, y, parameters, 4)]
    });
}
