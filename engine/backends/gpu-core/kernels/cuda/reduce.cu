// A sum, mean, maximum or arg max, over a row's channels or a sequence's rows. A warp makes one
// result.

// The first of equal values wins. A NaN always wins, so that a reduction never hides one.
DEVICE void keep_larger(float& best, int& best_index, float value, int index) {
    if (value > best || value != value || (value == best && index < best_index)) {
        best = value;
        best_index = index;
    }
}

KERNEL {
    const int result = element() / 32;
    const int lane = threadIdx.x % 32;
    const int row = result / CHANNELS;
    const int channel = result % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const int sequence = OVER_ROWS ? place_of(a, a.out_view, row).sequence : 0;
    const float* x =
        a.x + at(a.x_view, OVER_ROWS ? first_row_of(a, a.x_view, sequence) : row) + channel;
    const int count = OVER_ROWS ? rows_of(a, a.x_view, sequence) : a.x_view.channels;
    const int step = OVER_ROWS ? a.x_view.stride : 1;

    float sum = 0.0f;
    float best = x[0];
    int best_index = 0;
    for (int i = lane; i < count; i += 32) {
        sum += x[i * step];
        keep_larger(best, best_index, x[i * step], i);
    }
    if (FINDS_MAX) {
        for (int other = 16; other > 0; other /= 2) {
            const float value = __shfl_xor_sync(~0u, best, other);
            keep_larger(best, best_index, value, __shfl_xor_sync(~0u, best_index, other));
        }
    } else {
        best = sum_across(sum) / (MEAN ? count : 1);
    }
    if (lane == 0) {
        a.out[at(a.out_view, row) + channel] = GIVES_INDEX ? best_index : __float_as_uint(best);
    }
}
