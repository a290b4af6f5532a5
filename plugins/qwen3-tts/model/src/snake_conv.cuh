// What the codec's two kernels share: a causal convolution of snake(x), and the way out.
//
// A block makes one tile, of which each warp makes 32 rows of 32 outputs. The convolution has the
// first `CONV_TAPS` taps of the matrix.

constexpr int HALO = (CONV_TAPS - 1) * DILATION;
constexpr int WARPS = THREADS / 32;
constexpr int WARPS_ACROSS = TILE_CHANNELS / 32;
constexpr int ROWS_PER_WARP = (TILE_ROWS + HALO + WARPS - 1) / WARPS;
// These spare floats keep the rows that a warp reads in different banks of shared memory.
constexpr int PADDING = 4;

using WarpSums = Sums<2, 32>;

// A warp's part of a tile. Its row is counted from the tile's first.
struct WarpTile {
    int row;
    int output;
    bool has_work;
};

DEVICE WarpTile find_warp_tile(Tile tile) {
    const int warp = threadIdx.x / 32;
    const int row = warp / WARPS_ACROSS * 32;
    const int output = tile.channel + warp % WARPS_ACROSS * 32;
    return {row, output, output < OUTPUTS && row < tile.rows};
}

// The block activates 32 channels of its rows once, into shared memory, for all its taps and
// outputs.
DEVICE void convolve(const Args& a, Tile tile, WarpTile own, WarpSums& sums) {
    __shared__ __align__(16) float activated[WARPS * ROWS_PER_WARP][32 + PADDING];
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int x_row = first_row_of(a, a.x_view, tile.sequence);
    for (int first = 0; first < WIDTH; first += 32) {
        // The weights are asked for now, so that they arrive while the rows are activated.
        Weights<2> next = fetch_weights<2>(a, own.output, 0, first);
        const int channel = min(first + lane, WIDTH - 1);
        const float frequency = a.vectors[a.frequency + channel];
        const float gain = a.vectors[a.gain + channel];
        // The loop has no branch, so that its loads overlap.
#pragma unroll(TENSOR_CORES ? ROWS_PER_WARP : 4)
        for (int step = 0; step < ROWS_PER_WARP; step++) {
            const int row = step * WARPS + warp;
            const int index = tile.index + min(row - HALO, tile.rows - 1);
            const float* earlier =
                a.history + (HALO > 0 ? past(a, a.history_ring, tile.sequence, index) : 0);
            const float* x = index < 0 ? earlier : a.x + at(a.x_view, x_row + index);
            const float value = __ldg(x + channel);
            activated[row][lane] = first + lane < WIDTH ? snake(value, frequency, gain) : 0.0f;
        }
        __syncthreads();

#pragma unroll 1
        for (int tap = 0; tap < CONV_TAPS && own.has_work; tap++) {
            const Weights<2> weights = next;
            const bool has_next = tap + 1 < CONV_TAPS;
            // Without tensor cores, the sums leave no registers for a second set of weights.
            if (TENSOR_CORES && has_next) {
                next = fetch_weights<2>(a, own.output, tap + 1, first);
            }
            sums.add(weights, [&](int slot, float (&x)[8]) {
                load_eight(&activated[own.row + sums.row(slot) + tap * DILATION][lane % 4 * 8], x);
            });
            if (!TENSOR_CORES && has_next) {
                next = fetch_weights<2>(a, own.output, tap + 1, first);
            }
        }
        __syncthreads();
    }
}

// Adds the bias, and the residual if there is one, and writes a warp's outputs.
DEVICE void store(const Args& a, Tile tile, WarpTile own, const WarpSums& sums) {
    const int out_row = first_row_of(a, a.out_view, tile.sequence) + tile.index;
    const int residual_row = first_row_of(a, a.residual_view, tile.sequence) + tile.index;
    sums.each([&](int row, int output, float sum) {
        // Every lane loads, so that no load waits behind a branch.
        const int index = min(own.row + row, tile.rows - 1);
        const int channel = min(own.output + output, OUTPUTS - 1);
        sum += __ldg(a.vectors + a.bias + channel);
        if (ADDS) {
            sum += __ldg(a.residual + at(a.residual_view, residual_row + index) + channel);
        }
        if (own.output + output < OUTPUTS && own.row + row < tile.rows) {
            a.out[at(a.out_view, out_row + index) + channel] = sum;
        }
    });
}
