// A linear layer or a convolution, with the RMSNorm before it, and the bias, activation or gate,
// scale and residual after it.
//
// A tile is `ROWS` rows of 4 outputs. `SPLIT` threads share out a tile's inputs, and their partial
// sums are added at the end.

const PIECES_PER_TAP = (WIDTH + 7) / 8;
const TILES_PER_GROUP = (OUTPUTS + 3) / 4;
const TILES_PER_ROW = GROUPS * TILES_PER_GROUP;

var<workgroup> partial_sums: array<array<vec4f, ROWS>, THREADS>;
var<workgroup> partial_squares: array<array<f32, ROWS>, THREADS>;

// What an output row reads: the row of `x` under its first tap, and that row's index in its
// sequence.
struct Window {
    row: i32,
    index: i32,
    sequence: i32,
}

fn window_of(row: i32) -> Window {
    if TAPS == 1 && STRIDE == 1 {
        return Window(row, 0, 0);
    }
    let place = place_of(a.out_view, row);
    let index = place.index * STRIDE - HISTORY;
    return Window(first_row_of(a.x_view, place.sequence) + index, index, place.sequence);
}

// Loads four inputs from `first` on, counted from the group's first channel. `x` is bound as
// vectors of four.
fn load_four(window: Window, tap_offset: i32, group: i32, first: i32) -> vec4f {
    let inside = vec4i(first) + vec4i(0, 1, 2, 3) < vec4i(WIDTH);
    if HISTORY > 0 && window.index + tap_offset < 0 {
        let row_start = past(a.history_ring, window.sequence, window.index + tap_offset);
        let i = row_start + group * WIDTH + first;
        let four = vec4f(history[i], history[i + 1], history[i + 2], history[i + 3]);
        return select(vec4f(), four, inside);
    }
    let start = at(a.x_view, window.row + tap_offset) + group * WIDTH + first;
    if ALIGNED {
        return x[start >> 2u];
    }
    let i = vec4i(start) + vec4i(0, 1, 2, 3);
    let four = vec4f(
        x[i.x >> 2u][i.x & 3],
        x[i.y >> 2u][i.y & 3],
        x[i.z >> 2u][i.z & 3],
        x[i.w >> 2u][i.w & 3],
    );
    return select(vec4f(), four, inside);
}

fn gains_from(first: i32) -> vec4f {
    let i = a.gain + min(vec4i(first) + vec4i(0, 1, 2, 3), vec4i(WIDTH - 1));
    return vec4f(vectors[i.x], vectors[i.y], vectors[i.z], vectors[i.w]);
}

// Applies the bias, the activation or gate, the scale and the residual to one result.
fn write_output(row: i32, channel: i32, sum: f32, up: f32) {
    var pair = vec2f(sum, up);
    if HAS_BIAS {
        pair.x += vectors[a.bias + channel];
    }
    if HAS_UP_BIAS {
        pair.y += vectors[a.up_bias + channel];
    }
    var value = formula(pair.x, pair.y);
    if HAS_SCALE {
        value *= vectors[a.scale + channel];
    }
    if HAS_RESIDUAL {
        value += residual[at(a.residual_view, row) + channel];
    }
    out[at(a.out_view, row) + channel] = value;
}

fn kernel(block: i32, thread: i32) {
    let total = total_rows(a.out_view);
    let first_tile = block * (THREADS / SPLIT);
    if first_tile / TILES_PER_ROW * ROWS >= total {
        return;
    }
    let tile = first_tile + thread / SPLIT;
    let member = thread % SPLIT;
    let first_row = tile / TILES_PER_ROW * ROWS;
    let group = tile % TILES_PER_ROW / TILES_PER_GROUP;
    let first_output = tile % TILES_PER_GROUP * 4;

    var windows: array<Window, ROWS>;
    var sums: array<vec4f, ROWS>;
    var squares: array<f32, ROWS>;
    for (var row = 0; row < ROWS; row++) {
        windows[row] = window_of(min(first_row + row, total - 1));
    }
    for (var piece = member; piece < TAPS * PIECES_PER_TAP; piece += SPLIT) {
        let tap = piece / PIECES_PER_TAP;
        let first = piece % PIECES_PER_TAP * 8;
        let weights = fetch_weights(group * ((OUTPUTS + 15) / 16 * 16) + first_output, tap, first);
        var gains = Eight(vec4f(1.0), vec4f(1.0));
        if HAS_GAIN {
            gains = Eight(gains_from(first), gains_from(first + 4));
        }
        for (var row = 0; row < ROWS; row++) {
            let low = load_four(windows[row], tap * DILATION, group, first);
            let high = load_four(windows[row], tap * DILATION, group, first + 4);
            if NORMED {
                squares[row] += dot(low, low) + dot(high, high);
            }
            sums[row] += multiply(weights, Eight(low * gains.low, high * gains.high));
        }
    }
    partial_sums[thread] = sums;
    if NORMED {
        partial_squares[thread] = squares;
    }
    if SPLIT > 1 {
        workgroupBarrier();
    }

    for (var row = member; row < min(ROWS, total - first_row); row += SPLIT) {
        var sum = vec4f();
        var row_squares = 0.0;
        for (var other = thread - member; other < thread - member + SPLIT; other++) {
            sum += partial_sums[other][row];
            if NORMED {
                row_squares += partial_squares[other][row];
            }
        }
        if NORMED {
            sum *= inverseSqrt(row_squares / f32(WIDTH) + EPSILON);
        }
        // A gate's two halves are interleaved in the matrix, so two sums make one channel.
        let outputs_per_channel = select(1, 2, GATED);
        let columns = min(4, OUTPUTS - first_output);
        for (var column = 0; column < columns; column += outputs_per_channel) {
            let channel = (group * OUTPUTS + first_output + column) / outputs_per_channel;
            write_output(first_row + row, channel, sum[column], sum[column | 1]);
        }
    }
}
