// Activations, gates and arithmetic.

KERNEL {
    const int row = element() / CHANNELS, channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) return;
    float x = a.x[at(a.x_view, row) + channel], y = 0.0f;
    if (HAS_FREQUENCY) x = snake(x, a.vectors[a.frequency + channel], a.vectors[a.gain + channel]);
    if (HAS_Y) y = a.y[at(a.y_view, beside(a, a.y_view, a.out_view, row)) + min(channel, a.y_view.channels - 1)];
    a.out[at(a.out_view, row) + channel] = formula(x, y);
}
