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
    store_output(a, row, channel, formula(sum, 0.0f));
}
