// Stores each sequence's last rows of `x` in its history, over the oldest rows there.

fn kernel(block: i32, thread: i32) {
    let element = block * THREADS + thread;
    let sequence = element / (HISTORY * CHANNELS);
    if sequence >= a.sequences {
        return;
    }
    let index = rows_of(a.x_view, sequence) - 1 - element / CHANNELS % HISTORY;
    if index >= 0 {
        let slot = (table[a.history_ring.heads + sequence] + index) % HISTORY;
        history[table[a.history_ring.bases + sequence] + slot * CHANNELS + element % CHANNELS] =
            x[at(a.x_view, first_row_of(a.x_view, sequence) + index) + element % CHANNELS];
    }
}
