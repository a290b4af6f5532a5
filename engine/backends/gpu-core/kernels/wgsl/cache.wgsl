// One layer of a KV cache. A position holds its keys and then its values, each head padded to a
// multiple of 8.

// Where a position starts in the cache, in pieces of 8 channels. Without pages, a sequence's
// positions are its rows.
fn first_piece(sequence: i32, position: i32) -> i32 {
    var slot = first_row_of(a.out_view, sequence) + position;
    if PAGED {
        slot = table[table[a.pages + sequence] + position / PAGE] * PAGE + position % PAGE;
    }
    return slot * 2 * KEY_HEADS * PIECES;
}
