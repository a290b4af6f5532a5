// Gives each row its position in its sequence, counted over all calls so far.

fn kernel(block: i32, thread: i32) {
    let row = block * THREADS + thread;
    if row < total_rows(a.out_view) {
        let place = place_of(a.out_view, row);
        out[at(a.out_view, row)] = table[a.starts + place.sequence] + place.index;
    }
}
