// Flash attention on tensor cores. A block replaces one head of `TILE_ROWS` queries by its output,
// and each warp takes 16 of them. Tiles of keys and values are copied to shared memory one tile
// ahead.
//
// The tiles of keys start at multiples of `KEYS`, and a key that a query does not see adds an exact
// zero. So a query's bits do not depend on the other queries of its block.
//
// In a fragment, a lane holds the rows `lane / 4` and `lane / 4 + 8`. Of each 8 channels or keys it
// holds the pair from `lane % 4 * 2` on, so the scores are already in place to multiply the values.

constexpr int VECTORS_PER_PIECE = CACHE_IS_F32 ? 2 : 1;
constexpr int HEAD_VECTORS = PIECES * VECTORS_PER_PIECE;
// The padding keeps the lanes that read a fragment in different banks.
constexpr int KEY_STRIDE = HEAD_VECTORS + VECTORS_PER_PIECE;
constexpr int VALUE_STRIDE = HEAD_VECTORS + 1;
constexpr int STAGE_VECTORS = KEYS * (KEY_STRIDE + VALUE_STRIDE);
static_assert(2 * 16 * STAGE_VECTORS <= SHARED_BYTES, "both stages must fit");

// One channel of a key or a value, in TF32.
DEVICE float channel_of(const uint4* head, int channel) {
    if (CACHE_IS_F32) {
        return to_tf32(((const float*)head)[channel]);
    }
    return __uint_as_float((unsigned)((const unsigned short*)head)[channel] << 16);
}

// Positions that no query sees may never have been written, so the nearest seen one stands in.
DEVICE void copy_tile(const Args& a, int sequence, int key_head, int first_key, Visible seen,
                      uint4* stage) {
    for (int cell = threadIdx.x; cell < KEYS * HEAD_VECTORS; cell += THREADS) {
        const int key = cell / HEAD_VECTORS;
        const int vector = cell % HEAD_VECTORS;
        const int position = min(max(first_key + key, seen.start), seen.end - 1);
        const int piece = first_piece(a, sequence, position) + key_head * PIECES;
        const uint4* source = a.cache + piece * VECTORS_PER_PIECE + vector;
        copy_async(stage + key * KEY_STRIDE + vector, source);
        copy_async(stage + KEYS * KEY_STRIDE + key * VALUE_STRIDE + vector,
                   source + KEY_HEADS * HEAD_VECTORS);
    }
    commit_copies();
}

// The online softmax of one of a lane's two queries. `total` covers only this lane's keys.
struct Softmax {
    Visible visible;
    float max_score;
    float total;
};

// Turns one query's scores for a tile into weights, and returns the factor by which its earlier
// sums shrink. `side` is 0 for the lane's upper row, and 1 for the lower.
DEVICE float weigh(Softmax& softmax, int side, int first_key, float (&scores)[KEYS / 8][4]) {
    const auto is_visible = [&](int i) {
        const int position = first_key + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        return softmax.visible.start <= position && position < softmax.visible.end;
    };
    float max_score = softmax.max_score;
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) {
        if (is_visible(i)) {
            max_score = fmaxf(max_score, scores[i / 2][2 * side + i % 2]);
        }
    }
    max_score = fmaxf(max_score, __shfl_xor_sync(~0u, max_score, 1));
    max_score = fmaxf(max_score, __shfl_xor_sync(~0u, max_score, 2));
    const float rescale = __expf(softmax.max_score - max_score);
    softmax.max_score = max_score;
    softmax.total *= rescale;
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) {
        float& score = scores[i / 2][2 * side + i % 2];
        score = is_visible(i) ? to_tf32(__expf(score - max_score)) : 0.0f;
        softmax.total += score;
    }
    return rescale;
}

DEVICE void attend_to_tile(const uint4* stage, int first_key, const float (&queries)[PIECES][4],
                           Softmax (&softmaxes)[2], float (&sums)[PIECES][4]) {
    const int column = threadIdx.x % 32 / 4;
    const int pair = threadIdx.x % 4 * 2;
    float scores[KEYS / 8][4] = {};
#pragma unroll
    for (int i = 0; i < PIECES * (KEYS / 8); i++) {
        const int piece = i / (KEYS / 8);
        const int eight = i % (KEYS / 8);
        const uint4* key = stage + (8 * eight + column) * KEY_STRIDE;
        const float* query = queries[piece];
        mma(scores[eight], query[0], query[2], query[1], query[3],
            channel_of(key, 8 * piece + pair), channel_of(key, 8 * piece + pair + 1));
    }
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const float rescale = weigh(softmaxes[side], side, first_key, scores);
#pragma unroll
        for (int i = 0; i < 2 * PIECES; i++) {
            sums[i / 2][2 * side + i % 2] *= rescale;
        }
    }
#pragma unroll
    for (int i = 0; i < KEYS / 8 * PIECES; i++) {
        const int eight = i / PIECES;
        const int piece = i % PIECES;
        const uint4* value = stage + KEYS * KEY_STRIDE + (8 * eight + pair) * VALUE_STRIDE;
        const float* weights = scores[eight];
        mma(sums[piece], weights[0], weights[2], weights[1], weights[3],
            channel_of(value, 8 * piece + column),
            channel_of(value + VALUE_STRIDE, 8 * piece + column));
    }
}

KERNEL {
    uint4* shared = dynamic_shared<SHARED_BYTES>();
    const View tiles = {0, 0, a.tiles, 0};
    const int head = blockIdx.x % QUERY_HEADS;
    if (blockIdx.x / QUERY_HEADS >= total_rows(a, tiles)) {
        return;
    }
    const Place tile = place_of(a, tiles, blockIdx.x / QUERY_HEADS);
    const int sequence = tile.sequence;
    const int rows = rows_of(a, a.out_view, sequence);
    const int first_index = tile.index * TILE_ROWS;
    const int last_index = min(first_index + TILE_ROWS, rows) - 1;
    const int warp_index = first_index + threadIdx.x / 32 * 16;
    const auto index_of = [&](int side) { return warp_index + threadIdx.x % 32 / 4 + 8 * side; };
    const auto channel_at = [&](int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; };
    float* out = a.out + at(a.out_view, first_row_of(a, a.out_view, sequence)) + head * HEAD_SIZE;

    float queries[PIECES][4] = {};
    float sums[PIECES][4] = {};
    Softmax softmaxes[2];
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const int index = index_of(side);
        softmaxes[side] = {visible_to(a, sequence, min(index, last_index), rows), LOWEST, 0.0f};
#pragma unroll
        for (int i = 0; i < 2 * PIECES; i++) {
            if (index <= last_index && channel_at(i) < HEAD_SIZE) {
                const float query = out[index * a.out_view.stride + channel_at(i)];
                queries[i / 2][2 * side + i % 2] = to_tf32(SCALE * query);
            }
        }
    }

    const Visible seen = {visible_to(a, sequence, first_index, rows).start,
                          visible_to(a, sequence, last_index, rows).end};
    const int key_head = head / (QUERY_HEADS / KEY_HEADS);
    const auto stage_of = [&](int key) { return shared + key / KEYS % 2 * STAGE_VECTORS; };
    int first_key = seen.start / KEYS * KEYS;
    copy_tile(a, sequence, key_head, first_key, seen, stage_of(first_key));
#pragma unroll 1
    for (; first_key < seen.end; first_key += KEYS) {
        wait_for_copies<0>();
        // After this barrier, no warp still reads the stage that the next copies overwrite.
        __syncthreads();
        const int next_key = first_key + KEYS;
        if (next_key < seen.end) {
            copy_tile(a, sequence, key_head, next_key, seen, stage_of(next_key));
        }
        if (warp_index <= last_index) {
            attend_to_tile(stage_of(first_key), first_key, queries, softmaxes, sums);
        }
    }

#pragma unroll
    for (int side = 0; side < 2; side++) {
        const int index = index_of(side);
        const float total = sum_across<4>(softmaxes[side].total);
#pragma unroll
        for (int i = 0; i < 2 * PIECES; i++) {
            if (index <= last_index && channel_at(i) < HEAD_SIZE) {
                out[index * a.out_view.stride + channel_at(i)] =
                    sums[i / 2][2 * side + i % 2] / total;
            }
        }
    }
}
