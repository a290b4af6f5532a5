// Prepares the queries, and fills the KV cache. A warp takes one head of one row.

KERNEL {
    constexpr int ALL_HEADS = QUERY_HEADS + 2 * KEY_HEADS;
    const int row = element() / 32 / ALL_HEADS;
    if (row < total_rows(a, a.out_view)) {
        prepare_head(a, row, element() / 32 % ALL_HEADS);
    }
}
