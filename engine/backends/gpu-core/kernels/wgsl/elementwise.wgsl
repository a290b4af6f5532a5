// Activations, gates and arithmetic: `formula(x, y)` of each element, after an optional Snake. A
// `y` with one channel, or with one row in a sequence, is broadcast.

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    var pair = vec2f(x[at(a.x_view, row) + channel], 0.0);
    if HAS_FREQUENCY {
        pair.x = snake(pair.x, vectors[a.frequency + channel], vectors[a.gain + channel]);
    }
    if HAS_Y {
        let y_row = beside(a.y_view, a.out_view, row);
        pair.y = y[at(a.y_view, y_row) + min(channel, a.y_view.channels - 1)];
    }
    out[at(a.out_view, row) + channel] = formula(pair.x, pair.y);
}
