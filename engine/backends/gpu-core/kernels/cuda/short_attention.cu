// `prepare_attention` and `attention` in one launch, for the short KV cache of a code predictor.
//
// A block takes one key head of one sequence, with the query heads that share it. No other block
// reads or writes those keys, so a barrier can stand in for the second launch.

constexpr int GROUP = QUERY_HEADS / KEY_HEADS;
// The query heads of the group, then its key and its value.
constexpr int OWN_HEADS = GROUP + 2;

KERNEL {
    const int first_row = blockIdx.x / KEY_HEADS;
    const int key_head = blockIdx.x % KEY_HEADS;
    if (first_row >= total_rows(a, a.out_view)) {
        return;
    }
    // The grid has blocks for every row, and those of a sequence's first row do all its work.
    const Place place = place_of(a, a.out_view, first_row);
    if (place.index > 0) {
        return;
    }

    for (int unit = threadIdx.x / 32; unit < place.rows * OWN_HEADS; unit += THREADS / 32) {
        const int own = unit % OWN_HEADS;
        const int query_head = key_head * GROUP + own;
        const int stored_head = QUERY_HEADS + (own - GROUP) * KEY_HEADS + key_head;
        prepare_head(a, first_row + unit / OWN_HEADS, own < GROUP ? query_head : stored_head);
    }
    for (int row = first_row; row < first_row + place.rows; row++) {
#pragma unroll 1
        for (int head = 0; head < GROUP; head += HEADS) {
            // The first barrier waits for the keys, and later ones for the shared memory.
            __syncthreads();
            attend(a, row, key_head * GROUP + head);
        }
    }
}
