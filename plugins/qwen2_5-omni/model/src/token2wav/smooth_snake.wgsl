// One thread makes `ROWS` rows of one channel. The signal at twice the rate never leaves its own memory.

const DOUBLED = 2 * ROWS + 10;

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    let channel = tile.channel + thread % TILE_CHANNELS;
    let offset = thread / TILE_CHANNELS * ROWS;
    if offset >= tile.rows || channel >= CHANNELS {
        return;
    }
    let first = tile.index + offset;
    let rows = rows_of(a.x_view, tile.sequence);
    let x_row = first_row_of(a.x_view, tile.sequence);

    // Element `i` is row `2 * first - 5 + i` at twice the rate.
    var doubled: array<f32, DOUBLED>;
    for (var i = 0; i < DOUBLED; i++) {
        let place = clamp(2 * first - 5 + i, 0, 2 * rows - 1) + 5;
        var sum = 0.0;
        for (var tap = 0; tap < 6; tap++) {
            let row = clamp(place / 2 - 5 + tap, 0, rows - 1);
            sum += x[at(a.x_view, x_row + row) + channel] * vectors[a.low_pass + 10 + place % 2 - 2 * tap];
        }
        doubled[i] = snake(2.0 * sum, vectors[a.frequency + channel], vectors[a.gain + channel]);
    }
    for (var row = 0; row < min(ROWS, rows - first); row++) {
        var sum = 0.0;
        for (var tap = 0; tap < 12; tap++) { sum += doubled[2 * row + tap] * vectors[a.low_pass + tap]; }
        out[at(a.out_view, first_row_of(a.out_view, tile.sequence) + first + row) + channel] = sum;
    }
}
