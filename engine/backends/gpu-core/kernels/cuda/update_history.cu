// Stores each sequence's last rows of `x` in its history, over the oldest rows there.

KERNEL {
    const int sequence = element() / (HISTORY * CHANNELS);
    const int channel = element() % CHANNELS;
    if (sequence >= a.sequences) {
        return;
    }
    const int index = rows_of(a, a.x_view, sequence) - 1 - element() / CHANNELS % HISTORY;
    if (index < 0) {
        return;
    }
    const int slot = (listed(a, a.history_ring.heads + sequence) + index) % HISTORY;
    a.history[listed(a, a.history_ring.bases + sequence) + slot * CHANNELS + channel] =
        a.x[at(a.x_view, first_row_of(a, a.x_view, sequence) + index) + channel];
}
