// One thread makes `ROWS` rows of one channel. The signal at twice the rate never leaves its registers.

KERNEL {
    constexpr int DOUBLED = 2 * ROWS + 10;
    const Tile tile = find_tile(a);
    const int channel = tile.channel + threadIdx.x % TILE_CHANNELS, offset = threadIdx.x / TILE_CHANNELS * ROWS;
    if (offset >= tile.rows || channel >= CHANNELS) return;
    const int first = tile.index + offset, rows = rows_of(a, a.x_view, tile.sequence);
    const int x_row = first_row_of(a, a.x_view, tile.sequence), out_row = first_row_of(a, a.out_view, tile.sequence);
    const float frequency = a.vectors[a.frequency + channel], gain = a.vectors[a.gain + channel];

    float taps[12], inputs[ROWS + 10], doubled[DOUBLED];
#pragma unroll
    for (int tap = 0; tap < 12; tap++) taps[tap] = a.vectors[a.low_pass + tap];
#pragma unroll
    for (int i = 0; i < ROWS + 10; i++)
        inputs[i] = __ldg(a.x + at(a.x_view, x_row + min(max(first - 5 + i, 0), rows - 1)) + channel);

        // Element `i` is row `2 * first - 5 + i` at twice the rate.
#pragma unroll
    for (int i = 0; i < DOUBLED; i++) {
        float sum = 0.0f;
#pragma unroll
        for (int tap = 0; tap < 6; tap++) sum = fmaf(inputs[i / 2 + tap], taps[10 + i % 2 - 2 * tap], sum);
        doubled[i] = snake(2.0f * sum, frequency, gain);
    }
#pragma unroll
    for (int i = 4; i >= 0; i--) doubled[i] = 2 * first - 5 + i < 0 ? doubled[i + 1] : doubled[i];
#pragma unroll
    for (int i = 7; i < DOUBLED; i++) doubled[i] = 2 * first - 5 + i >= 2 * rows ? doubled[i - 1] : doubled[i];

#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        float sum = 0.0f;
#pragma unroll
        for (int tap = 0; tap < 12; tap++) sum = fmaf(doubled[2 * row + tap], taps[tap], sum);
        if (first + row < rows) a.out[at(a.out_view, out_row + first + row) + channel] = sum;
    }
}
