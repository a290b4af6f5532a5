// The ops that only move a sequence's values: pads, trims, delays, regroups, the last row, and a
// constant's rows. `RULE` says how an output element finds its source.

KERNEL {
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const Place place = place_of(a, a.out_view, row);
    const int rows = rows_of(a, a.x_view, place.sequence);
    const int width = a.x_view.channels;
    int index = place.index + SHIFT;
    int source_channel = channel;
    if (RULE == LAST) {
        index = rows - 1;
    }
    if (RULE == REPLICATE) {
        index = min(max(index, 0), rows - 1);
    }
    if (RULE == REFLECT) {
        index = index < 0 ? -index : min(index, 2 * (rows - 1) - index);
    }
    if (RULE == TO_ROWS) {
        source_channel =
            CHANNEL_MAJOR ? channel * FACTOR + index % FACTOR : index % FACTOR * CHANNELS + channel;
        index /= FACTOR;
    }
    if (RULE == TO_CHANNELS) {
        source_channel = CHANNEL_MAJOR ? channel / FACTOR : channel % width;
        index = index * FACTOR + (CHANNEL_MAJOR ? channel % FACTOR : channel / width);
    }

    const int first_row = RULE == SHARED ? 0 : first_row_of(a, a.x_view, place.sequence);
    unsigned bits = 0;
    if (index >= 0 && index < rows) {
        bits = a.x[at(a.x_view, first_row + index) + source_channel];
    }
    if (HISTORY > 0 && index < 0) {
        bits = __float_as_uint(
            a.history[past(a, a.history_ring, place.sequence, index) + source_channel]);
    }
    a.out[at(a.out_view, row) + channel] = bits;
}
