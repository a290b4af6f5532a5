// A linear layer or a convolution of few rows, with the ops that are fused before and after it.
//
// A tile is `ROWS` rows of `PANELS` times 16 outputs. `SPLIT` warps share out a tile's inputs, and
// their partial sums are added at the end.

constexpr int WARPS = THREADS / 32;
constexpr int COLUMNS = 16 * PANELS;
constexpr int TILES_PER_GROUP = (OUTPUTS + COLUMNS - 1) / COLUMNS;
constexpr int TILES_PER_ROW = GROUPS * TILES_PER_GROUP;
using TileSums = Sums<PANELS, ROWS>;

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
                    load_inputs(inputs_of(a, windows[slot], tap_offset, group), first, x);
                    apply_norm(gains, x, squares[slot]);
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
        write_output(a, first_row + row, group * OUTPUTS + first_output + column, sum, up, squares);
    }
}
