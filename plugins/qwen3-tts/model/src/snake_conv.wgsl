// residual + conv(snake(x)). A workgroup activates 16 channels of its rows once, into its own memory, for all its taps
// and outputs. A thread makes 8 rows of 4 outputs.

const HALO = (TAPS - 1) * DILATION;
const THREADS_ACROSS = TILE_CHANNELS / 4;

var<workgroup> activated: array<array<vec4f, 4>, TILE_ROWS + HALO>;

// `index` counts from the sequence's first row in this call, and is negative in the history.
fn activate(sequence: i32, index: i32, channel: i32) -> f32 {
    if channel >= WIDTH {
        return 0.0;
    }
    var value: f32;
    if index < 0 {
        value = history[past(a.history_ring, sequence, index) + channel];
    } else {
        value = x[at(a.x_view, first_row_of(a.x_view, sequence) + index) + channel];
    }
    return snake(value, vectors[a.frequency + channel], vectors[a.gain + channel]);
}

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    if tile.rows == 0 {
        return;
    }
    let first_output = tile.channel + thread % THREADS_ACROSS * 4;
    let first_row = thread / THREADS_ACROSS * 8;
    let has_work = first_output < OUTPUTS && first_row < tile.rows;
    var sums: array<vec4f, 8>;

    for (var first = 0; first < WIDTH; first += 16) {
        for (var cell = thread; cell < 4 * (tile.rows + HALO); cell += THREADS) {
            let index = tile.index + cell / 4 - HALO;
            var four: vec4f;
            for (var part = 0; part < 4; part++) {
                four[part] = activate(tile.sequence, index, first + cell % 4 * 4 + part);
            }
            activated[cell / 4][cell % 4] = four;
        }
        workgroupBarrier();

        for (var tap = 0; tap < TAPS && has_work; tap++) {
            for (var half = 0; half < 2 && first + 8 * half < WIDTH; half++) {
                let weights = fetch_weights(first_output, tap, first + 8 * half);
                for (var row = 0; row < 8; row++) {
                    let source = first_row + row + tap * DILATION;
                    sums[row] += multiply(weights, Eight(activated[source][2 * half], activated[source][2 * half + 1]));
                }
            }
        }
        workgroupBarrier();
    }

    let out_row = first_row_of(a.out_view, tile.sequence) + tile.index + first_row;
    let residual_row = first_row_of(a.residual_view, tile.sequence) + tile.index + first_row;
    for (var row = 0; row < 8; row++) {
        for (var part = 0; part < 4; part++) {
            let output = first_output + part;
            if output < OUTPUTS && first_row + row < tile.rows {
                var sum = sums[row][part] + vectors[a.bias + output];
                if ADDS != 0 {
                    sum += residual[at(a.residual_view, residual_row + row) + output];
                }
                out[at(a.out_view, out_row + row) + output] = sum;
            }
        }
    }
}
