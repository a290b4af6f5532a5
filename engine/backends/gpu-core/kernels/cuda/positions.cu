// Gives each row its position in its sequence, counted over all calls so far.

KERNEL {
    const int row = element();
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const Place place = place_of(a, a.out_view, row);
    a.out[at(a.out_view, row)] = listed(a, a.starts + place.sequence) + place.index;
}
