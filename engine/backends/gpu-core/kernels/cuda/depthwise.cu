// A convolution whose outputs each read one input channel, with the bias, activation, scale and
// residual after it.

KERNEL {
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const Place place = place_of(a, a.out_view, row);
    const int first_row = first_row_of(a, a.x_view, place.sequence);
    float sum = HAS_BIAS ? a.vectors[a.bias + channel] : 0.0f;
    for (int tap = 0; tap < TAPS; tap++) {
        const int index = place.index * STRIDE + tap * DILATION - HISTORY;
        const float* source = index < 0 ? a.history + past(a, a.history_ring, place.sequence, index)
                                        : a.x + at(a.x_view, first_row + index);
        sum = fmaf(a.vectors[a.taps + channel * TAPS + tap], source[channel / OUTPUTS_PER_INPUT],
                   sum);
    }
    float value = formula(sum, 0.0f);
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
