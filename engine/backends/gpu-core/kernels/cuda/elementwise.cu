// Activations, gates and arithmetic: `formula(x, y)` of each element, after an optional Snake. A
// `y` with one channel, or with one row in a sequence, is broadcast.

KERNEL {
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    float x = a.x[at(a.x_view, row) + channel];
    float y = 0.0f;
    if (HAS_FREQUENCY) {
        x = snake(x, a.vectors[a.frequency + channel], a.vectors[a.gain + channel]);
    }
    if (HAS_Y) {
        const int y_row = beside(a, a.y_view, a.out_view, row);
        y = a.y[at(a.y_view, y_row) + min(channel, a.y_view.channels - 1)];
    }
    a.out[at(a.out_view, row) + channel] = formula(x, y);
}
