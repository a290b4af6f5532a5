// Embedding lookup: sums a row from each of up to four tables. A table that is too large for one
// buffer comes in several parts. An id of -1 adds nothing.

// One element of the row that an id picks, or zero if that row is not in this part.
template <int FORMAT>
DEVICE float look_up(const Args& a, const unsigned* words, Part part, int row, int channel) {
    const int id = a.ids[at(a.ids_view, row) + part.column];
    if (id < -1 || id >= part.table_rows) {
        fail(a, place_of(a, a.out_view, row).sequence, ID_OUTSIDE_TABLE);
    }
    if (id < part.first_row || id - part.first_row >= part.rows) {
        return 0.0f;
    }
    const int index = (id - part.first_row) * CHANNELS + channel;
    if (FORMAT == F32) {
        return __uint_as_float(words[index]);
    }
    const unsigned bits = ((const unsigned short*)words)[index];
    return FORMAT == F16 ? from_f16(bits) : __uint_as_float(bits << 16);
}

KERNEL {
    const int row = element() / CHANNELS;
    const int channel = element() % CHANNELS;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    float* out = a.out + at(a.out_view, row) + channel;
    float sum = (ACCUMULATES ? *out : 0.0f) + look_up<FORMAT0>(a, a.words0, a.part0, row, channel);
    if (PARTS > 1) {
        sum += look_up<FORMAT1>(a, a.words1, a.part1, row, channel);
    }
    if (PARTS > 2) {
        sum += look_up<FORMAT2>(a, a.words2, a.part2, row, channel);
    }
    if (PARTS > 3) {
        sum += look_up<FORMAT3>(a, a.words3, a.part3, row, channel);
    }
    *out = sum;
}
