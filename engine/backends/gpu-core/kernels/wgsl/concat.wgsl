// Concatenates up to four values along their channels.

fn row_in(view: View, row: i32) -> i32 {
    return at(view, beside(view, a.out_view, row));
}

fn fetch(row: i32, channel: i32) -> u32 {
    var part_channel = channel;
    if !HAS_X1 || part_channel < a.x0_view.channels {
        return x0[row_in(a.x0_view, row) + part_channel];
    }
    part_channel -= a.x0_view.channels;
    if !HAS_X2 || part_channel < a.x1_view.channels {
        return x1[row_in(a.x1_view, row) + part_channel];
    }
    part_channel -= a.x1_view.channels;
    if !HAS_X3 || part_channel < a.x2_view.channels {
        return x2[row_in(a.x2_view, row) + part_channel];
    }
    return x3[row_in(a.x3_view, row) + part_channel - a.x2_view.channels];
}

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row < total_rows(a.out_view) {
        out[at(a.out_view, row) + channel] = fetch(row, channel);
    }
}
