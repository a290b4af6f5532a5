// Concatenates up to four values along their channels.

KERNEL {
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const unsigned* part = a.x0;
    View view = a.x0_view;
    int part_channel = channel;
    if (HAS_X1 && part_channel >= view.channels) {
        part_channel -= view.channels;
        part = a.x1;
        view = a.x1_view;
    }
    if (HAS_X2 && part_channel >= view.channels) {
        part_channel -= view.channels;
        part = a.x2;
        view = a.x2_view;
    }
    if (HAS_X3 && part_channel >= view.channels) {
        part_channel -= view.channels;
        part = a.x3;
        view = a.x3_view;
    }
    a.out[at(a.out_view, row) + channel] =
        part[at(view, beside(a, view, a.out_view, row)) + part_channel];
}
