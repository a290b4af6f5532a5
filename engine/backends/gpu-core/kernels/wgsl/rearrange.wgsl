// The ops that only move a sequence's values: pads, trims, delays, regroups, the last row, and a
// constant's rows. `RULE` says how an output element finds its source.

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let place = place_of(a.out_view, row);
    let rows = rows_of(a.x_view, place.sequence);
    let width = a.x_view.channels;
    var index = place.index + SHIFT;
    var source_channel = channel;
    if RULE == LAST {
        index = rows - 1;
    }
    if RULE == REPLICATE {
        index = clamp(index, 0, rows - 1);
    }
    if RULE == REFLECT {
        index = select(min(index, 2 * (rows - 1) - index), -index, index < 0);
    }
    if RULE == TO_ROWS {
        let phase = index % FACTOR;
        let row_major = phase * CHANNELS + channel;
        source_channel = select(row_major, channel * FACTOR + phase, CHANNEL_MAJOR);
        index /= FACTOR;
    }
    if RULE == TO_CHANNELS {
        source_channel = select(channel % width, channel / FACTOR, CHANNEL_MAJOR);
        index = index * FACTOR + select(channel / width, channel % FACTOR, CHANNEL_MAJOR);
    }

    let first_row = select(first_row_of(a.x_view, place.sequence), 0, RULE == SHARED);
    var bits = 0u;
    if index >= 0 && index < rows {
        bits = x[at(a.x_view, first_row + index) + source_channel];
    }
    if HISTORY > 0 && index < 0 {
        bits = bitcast<u32>(history[past(a.history_ring, place.sequence, index) + source_channel]);
    }
    out[at(a.out_view, row) + channel] = bits;
}
