const PAIRS = CHANNELS / 2;

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row < total_rows(a.out_view) {
        let position = positions[at(a.positions_view, row) + i32(vectors[a.columns + channel % PAIRS])];
        let angle = f32(position) * vectors[a.frequencies + channel % PAIRS];
        out[at(a.out_view, row) + channel] = wave(angle, i32(channel < PAIRS));
    }
}
