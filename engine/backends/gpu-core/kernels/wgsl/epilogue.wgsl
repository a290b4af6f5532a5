// The last fused ops of a matmul or a depthwise convolution.

// Applies the scale, the sequence's factors and the residual to an activated output, and stores it.
fn store_output(row: i32, channel: i32, activated: f32) {
    var value = activated;
    if HAS_SCALE {
        value *= vectors[a.scale + channel];
    }
    if HAS_FACTORS {
        value *= factors[at(a.factors_view, beside(a.factors_view, a.out_view, row)) + channel];
    }
    if HAS_RESIDUAL {
        value += residual[at(a.residual_view, row) + channel];
    }
    out[at(a.out_view, row) + channel] = value;
}
