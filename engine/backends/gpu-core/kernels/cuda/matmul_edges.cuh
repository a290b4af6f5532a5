// What both matmul kernels do before and after they multiply: find a row's inputs, and finish an
// output.

constexpr int CHUNKS = TAPS * CHUNKS_PER_TAP;
// A gate's two halves are interleaved in the matrix, so two sums make one channel.
constexpr int OUTPUTS_PER_CHANNEL = GATED ? 2 : 1;

// Loads eight inputs from `first` on. Inputs beyond the width are zero.
DEVICE void load_inputs(const float* row, int first, float (&x)[8]) {
    if (ALIGNED && (WIDTH % 32 == 0 || first < WIDTH)) {
        return load_eight(row + first, x);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x[i] = !ALIGNED && first + i < WIDTH ? row[first + i] : 0.0f;
    }
}

// What an output row reads: the row of `x` under its first tap, and that row's index in its
// sequence.
struct Window {
    int row;
    int index;
    int sequence;
};

DEVICE Window window_of(const Args& a, int row) {
    if (TAPS == 1 && STRIDE == 1) {
        return {row, 0, 0};
    }
    const Place place = place_of(a, a.out_view, row);
    const int index = place.index * STRIDE - HISTORY;
    return {first_row_of(a, a.x_view, place.sequence) + index, index, place.sequence};
}

// The inputs of one group, `tap_offset` rows into a window.
DEVICE const float* inputs_of(const Args& a, Window window, int tap_offset, int group) {
    if (HISTORY > 0 && window.index + tap_offset < 0) {
        const int row = past(a, a.history_ring, window.sequence, window.index + tap_offset);
        return a.history + row + group * WIDTH;
    }
    return a.x + at(a.x_view, window.row + tap_offset) + group * WIDTH;
}

// Adds eight inputs to the norm's sum of squares, and then applies the norm's gains to them.
DEVICE void apply_norm(const float (&gains)[8], float (&x)[8], float& squares) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        if (NORMED) {
            squares = fmaf(x[i], x[i], squares);
        }
        if (HAS_GAIN) {
            x[i] *= gains[i];
        }
    }
}

// Applies the norm's divisor, the bias, the activation or gate, the factors and the residual.
// `output` counts over all groups, and `up` is the sum of the output after it.
DEVICE void write_output(const Args& a, int row, int output, float sum, float up, float squares) {
    const int channel = output / OUTPUTS_PER_CHANNEL;
    const float inverse_rms = NORMED ? rsqrtf(fmaf(squares, 1.0f / WIDTH, EPSILON)) : 1.0f;
    const float bias = HAS_BIAS ? a.vectors[a.bias + channel] : 0.0f;
    const float up_bias = HAS_UP_BIAS ? a.vectors[a.up_bias + channel] : 0.0f;
    const float value = formula(fmaf(sum, inverse_rms, bias), fmaf(up, inverse_rms, up_bias));
    store_output(a, row, channel, value);
}
