// Rotary position embedding of the first `HEADS` heads. The other channels are copied. The two
// channels of a pair are neighbours if `ADJACENT`, and otherwise half a head apart.

KERNEL {
    constexpr int PAIRS = HEAD_SIZE / 2;
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    const int inner = channel % HEAD_SIZE;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const float* x = a.x + at(a.x_view, row) + channel;
    float value = x[0];
    if (channel < HEADS * HEAD_SIZE) {
        const float* angle =
            a.angles + at(a.angles_view, beside(a, a.angles_view, a.out_view, row));
        const int pair = ADJACENT ? inner / 2 : inner % PAIRS;
        const int distance = ADJACENT ? 1 : PAIRS;
        const float partner = inner / distance % 2 ? x[-distance] : -x[distance];
        value = value * angle[pair] + partner * angle[PAIRS + pair];
    }
    a.out[at(a.out_view, row) + channel] = value;
}
