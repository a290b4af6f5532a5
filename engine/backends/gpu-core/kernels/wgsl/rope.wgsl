// Rotary position embedding of the first `HEADS` heads. The other channels are copied. The two
// channels of a pair are neighbours if `ADJACENT`, and otherwise half a head apart.

const PAIRS = HEAD_SIZE / 2;

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let source = at(a.x_view, row) + channel;
    var value = x[source];
    if channel < HEADS * HEAD_SIZE {
        let inner = channel % HEAD_SIZE;
        let first_angle = at(a.angles_view, beside(a.angles_view, a.out_view, row));
        let pair = first_angle + select(inner % PAIRS, inner / 2, ADJACENT);
        let gap = select(PAIRS, 1, ADJACENT);
        let side = inner / gap % 2 * 2 - 1;
        value = value * angles[pair] + f32(side) * x[source - side * gap] * angles[PAIRS + pair];
    }
    out[at(a.out_view, row) + channel] = value;
}
