// The last fused ops of a matmul or a depthwise convolution.

// Applies the scale, the sequence's factors and the residual to an activated output, and stores it.
DEVICE void store_output(const Args& a, int row, int channel, float value) {
    if (HAS_SCALE) {
        value *= a.vectors[a.scale + channel];
    }
    if (HAS_FACTORS) {
        const int factors_row = beside(a, a.factors_view, a.out_view, row);
        value *= a.factors[at(a.factors_view, factors_row) + channel];
    }
    if (HAS_RESIDUAL) {
        value += a.residual[at(a.residual_view, row) + channel];
    }
    a.out[at(a.out_view, row) + channel] = value;
}
