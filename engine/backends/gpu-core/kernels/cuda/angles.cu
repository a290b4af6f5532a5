// The cosines and then the sines of RoPE's angles. An angle is a position times a frequency.

KERNEL {
    constexpr int PAIRS = CHANNELS / 2;
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    const int pair = channel % PAIRS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const int column = (int)a.vectors[a.columns + pair];
    const int position = a.positions[at(a.positions_view, row) + column];
    const float angle = position * a.vectors[a.frequencies + pair];
    a.out[at(a.out_view, row) + channel] = channel < PAIRS ? cosine(angle) : sine(angle);
}
