// Attends to a KV cache. A block takes one row, and `HEADS` heads that share their keys.

KERNEL {
    const int row = blockIdx.x / (QUERY_HEADS / HEADS);
    if (row < total_rows(a, a.out_view)) {
        attend(a, row, blockIdx.x % (QUERY_HEADS / HEADS) * HEADS);
    }
}
