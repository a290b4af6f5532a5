// A linear layer or a convolution of many rows, on tensor cores. It gives the bits of `matmul`.
//
// A block makes `ROWS` rows of `COLUMNS` outputs, of which each warp makes `WARP_ROWS` by
// `WARP_COLUMNS`. Each step takes one chunk of 32 inputs. The chunk's inputs and weights are copied
// to shared memory `STAGES - 1` steps ahead, so each is loaded once for the whole block.
//
// `matmul` deals the chunks out to `SPLIT` warps, and then adds their sums. Here the steps take
// those shares one after another, which keeps the order of every addition.

constexpr int WARP_PANELS = WARP_COLUMNS / 16;
constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS;
constexpr int TILES_PER_GROUP = (OUTPUTS + COLUMNS - 1) / COLUMNS;
constexpr int TILES_PER_ROW = GROUPS * TILES_PER_GROUP;
constexpr int PANELS_PER_GROUP = (OUTPUTS + 15) / 16;
constexpr int STEPS_PER_SHARE = (CHUNKS + SPLIT - 1) / SPLIT;
constexpr int STEPS = SPLIT * STEPS_PER_SHARE;

// A stage holds 8 vectors of inputs for each row, and then a tile of weights for each panel.
constexpr int INPUT_VECTORS = 8 * ROWS;
constexpr int WEIGHT_VECTORS = COLUMNS / 16 * MATRIX_TILE_VECTORS;
constexpr int STAGE_VECTORS = INPUT_VECTORS + WEIGHT_VECTORS;
// Four neighbouring threads copy a row's inputs, 8 each.
constexpr int ROWS_PER_THREAD = 4 * ROWS / THREADS;
// The padding keeps the lanes that store a fragment in different banks.
constexpr int RESULT_STRIDE = COLUMNS + 4;
static_assert(16 * STAGES * STAGE_VECTORS <= SHARED_BYTES, "the stages must fit");
static_assert(4 * WARP_ROWS * RESULT_STRIDE <= SHARED_BYTES, "the results must fit");

using WarpSums = Sums<WARP_PANELS, WARP_ROWS>;

// The chunk of a step. The last step of a share may have none, and then gives `CHUNKS` or more.
DEVICE int chunk_of(int step) { return step / STEPS_PER_SHARE + step % STEPS_PER_SHARE * SPLIT; }

DEVICE bool has_chunk(int step) { return CHUNKS % SPLIT == 0 || chunk_of(step) < CHUNKS; }

// The row of the tile for which this thread copies inputs.
DEVICE int copied_row(int index) { return threadIdx.x / 4 + index * (THREADS / 4); }

// The first of the 8 inputs that this lane copies, and later multiplies.
DEVICE int first_input_of(int chunk) { return chunk % CHUNKS_PER_TAP * 32 + threadIdx.x % 4 * 8; }

// Where a stage holds one half of this lane's 8 inputs of a row. Odd rows swap the halves, so that
// the two rows which are read together lie in different banks.
DEVICE int input_vector(int row, int half) {
    return 8 * row + threadIdx.x % 4 * 2 + (half ^ row % 2);
}

DEVICE void read_inputs(const uint4* stage, int row, float (&x)[8]) {
    unpack_floats(stage[input_vector(row, 0)], x);
    unpack_floats(stage[input_vector(row, 1)], x + 4);
}

DEVICE void copy_inputs(const Args& a, const Window (&windows)[ROWS_PER_THREAD], int group,
                        int chunk, uint4* stage) {
    const int first = first_input_of(chunk);
    if (WIDTH % 32 != 0 && first >= WIDTH) {
        return;
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const float* x = inputs_of(a, windows[i], chunk / CHUNKS_PER_TAP * DILATION, group) + first;
        copy_async(stage + input_vector(copied_row(i), 0), x);
        copy_async(stage + input_vector(copied_row(i), 1), x + 4);
    }
}

// Panels beyond the group's last are not copied. They only reach outputs that are not written.
DEVICE void copy_weights(const Args& a, int group, int first_panel, int chunk, uint4* stage) {
#pragma unroll
    for (int first = 0; first < WEIGHT_VECTORS; first += THREADS) {
        const int vector = first + threadIdx.x;
        const int panel = first_panel + vector / MATRIX_TILE_VECTORS;
        if (vector < WEIGHT_VECTORS && panel < PANELS_PER_GROUP) {
            const int tile = (group * PANELS_PER_GROUP + panel) * CHUNKS + chunk;
            copy_async(stage + INPUT_VECTORS + vector,
                       a.matrix + tile * MATRIX_TILE_VECTORS + vector % MATRIX_TILE_VECTORS);
        }
    }
}

// Applies the norm to the inputs that this thread has copied, and rounds them to TF32 in place.
DEVICE void convert_inputs(const Args& a, int chunk, uint4* stage,
                           float (&squares)[ROWS_PER_THREAD]) {
    const int first = first_input_of(chunk);
    float gains[8];
    if (HAS_GAIN) {
        load_inputs(a.vectors + a.gain, first, gains);
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        float x[8] = {};
        if (WIDTH % 32 == 0 || first < WIDTH) {
            read_inputs(stage, copied_row(i), x);
        }
        apply_norm(gains, x, squares[i]);
        const auto rounded = [&](int index) { return __float_as_uint(to_tf32(x[index])); };
        stage[input_vector(copied_row(i), 0)] = {rounded(0), rounded(1), rounded(2), rounded(3)};
        stage[input_vector(copied_row(i), 1)] = {rounded(4), rounded(5), rounded(6), rounded(7)};
    }
}

DEVICE void multiply_stage(const uint4* stage, int first_row, int first_panel, WarpSums& sums) {
    Weights<WARP_PANELS> weights;
#pragma unroll
    for (int i = 0; i < 2 * WARP_PANELS; i++) {
        const uint4* tile = stage + INPUT_VECTORS + (first_panel + i / 2) * MATRIX_TILE_VECTORS;
        weights.pieces[i / 2][i % 2] = read_matrix_piece(
            tile, i % 2 * 32 + threadIdx.x % 32, [](const auto* address) { return *address; });
    }
    sums.add<true>(weights, [&](int slot, float (&x)[8]) {
        read_inputs(stage, first_row + WarpSums::row(slot), x);
    });
}

// Adds a share's sums to the totals, and clears them for the next share.
DEVICE void end_share(WarpSums& share, WarpSums& totals) {
#pragma unroll
    for (int i = 0; i < WARP_PANELS * WarpSums::SLOTS * 4; i++) {
        const int panel = i / 4 / WarpSums::SLOTS;
        const int slot = i / 4 % WarpSums::SLOTS;
        totals.sums[panel][slot][i % 4] += share.sums[panel][slot][i % 4];
        share.sums[panel][slot][i % 4] = 0.0f;
    }
}

KERNEL {
    __shared__ float row_squares[ROWS];
    uint4* shared = dynamic_shared<SHARED_BYTES>();
    const int total = total_rows(a, a.out_view);
    const int first_row = blockIdx.x / TILES_PER_ROW * ROWS;
    if (first_row >= total) {
        return;
    }
    const int group = blockIdx.x % TILES_PER_ROW / TILES_PER_GROUP;
    const int first_output = blockIdx.x % TILES_PER_GROUP * COLUMNS;
    const int warp_row = threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS;
    const int warp_column = threadIdx.x / 32 % WARPS_ACROSS * WARP_COLUMNS;
    const bool has_work = first_row + warp_row < total && first_output + warp_column < OUTPUTS;

    Window windows[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        windows[i] = window_of(a, min(first_row + copied_row(i), total - 1));
    }
    const auto stage_of = [&](int step) { return shared + step % STAGES * STAGE_VECTORS; };
    const auto start_copies = [&](int step) {
        if (step < STEPS && has_chunk(step)) {
            copy_inputs(a, windows, group, chunk_of(step), stage_of(step));
            copy_weights(a, group, first_output / 16, chunk_of(step), stage_of(step));
        }
        commit_copies();
    };
    for (int step = 0; step < STAGES - 1; step++) {
        start_copies(step);
    }

    WarpSums share;
    WarpSums totals;
    float share_squares[ROWS_PER_THREAD] = {};
    float squares[ROWS_PER_THREAD] = {};
#pragma unroll 1
    for (int step = 0; step < STEPS; step++) {
        wait_for_copies<STAGES - 2>();
        if (has_chunk(step)) {
            convert_inputs(a, chunk_of(step), stage_of(step), share_squares);
        }
        // After this barrier, no warp still reads the stage that the next copies overwrite.
        __syncthreads();
        start_copies(step + STAGES - 1);
        if (has_work && has_chunk(step)) {
            multiply_stage(stage_of(step), warp_row, warp_column / 16, SPLIT == 1 ? totals : share);
        }
        if (step % STEPS_PER_SHARE == STEPS_PER_SHARE - 1) {
            if (SPLIT > 1) {
                end_share(share, totals);
            }
#pragma unroll
            for (int i = 0; i < ROWS_PER_THREAD && NORMED; i++) {
                squares[i] += sum_across<4>(share_squares[i]);
                share_squares[i] = 0.0f;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        if (NORMED && threadIdx.x % 4 == 0) {
            row_squares[copied_row(i)] = squares[i];
        }
    }

    // The sums pass through shared memory, one row of warps at a time, so that neighbouring threads
    // write neighbouring channels.
    float* results = (float*)shared;
    constexpr int RESULTS = COLUMNS / OUTPUTS_PER_CHANNEL;
#pragma unroll 1
    for (int band = 0; band < ROWS; band += WARP_ROWS) {
        __syncthreads();
        if (band == warp_row) {
            totals.each([&](int row, int column, float sum) {
                results[row * RESULT_STRIDE + warp_column + column] = sum;
            });
        }
        __syncthreads();
        for (int cell = threadIdx.x; cell < WARP_ROWS * RESULTS; cell += THREADS) {
            const int row = band + cell / RESULTS;
            const int column = cell % RESULTS * OUTPUTS_PER_CHANNEL;
            if (first_row + row < total && first_output + column < OUTPUTS) {
                const float* sum = results + cell / RESULTS * RESULT_STRIDE + column;
                write_output(a, first_row + row, group * OUTPUTS + first_output + column, sum[0],
                             GATED ? sum[1] : 0.0f, NORMED ? row_squares[row] : 0.0f);
            }
        }
    }
}
