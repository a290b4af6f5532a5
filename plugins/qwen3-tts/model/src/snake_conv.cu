// residual + conv(snake(x)). A block activates 32 channels of its rows once, into shared memory, for all its taps and
// outputs.

constexpr int HALO = (TAPS - 1) * DILATION;
constexpr int WARPS = THREADS / 32, WARPS_ACROSS = TILE_CHANNELS / 32;
constexpr int ROWS_PER_WARP = (TILE_ROWS + HALO + WARPS - 1) / WARPS;

KERNEL {
    // The four spare floats keep the rows that a warp reads in different banks.
    __shared__ __align__(16) float activated[WARPS * ROWS_PER_WARP][32 + 4];
    const Tile tile = find_tile(a);
    if (tile.rows == 0) return;

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int first_output = tile.channel + warp % WARPS_ACROSS * 32, first_row = warp / WARPS_ACROSS * 32;
    const bool has_work = first_output < OUTPUTS && first_row < tile.rows;
    const int x_row = first_row_of(a, a.x_view, tile.sequence);
    Sums<2, 32> sums;

    for (int first = 0; first < WIDTH; first += 32) {
        // Asked for now, so that they arrive while the rows are activated.
        Weights<2> next = fetch_weights<2>(a, first_output, 0, first);
        const int channel = min(first + lane, WIDTH - 1);
        const float frequency = a.vectors[a.frequency + channel], gain = a.vectors[a.gain + channel];
#pragma unroll(TENSOR_CORES ? ROWS_PER_WARP : 4)
        for (int step = 0; step < ROWS_PER_WARP; step++) {
            // With no branch, so that the loads overlap.
            const int row = step * WARPS + warp, index = tile.index + min(row - HALO, tile.rows - 1);
            const float* earlier = a.history + (HALO > 0 ? past(a, a.history_ring, tile.sequence, index) : 0);
            const float value = __ldg((index < 0 ? earlier : a.x + at(a.x_view, x_row + index)) + channel);
            activated[row][lane] = first + lane < WIDTH ? snake(value, frequency, gain) : 0.0f;
        }
        __syncthreads();

#pragma unroll 1
        for (int tap = 0; tap < TAPS && has_work; tap++) {
            const Weights<2> weights = next;
            // Without tensor cores the sums leave no registers for a second set.
            if (TENSOR_CORES && tap + 1 < TAPS) next = fetch_weights<2>(a, first_output, tap + 1, first);
            sums.add(weights, [&](int slot, float (&x)[8]) {
                load_eight(&activated[first_row + sums.row(slot) + tap * DILATION][lane % 4 * 8], x);
            });
            if (!TENSOR_CORES && tap + 1 < TAPS) next = fetch_weights<2>(a, first_output, tap + 1, first);
        }
        __syncthreads();
    }

    if (!has_work) return;
    const int out_row = first_row_of(a, a.out_view, tile.sequence) + tile.index;
    const int residual_row = first_row_of(a, a.residual_view, tile.sequence) + tile.index;
    sums.each([&](int row, int output, float sum) {
        // Every lane loads, so that no load waits behind a branch.
        const int index = min(first_row + row, tile.rows - 1), channel = min(first_output + output, OUTPUTS - 1);
        sum += __ldg(a.vectors + a.bias + channel);
        if (ADDS) sum += __ldg(a.residual + at(a.residual_view, residual_row + index) + channel);
        if (first_output + output < OUTPUTS && first_row + row < tile.rows)
            a.out[at(a.out_view, out_row + index) + channel] = sum;
    });
}
