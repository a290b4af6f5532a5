// x + pointwise(snake(conv(snake(x)))). A tile has all the channels of its rows, so the first
// convolution's output stays in shared memory. The matrix's last tap is the pointwise convolution.

KERNEL {
    __shared__ __align__(16) float inner[TILE_ROWS][TILE_CHANNELS + PADDING];
    const Tile tile = find_tile(a);
    if (tile.rows == 0) {
        return;
    }
    const WarpTile own = find_warp_tile(tile);
    WarpSums inner_sums;
    convolve(a, tile, own, inner_sums);
    inner_sums.each([&](int row, int output, float sum) {
        const int channel = min(own.output + output, OUTPUTS - 1);
        const float bias = __ldg(a.vectors + a.inner_bias + channel);
        const float frequency = __ldg(a.vectors + a.inner_frequency + channel);
        const float gain = __ldg(a.vectors + a.inner_gain + channel);
        const float value = snake(sum + bias, frequency, gain);
        inner[own.row + row][own.output + output] = own.output + output < OUTPUTS ? value : 0.0f;
    });
    __syncthreads();
    if (!own.has_work) {
        return;
    }

    WarpSums sums;
#pragma unroll 1
    for (int first = 0; first < WIDTH; first += 32) {
        const Weights<2> weights = fetch_weights<2>(a, own.output, CONV_TAPS, first);
        sums.add(weights, [&](int slot, float (&x)[8]) {
            load_eight(&inner[own.row + sums.row(slot)][first + threadIdx.x % 4 * 8], x);
        });
    }
    store(a, tile, own, sums);
}
