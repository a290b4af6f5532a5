//! One kernel launch: an op, with the ops that were fused into it.

use plugin_api::op::{Norm, RopeStyle, Snake, Unary};
use plugin_api::{Value, WeightId};

/// An op and its fused neighbours. The fields from `snake` to `second_residual` belong to a matmul,
/// and are listed in the order in which they apply.
#[derive(Clone, Debug)]
pub struct Step {
    /// The node whose op the step runs.
    pub node: usize,
    /// One of [`Program::customs`](crate::Program::customs), whose kernel runs in place of the op.
    pub kernel: Option<usize>,
    /// The values that the op reads. Those of the fused ops are not among them.
    pub inputs: Vec<Value>,
    /// The value that the step writes, which is that of the last fused op.
    pub output: Value,
    /// A snake activation of the input.
    pub snake: Option<Snake>,
    /// A function of each element of the input. A step never has both this and a snake.
    pub input_activation: Option<Unary>,
    /// The rows of zeros before and after each sequence's input, once it has been activated.
    pub padding: [usize; 2],
    /// An RMSNorm of each whole row of the input.
    pub norm: Option<Norm>,
    /// A function of each output, after the bias.
    pub activation: Option<Unary>,
    /// Whether the activation is of the first half of the outputs, and multiplies the second half.
    pub gated: bool,
    /// A factor for each output channel.
    pub scale: Option<WeightId>,
    /// One row for each sequence, which multiplies all its rows. A norm may have this too.
    pub factors: Option<Value>,
    /// A value of the output's shape that is added to the output.
    pub residual: Option<Value>,
    /// Another such value, which is added after `residual`.
    pub second_residual: Option<Value>,
    /// One row for each sequence, which a norm adds to all its rows after the `factors`.
    pub shifts: Option<Value>,
    /// What an attention op first does to its queries and keys.
    pub rope: Option<Rope>,
}

/// What attention does to every head of its queries and keys.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    /// The RMSNorms before the rotation: that of the queries, then that of the keys.
    pub norms: [Option<Norm>; 2],
    /// Which two channels are rotated together.
    pub style: RopeStyle,
    /// The cosines and sines for each row.
    pub angles: Value,
}

impl Step {
    /// A step into which nothing is fused.
    pub(super) fn unfused(node: usize, inputs: &[Value]) -> Self {
        Self {
            node,
            kernel: None,
            inputs: inputs.into(),
            output: Value(node),
            snake: None,
            input_activation: None,
            padding: [0; 2],
            norm: None,
            activation: None,
            gated: false,
            scale: None,
            factors: None,
            residual: None,
            second_residual: None,
            shifts: None,
            rope: None,
        }
    }

    /// Every value that the step reads: its inputs, and then those of the fused ops.
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        let angles = self.rope.map(|rope| rope.angles);
        let fused_inputs = [
            self.factors,
            self.shifts,
            self.residual,
            self.second_residual,
            angles,
        ];
        self.inputs
            .iter()
            .copied()
            .chain(fused_inputs.into_iter().flatten())
    }
}
