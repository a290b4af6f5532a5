KERNEL {
    constexpr int PAIRS = CHANNELS / 2;
    const int row = element() / CHANNELS, channel = element() % CHANNELS, pair = channel % PAIRS;
    if (row >= total_rows(a, a.out_view)) return;
    const int position = a.positions[at(a.positions_view, row) + (int)a.vectors[a.columns + pair]];
    const float angle = position * a.vectors[a.frequencies + pair];
    a.out[at(a.out_view, row) + channel] = channel < PAIRS ? cosine(angle) : sine(angle);
}
