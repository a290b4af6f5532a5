// One thread makes one sample, from the frames that cover it. A row of the output is one hop.

KERNEL {
    constexpr int BINS = SIZE / 2 + 1, BEFORE = SIZE / CHANNELS - 1;
    // `sinf` would use the stack, for the huge angles that it must allow for.
    constexpr float PER_PI = 0.31830989f;
    const Tile tile = find_tile(a);
    const int row = threadIdx.x / TILE_CHANNELS, column = tile.channel + threadIdx.x % TILE_CHANNELS;
    if (row >= tile.rows || column >= CHANNELS) return;
    const auto row_of = [&](View view, int index) { return at(view, first_row_of(a, view, tile.sequence) + index); };

    float sum = 0.0f, weight = 0.0f;
    for (int back = BEFORE; back >= 0; back--) {
        const int index = tile.index + row - back, sample = back * CHANNELS + column;
        const float* frame =
            index < 0 ? a.earlier + row_of(a.earlier_view, index + BEFORE) : a.frames + row_of(a.frames_view, index);
        if (frame[2 * BINS] == 0.0f) continue;
        float wave = 0.0f;
        for (int bin = 0; bin < BINS; bin++) {
            const float magnitude = exponential(bounded(frame[bin], -3e38f, 4.6051702f));
            const float half_turns = PER_PI * sinpif(PER_PI * frame[BINS + bin]) + 2.0f / SIZE * (bin * sample % SIZE);
            // All but the first bin and the last stand for their mirror images too.
            wave += (bin % (BINS - 1) == 0 ? 1.0f : 2.0f) * magnitude * cospif(half_turns);
        }
        const float window = a.window[row_of(a.window_view, back) + column];
        sum += window * wave / SIZE, weight += window * window;
    }
    a.out[row_of(a.out_view, tile.index + row) + column] = sum / fmaxf(weight, 1e-11f);
}
