// RMSNorm or LayerNorm, with the modulation after it. A warp normalises one group of `WIDTH`
// channels.

KERNEL {
    constexpr int GROUPS_PER_ROW = CHANNELS / WIDTH;
    const int group = element() / 32;
    const int lane = threadIdx.x % 32;
    const int row = group / GROUPS_PER_ROW;
    const int first = group % GROUPS_PER_ROW * WIDTH;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const float* x = a.x + at(a.x_view, row) + first;
    float mean = 0.0f;
    float squares = 0.0f;
    if (CENTRED) {
        for (int i = lane; i < WIDTH; i += 32) {
            mean += x[i];
        }
        mean = sum_across(mean) / WIDTH;
    }
    for (int i = lane; i < WIDTH; i += 32) {
        squares = fmaf(x[i] - mean, x[i] - mean, squares);
    }
    const float inverse_rms = rsqrtf(sum_across(squares) / WIDTH + EPSILON);
    const int factors_row = HAS_FACTORS ? beside(a, a.factors_view, a.out_view, row) : 0;
    const int shifts_row = HAS_SHIFTS ? beside(a, a.shifts_view, a.out_view, row) : 0;
    for (int i = lane; i < WIDTH; i += 32) {
        float value = (x[i] - mean) * inverse_rms * (HAS_GAIN ? a.vectors[a.gain + i] : 1.0f);
        value += HAS_BIAS ? a.vectors[a.bias + i] : 0.0f;
        if (HAS_FACTORS) {
            value *= a.factors[at(a.factors_view, factors_row) + first + i];
        }
        if (HAS_SHIFTS) {
            value += a.shifts[at(a.shifts_view, shifts_row) + first + i];
        }
        a.out[at(a.out_view, row) + first + i] = value;
    }
}
