//! Linear layers and convolutions.

use descant_backend::fuse::Step;
use plugin_api::op::{Conv1d, Op};

use super::builder::LaunchBuilder;
use super::lowering::Lowering;
use super::matmul_tiles::{INPUTS_PER_LOAD, MatmulShape};
use crate::device::{Language, VECTOR_WORDS};
use crate::formula::unary_formula;
use crate::kernel::{Access, Element, kernel_file};
use crate::pack::Matrix;
use crate::plan::View;

/// A convolution, with the ops that are fused before and after it.
struct FusedConv<'a> {
    step: &'a Step,
    conv: Conv1d,
    x: &'a View,
    out: &'a View,
    factors: Option<View>,
    residual: Option<View>,
}

impl FusedConv<'_> {
    /// Declares what `matmul` and `depthwise` share, for `channels` outputs from `first` on.
    fn bind<'a, 'b>(
        &self,
        kernel: LaunchBuilder<'a, 'b>,
        first: usize,
        channels: usize,
    ) -> LaunchBuilder<'a, 'b> {
        let mut formula = self.step.activation.map_or("x".into(), unary_formula);
        if self.step.gated {
            formula += " * y";
        }
        let narrow = |view: &View| view.narrow(first, channels);
        let factors = self.factors.as_ref().map(narrow);
        let residual = self.residual.as_ref().map(narrow);
        kernel
            .output(&self.out.narrow(first, channels))
            .history(self.conv.history, self.step.node, self.x, Access::Read)
            .constant("STRIDE", self.conv.stride)
            .constant("DILATION", self.conv.dilation)
            .vector_from("bias", self.conv.bias, first)
            .formula(formula)
            .vector_from("scale", self.step.scale, first)
            .optional_input("factors", factors.as_ref(), Element::F32)
            .optional_input("residual", residual.as_ref(), Element::F32)
    }
}

impl Lowering<'_> {
    pub fn linear_or_conv(&mut self, op: &Op, step: &Step, x: &View, out: &View) {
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
            _ => unreachable!("the op is neither a linear layer nor a convolution"),
        };
        let mut matrix = Matrix::new(self.model, conv.weight, conv.groups, self.format);
        let fused = FusedConv {
            step,
            conv,
            x,
            out,
            factors: step.factors.map(|factors| self.view(factors)),
            residual: step.residual.map(|residual| self.view(residual)),
        };
        if conv.groups > 1 && matrix.width == 1 {
            self.depthwise(&matrix, &fused);
        } else {
            matrix.gated = step.gated;
            for part in matrix.split(self.device.max_buffer) {
                self.matmul(&part, &fused);
            }
        }
        self.update_history(conv.history, step.node, x);
    }

    fn depthwise(&mut self, matrix: &Matrix, fused: &FusedConv) {
        let channels = fused.out.shape.channels;
        let kernel = self
            .kernel("depthwise")
            .file(kernel_file!(header "epilogue"))
            .file(kernel_file!("depthwise"))
            .input("x", fused.x);
        fused
            .bind(kernel, 0, channels)
            .constant("TAPS", matrix.taps)
            .constant("OUTPUTS_PER_INPUT", matrix.outputs.len())
            .vector("taps", fused.conv.weight)
            .launch_threads(channels);
    }

    fn matmul(&mut self, matrix: &Matrix, fused: &FusedConv) {
        let FusedConv { step, x, out, .. } = *fused;
        let outputs_per_channel = if step.gated { 2 } else { 1 };
        let first = matrix.outputs.start / outputs_per_channel;
        let channels = matrix.groups * matrix.outputs.len() / outputs_per_channel;
        let up_bias = if step.gated { fused.conv.bias } else { None };
        let is_aligned = matrix.width.is_multiple_of(INPUTS_PER_LOAD)
            && x.start.offset.is_multiple_of(VECTOR_WORDS)
            && x.stride.is_multiple_of(VECTOR_WORDS);
        let shape = MatmulShape {
            matrix,
            min_rows: self.min_rows[out.class],
            has_many_rows: self.has_many_rows(),
            is_aligned,
        };
        let configs = match self.device.language {
            Language::Cuda => shape.cuda_configs(self.uses_tensor_cores(matrix)),
            Language::Wgsl => shape.wgsl_configs(),
        };
        let element = match self.device.language {
            Language::Cuda => Element::F32,
            Language::Wgsl => Element::F32x4,
        };
        let kernel = self
            .kernel("matmul")
            .matrix(matrix)
            .file(kernel_file!(header "epilogue"))
            .file(kernel_file!(header "matmul_edges"))
            .value("x", x, element, Access::Read);
        fused
            .bind(kernel, first, channels)
            .constant("GROUPS", matrix.groups)
            .constant("ALIGNED", is_aligned)
            .constant("NORMED", step.norm.is_some())
            .constant("EPSILON", step.norm.map_or(0.0, |norm| norm.eps))
            .vector("gain", step.norm.and_then(|norm| norm.weight))
            .constant("GATED", step.gated)
            .vector_from("up_bias", up_bias, out.shape.channels + first)
            .launch_one_of(&configs);
    }
}
