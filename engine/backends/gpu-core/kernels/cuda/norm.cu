// RMSNorm or LayerNorm. A warp takes one run of `WIDTH` channels.

KERNEL {
    constexpr int RUNS = CHANNELS / WIDTH;
    const int run = element() / 32, lane = threadIdx.x % 32, row = run / RUNS, first = run % RUNS * WIDTH;
    if (row >= total_rows(a, a.out_view)) return;
    const float* x = a.x + at(a.x_view, row) + first;
    float mean = 0.0f, squares = 0.0f;
    if (CENTRED) {
        for (int i = lane; i < WIDTH; i += 32) mean += x[i];
        mean = sum_across(mean) / WIDTH;
    }
    for (int i = lane; i < WIDTH; i += 32) squares = fmaf(x[i] - mean, x[i] - mean, squares);
    const float factor = rsqrtf(sum_across(squares) / WIDTH + EPSILON);
    for (int i = lane; i < WIDTH; i += 32) {
        const float value = (x[i] - mean) * factor * (HAS_GAIN ? a.vectors[a.gain + i] : 1.0f);
        a.out[at(a.out_view, row) + first + i] = value + (HAS_BIAS ? a.vectors[a.bias + i] : 0.0f);
    }
}
