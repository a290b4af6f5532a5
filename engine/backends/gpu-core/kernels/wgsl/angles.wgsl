// The cosines and then the sines of RoPE's angles. An angle is a position times a frequency.

const PAIRS = CHANNELS / 2;

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row < total_rows(a.out_view) {
        let column = i32(vectors[a.columns + channel % PAIRS]);
        let position = positions[at(a.positions_view, row) + column];
        let angle = f32(position) * vectors[a.frequencies + channel % PAIRS];
        out[at(a.out_view, row) + channel] = wave(angle, i32(channel < PAIRS));
    }
}
