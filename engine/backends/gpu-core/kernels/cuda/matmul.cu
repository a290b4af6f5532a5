// A linear layer or a convolution, with the RMSNorm before it, and the bias, activation or gate,
// scale and residual after it.
//
// A tile is `ROWS` rows of `PANELS` times 16 outputs. `SPLIT` warps share out a tile's inputs, and
// their partial sums are added at the end.

constexpr int WARPS = THREADS / 32;
constexpr int COLUMNS = 16 * PANELS;
constexpr int CHUNKS = TAPS * CHUNKS_PER_TAP;
constexpr int TILES_PER_GROUP = (OUTPUTS + COLUMNS - 1) / COLUMNS;
constexpr int TILES_PER_ROW = GROUPS * TILES_PER_GROUP;
using TileSums = Sums<PANELS, ROWS>;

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

KERNEL {
    __shared__ float partial_sums[WARPS][ROWS][COLUMNS + 1];
    __shared__ float partial_squares[WARPS][ROWS];
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int total = total_rows(a, a.out_view);
    const int first_tile = blockIdx.x * (WARPS / SPLIT);
    const int tile = first_tile + warp / SPLIT;
    if (first_tile / TILES_PER_ROW * ROWS >= total) {
        return;
    }
    const int first_row = tile / TILES_PER_ROW * ROWS;
    const int group = tile % TILES_PER_ROW / TILES_PER_GROUP;
    const int first_output = tile % TILES_PER_GROUP * COLUMNS;

    if (first_row < total) {
        TileSums sums;
        Window windows[TileSums::SLOTS];
        float squares[TileSums::SLOTS] = {};
#pragma unroll
        for (int slot = 0; slot < TileSums::SLOTS; slot++) {
            windows[slot] = window_of(a, min(first_row + sums.row(slot), total - 1));
        }
        const int packed_output = group * ((OUTPUTS + 15) / 16 * 16) + first_output;
#pragma unroll 1
        for (int first_chunk = warp % SPLIT; first_chunk < CHUNKS; first_chunk += SPLIT * DEPTH) {
            // With few rows, the latency of these loads bounds the kernel, so `DEPTH` loads are in
            // flight at once.
            Weights<PANELS> weights[DEPTH];
#pragma unroll
            for (int step = 0; step < DEPTH; step++) {
                const int chunk = min(first_chunk + step * SPLIT, CHUNKS - 1);
                weights[step] = fetch_weights<PANELS>(a, packed_output, chunk / CHUNKS_PER_TAP,
                                                      chunk % CHUNKS_PER_TAP * 32);
            }
#pragma unroll
            for (int step = 0; step < DEPTH; step++) {
                const int chunk = first_chunk + step * SPLIT;
                if (CHUNKS % (SPLIT * DEPTH) != 0 && chunk >= CHUNKS) {
                    break;
                }
                const int tap_offset = chunk / CHUNKS_PER_TAP * DILATION;
                const int first = chunk % CHUNKS_PER_TAP * 32 + lane % 4 * 8;
                float gains[8];
                if (HAS_GAIN) {
                    load_inputs(a.vectors + a.gain, first, gains);
                }
                sums.add(weights[step], [&](int slot, float (&x)[8]) {
                    const Window window = windows[slot];
                    const float* row = HISTORY > 0 && window.index + tap_offset < 0
                                           ? a.history + past(a, a.history_ring, window.sequence,
                                                              window.index + tap_offset)
                                           : a.x + at(a.x_view, window.row + tap_offset);
                    load_inputs(row + group * WIDTH, first, x);
#pragma unroll
                    for (int i = 0; i < 8; i++) {
                        if (NORMED) {
                            squares[slot] = fmaf(x[i], x[i], squares[slot]);
                        }
                        if (HAS_GAIN) {
                            x[i] *= gains[i];
                        }
                    }
                });
            }
        }
        sums.each([&](int row, int column, float sum) { partial_sums[warp][row][column] = sum; });
#pragma unroll
        for (int slot = 0; slot < TileSums::SLOTS && NORMED; slot++) {
            partial_squares[warp][sums.row(slot)] = sum_across<4>(squares[slot]);
        }
    }
    __syncthreads();

    // A gate's two halves are interleaved in the matrix, so two sums make one channel.
    constexpr int OUTPUTS_PER_CHANNEL = GATED ? 2 : 1;
    constexpr int RESULTS = COLUMNS / OUTPUTS_PER_CHANNEL;
    for (int cell = threadIdx.x % (32 * SPLIT); cell < ROWS * RESULTS; cell += 32 * SPLIT) {
        const int row = cell / RESULTS;
        const int column = cell % RESULTS * OUTPUTS_PER_CHANNEL;
        if (first_row + row >= total || first_output + column >= OUTPUTS) {
            continue;
        }
        float sum = 0.0f;
        float up = 0.0f;
        float squares = 0.0f;
#pragma unroll
        for (int part = 0; part < SPLIT; part++) {
            const int member = warp / SPLIT * SPLIT + part;
            sum += partial_sums[member][row][column];
            if (GATED) {
                up += partial_sums[member][row][column + 1];
            }
            if (NORMED) {
                squares += partial_squares[member][row];
            }
        }
        const int channel = (group * OUTPUTS + first_output + column) / OUTPUTS_PER_CHANNEL;
        const float inverse_rms = NORMED ? rsqrtf(fmaf(squares, 1.0f / WIDTH, EPSILON)) : 1.0f;
        const float bias = HAS_BIAS ? a.vectors[a.bias + channel] : 0.0f;
        const float up_bias = HAS_UP_BIAS ? a.vectors[a.up_bias + channel] : 0.0f;
        float value = formula(fmaf(sum, inverse_rms, bias), fmaf(up, inverse_rms, up_bias));
        if (HAS_SCALE) {
            value *= a.vectors[a.scale + channel];
        }
        if (HAS_RESIDUAL) {
            value += a.residual[at(a.residual_view, first_row + row) + channel];
        }
        a.out[at(a.out_view, first_row + row) + channel] = value;
    }
}
