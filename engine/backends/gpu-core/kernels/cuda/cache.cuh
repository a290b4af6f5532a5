// One layer of a KV cache. A position holds its keys and then its values, each head padded to a
// multiple of 8.

// Where a position starts in the cache, in pieces of 8 channels. Without pages, a sequence's
// positions are its rows.
DEVICE int first_piece(const Args& a, int sequence, int position) {
    int slot;
    if (PAGED) {
        const int page = listed(a, listed(a, a.pages + sequence) + position / PAGE);
        slot = page * PAGE + position % PAGE;
    } else {
        slot = first_row_of(a, a.out_view, sequence) + position;
    }
    return slot * 2 * KEY_HEADS * PIECES;
}
