//! Linear layers and convolutions.
//!
//! How the inputs are split among a tile's team depends only on the op. A bucket chooses the tile's size, which changes
//! no sum. So a row's result does not depend on its batch.

use descant_backend::fuse::Step;
use plugin_api::WeightFormat;
use plugin_api::op::{Conv1d, Op};

use super::Lowering;
use super::builder::{Builder, Shaping};
use crate::Language;
use crate::kernel::{Element, twin, unary_formula};
use crate::pack::{Matrix, PANEL};
use crate::plan::{Grid, View};

/// Enough to keep a large GPU's memory busy.
const WANTED_THREADS: usize = 1 << 16;

impl Lowering<'_> {
    /// f32 is for parity, and tensor cores would round it.
    pub fn uses_tensor_cores(&self, matrix: &Matrix) -> bool {
        self.traits.tensor_cores && matrix.format != WeightFormat::F32
    }

    pub fn product(&mut self, op: &Op, step: &Step, x: &View, out: &View) {
        let conv = match *op {
            Op::Linear { weight, bias } => Conv1d {
                weight,
                bias,
                stride: 1,
                dilation: 1,
                groups: 1,
                history: None,
            },
            Op::Conv1d(conv) => conv,
            _ => unreachable!("it is not a product"),
        };
        let matrix = Matrix::new(self.model, conv.weight, conv.groups, self.format);
        let residual = step.residual.map(|residual| self.view(residual));
        let ends = Ends {
            step,
            conv,
            x,
            out,
            residual,
        };
        if conv.groups > 1 && matrix.width == 1 {
            ends.bind(
                self.standard("depthwise", twin!("depthwise", ".cu"))
                    .input("x", x),
                0,
                out.shape.channels,
            )
            .constant("TAPS", matrix.taps)
            .constant("OUTPUTS_PER_INPUT", matrix.outputs.len())
            .vector("taps", conv.weight)
            .launch_threads(out.shape.channels);
        } else {
            for part in (Matrix {
                gated: step.gated,
                ..matrix
            })
            .split(self.traits.max_buffer)
            {
                self.multiply(&part, &ends);
            }
        }
        self.remember(conv.history, step.node, x);
    }

    fn multiply(&mut self, matrix: &Matrix, ends: &Ends) {
        let Ends {
            step, conv, x, out, ..
        } = *ends;
        let fold = if step.gated { 2 } else { 1 };
        let (first, channels) = (
            matrix.outputs.start / fold,
            matrix.groups * matrix.outputs.len() / fold,
        );
        let aligned = matrix.width.is_multiple_of(8)
            && x.start.1.is_multiple_of(4)
            && x.stride.is_multiple_of(4);
        let rows = self.fewest_rows[out.class];
        let (shapings, element) = match self.traits.language {
            Language::Cuda => (
                cuda_shapings(matrix, rows, self.uses_tensor_cores(matrix)),
                Element::Floats,
            ),
            Language::Wgsl => (wgsl_shapings(matrix, rows), Element::FourFloats),
        };
        let kernel = self
            .kernel("product")
            .matrix(matrix)
            .file(twin!("product", ".cu"));
        ends.bind(kernel.value_as("x", x, element, false), first, channels)
            .constant("GROUPS", matrix.groups)
            .constant("ALIGNED", aligned)
            .constant("NORMED", step.norm.is_some())
            .constant("EPSILON", step.norm.map_or(0.0, |norm| norm.eps))
            .vector("gain", step.norm.and_then(|norm| norm.weight))
            .constant("GATED", step.gated)
            .vector_from(
                "up_bias",
                conv.bias.filter(|_| step.gated),
                out.shape.channels + first,
            )
            .launch_one_of(shapings);
    }
}

/// What comes before and after the sums.
struct Ends<'a> {
    step: &'a Step,
    conv: Conv1d,
    x: &'a View,
    out: &'a View,
    residual: Option<View>,
}

impl Ends<'_> {
    /// For a launch that makes some of the output's channels.
    fn bind<'a, 'b>(
        &self,
        kernel: Builder<'a, 'b>,
        first: usize,
        channels: usize,
    ) -> Builder<'a, 'b> {
        let Self { step, conv, .. } = self;
        let activation = step.activation.map_or("x".into(), unary_formula);
        let residual = self
            .residual
            .as_ref()
            .map(|residual| residual.narrowed(first, channels));
        (kernel.output(&self.out.narrowed(first, channels)).history(
            conv.history,
            step.node,
            self.x,
            false,
        ))
        .constant("STRIDE", conv.stride)
        .constant("DILATION", conv.dilation)
        .vector_from("bias", conv.bias, first)
        .formula(if step.gated {
            activation + " * y"
        } else {
            activation
        })
        .vector_from("scale", step.scale, first)
        .optional_input("residual", residual.as_ref(), Element::Floats)
    }
}

/// A power of two, up to `most`, that brings `threads` to the number wanted and leaves each member two of the `pieces`.
fn split(threads: usize, pieces: usize, most: usize) -> usize {
    let wanted = WANTED_THREADS.div_ceil(threads.max(1)).next_power_of_two();
    wanted.min(most).min(1 << (pieces / 2).max(1).ilog2())
}

fn grid(matrix: &Matrix, tile_rows: usize, tile_outputs: usize, per_block: usize) -> Grid {
    Grid {
        tile_rows,
        by_sequence: false,
        units: matrix.groups * matrix.outputs.len().div_ceil(tile_outputs),
        per_block,
    }
}

fn cuda_shapings(matrix: &Matrix, rows: usize, tensor_cores: bool) -> Vec<Shaping<'static>> {
    const WARPS: usize = 8;
    let split = split(
        32 * matrix.panels() * rows.div_ceil(32),
        matrix.chunks(),
        WARPS,
    );
    // Rows, panels, and the most 16-bit chunks in flight, as the registers allow.
    let tiles: [(usize, usize, usize); 3] = if tensor_cores {
        [(8, 1, 8), (16, 2, 4), (32, 2, 2)]
    } else {
        [(1, 1, 8), (4, 1, 4), (8, 2, 1)]
    };
    let shaping = |(rows, panels, most): (usize, usize, usize)| {
        let each = matrix.chunks().div_ceil(split);
        let most = if matrix.format == WeightFormat::F32 {
            most.div_ceil(2)
        } else {
            most
        };
        let depth = each.div_ceil(each.div_ceil(most));
        let constants = [
            ("ROWS", rows),
            ("PANELS", panels),
            ("SPLIT", split),
            ("DEPTH", depth),
        ];
        let constants = constants.map(|(name, value)| (name, value.into())).into();
        Shaping {
            threads: 32 * WARPS,
            grid: grid(matrix, rows, panels * PANEL, WARPS / split),
            constants,
        }
    };
    tiles.map(shaping).into()
}

fn wgsl_shapings(matrix: &Matrix, rows: usize) -> Vec<Shaping<'static>> {
    const THREADS: usize = 64;
    let split = split(
        matrix.panels() * PANEL / 4 * rows.div_ceil(8),
        matrix.taps * matrix.width.div_ceil(8),
        THREADS,
    );
    let shaping = |rows: usize| {
        let constants = vec![("ROWS", rows.into()), ("SPLIT", split.into())];
        Shaping {
            threads: THREADS,
            grid: grid(matrix, rows, 4, THREADS / split),
            constants,
        }
    };
    [1, 8].map(shaping).into()
}
