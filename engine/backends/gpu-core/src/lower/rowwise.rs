//! The ops that are one launch with no matrix: activations, norms, reductions, RoPE and sampling.

use descant_backend::fuse::Step;
use plugin_api::WeightId;
use plugin_api::op::{Axis, Norm, Op, Reduction, RopeStyle};

use super::lowering::Lowering;
use crate::formula::{binary_formula, unary_formula};
use crate::kernel::{Access, Element, kernel_file};
use crate::plan::{Grid, View};

/// The sampler has one thread for each bin of its radix search.
const SAMPLER_THREADS: usize = 256;

impl Lowering<'_> {
    pub fn elementwise(&mut self, op: &Op, inputs: &[View], out: &View) {
        let channels = out.shape.channels;
        let mut y = None;
        let mut snake = None;
        let formula = match op {
            Op::Unary(function) => unary_formula(*function),
            Op::Binary(function) => {
                y = Some(inputs[1].clone());
                binary_formula(*function).into()
            }
            Op::Glu(function) => {
                y = Some(inputs[0].narrow(channels, channels));
                unary_formula(*function) + " * y"
            }
            Op::Snake(weights) => {
                snake = Some(weights);
                "x".into()
            }
            _ => unreachable!("the op is not elementwise"),
        };
        self.kernel("elementwise")
            .file(kernel_file!("elementwise"))
            .input("x", &inputs[0])
            .output(out)
            .formula(formula)
            .optional_input("y", y.as_ref(), Element::F32)
            .vector("frequency", snake.map(|snake| snake.frequency))
            .vector("gain", snake.map(|snake| snake.gain))
            .launch_threads(channels);
    }

    pub fn norm(&mut self, norm: &Norm, step: &Step, x: &View, out: &View) {
        let factors = step.factors.map(|factors| self.view(factors));
        let shifts = step.shifts.map(|shifts| self.view(shifts));
        self.kernel("norm")
            .file(kernel_file!("norm"))
            .input("x", x)
            .output(out)
            .constant("WIDTH", norm.width)
            .constant("CENTRED", norm.centred)
            .constant("EPSILON", norm.eps)
            .vector("gain", norm.weight)
            .vector("bias", norm.bias)
            .optional_input("factors", factors.as_ref(), Element::F32)
            .optional_input("shifts", shifts.as_ref(), Element::F32)
            .launch_warps(out.shape.channels / norm.width);
    }

    pub fn reduce(&mut self, how: Reduction, over: Axis, x: &View, out: &View) {
        self.kernel("reduce")
            .file(kernel_file!("reduce"))
            .input("x", x)
            .output_as(out, Element::U32)
            .constant("OVER_ROWS", over == Axis::Rows)
            .constant("MEAN", how == Reduction::Mean)
            .constant(
                "FINDS_MAX",
                matches!(how, Reduction::Max | Reduction::ArgMax),
            )
            .constant("GIVES_INDEX", how == Reduction::ArgMax)
            .launch_warps(out.shape.channels);
    }

    pub fn positions(&mut self, node: usize, out: &View) {
        let starts = self.first_positions(node);
        self.kernel("positions")
            .file(kernel_file!("positions"))
            .output(out)
            .list("starts", Some(starts))
            .launch_threads(1);
    }

    /// `columns` is where the vectors hold the column of `positions` that each frequency uses.
    pub fn angles(&mut self, frequencies: WeightId, columns: usize, positions: &View, out: &View) {
        self.kernel("angles")
            .file(kernel_file!("angles"))
            .input("positions", positions)
            .output(out)
            .vector("frequencies", frequencies)
            .vector_at("columns", Some(columns))
            .launch_threads(out.shape.channels);
    }

    pub fn rope(&mut self, heads: usize, style: RopeStyle, x: &View, angles: &View, out: &View) {
        self.kernel("rope")
            .file(kernel_file!("rope"))
            .input("x", x)
            .input("angles", angles)
            .output(out)
            .constant("HEADS", heads)
            .constant("HEAD_SIZE", angles.shape.channels)
            .constant("ADJACENT", style == RopeStyle::Adjacent)
            .launch_threads(out.shape.channels);
    }

    pub fn sample(&mut self, inputs: &[View], out: &View) {
        let sort_keys = self.temporary(out.class, inputs[0].shape);
        self.kernel("sample")
            .faults()
            .file(kernel_file!("sample"))
            .output(out)
            .constant("VOCABULARY", sort_keys.shape.channels)
            .input("logits", &inputs[0])
            .input("settings", &inputs[1])
            .input("draw", &inputs[2])
            .optional_input("penalised", inputs.get(3), Element::I32)
            .optional_input("forbidden", inputs.get(4), Element::I32)
            .value("keys", &sort_keys, Element::U32, Access::ReadWrite)
            .launch(SAMPLER_THREADS, Grid::per_row(1, 1));
    }
}
