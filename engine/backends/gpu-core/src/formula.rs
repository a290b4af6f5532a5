//! Elementwise functions as expressions that mean the same in CUDA C and in WGSL.

use plugin_api::op::{Binary, Unary};

/// The function applied to `x`. The kernels' prelude defines the names.
pub(crate) fn unary_formula(function: Unary) -> String {
    match function {
        Unary::Silu => "silu(x)".into(),
        Unary::Gelu => "gelu(x)".into(),
        Unary::GeluTanh => "gelu_tanh(x)".into(),
        Unary::LeakyRelu(slope) => format!("leaky_relu(x, {slope:e}f)"),
        Unary::Elu => "elu(x)".into(),
        Unary::Mish => "mish(x)".into(),
        Unary::Tanh => "hyperbolic_tangent(x)".into(),
        Unary::Sigmoid => "sigmoid(x)".into(),
        Unary::Exp => "exponential(x)".into(),
        Unary::Sin => "sine(x)".into(),
        Unary::Sqrt => "square_root(x)".into(),
        Unary::Affine { scale, shift } => format!("(x * ({scale:e}f) + ({shift:e}f))"),
        Unary::Clamp { min, max } => format!("bounded(x, {min:e}f, {max:e}f)"),
    }
}

/// The function applied to `x` and `y`.
pub(crate) fn binary_formula(function: Binary) -> &'static str {
    match function {
        Binary::Add => "x + y",
        Binary::Sub => "x - y",
        Binary::Mul => "x * y",
        Binary::Div => "x / y",
    }
}
