// One thread makes one sample, from the frames that cover it. A row of the output is one hop.

const BINS = SIZE / 2 + 1;
const BEFORE = SIZE / CHANNELS - 1;

fn row_of(view: View, tile: Tile, index: i32) -> i32 { return at(view, first_row_of(view, tile.sequence) + index); }

fn frame_at(tile: Tile, index: i32, channel: i32) -> f32 {
    if index < 0 {
        return earlier[row_of(a.earlier_view, tile, index + BEFORE) + channel];
    }
    return frames[row_of(a.frames_view, tile, index) + channel];
}

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    let row = thread / TILE_CHANNELS;
    let column = tile.channel + thread % TILE_CHANNELS;
    if row >= tile.rows || column >= CHANNELS {
        return;
    }

    var sum = 0.0;
    var weight = 0.0;
    for (var back = BEFORE; back >= 0; back--) {
        let index = tile.index + row - back;
        if frame_at(tile, index, 2 * BINS) == 0.0 {
            continue;
        }
        var signal = 0.0;
        for (var bin = 0; bin < BINS; bin++) {
            let magnitude = exponential(bounded(frame_at(tile, index, bin), -3e38, 4.6051702));
            let turn = 6.2831853 / f32(SIZE) * f32(bin * (back * CHANNELS + column) % SIZE);
            // All but the first bin and the last stand for their mirror images too.
            let images = select(2.0, 1.0, bin % (BINS - 1) == 0);
            signal += images * magnitude * cosine(sine(frame_at(tile, index, BINS + bin)) + turn);
        }
        let gain = window[row_of(a.window_view, tile, back) + column];
        sum += gain * signal / f32(SIZE);
        weight += gain * gain;
    }
    out[row_of(a.out_view, tile, tile.index + row) + column] = sum / max(weight, 1e-11);
}
