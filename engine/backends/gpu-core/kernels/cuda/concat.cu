// Lays up to four values side by side.

KERNEL {
    const int row = element() / CHANNELS, channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) return;
    const unsigned* part = a.x0;
    View view = a.x0_view;
    int inner = channel;
    if (HAS_X1 && inner >= view.channels) inner -= view.channels, part = a.x1, view = a.x1_view;
    if (HAS_X2 && inner >= view.channels) inner -= view.channels, part = a.x2, view = a.x2_view;
    if (HAS_X3 && inner >= view.channels) inner -= view.channels, part = a.x3, view = a.x3_view;
    a.out[at(a.out_view, row) + channel] = part[at(view, beside(a, view, a.out_view, row)) + inner];
}
