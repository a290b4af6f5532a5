// What both matmul kernels do before and after they multiply: find a row's inputs, and finish its
// outputs.

const PIECES_PER_TAP = (WIDTH + 7) / 8;
const PIECES = TAPS * PIECES_PER_TAP;
const PACKED_OUTPUTS = (OUTPUTS + 15) / 16 * 16;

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

// Applies the bias, the activation or gate, the factors and the residual to one result.
fn write_output(row: i32, channel: i32, sum: f32, up: f32) {
    var pair = vec2f(sum, up);
    if HAS_BIAS {
        pair.x += vectors[a.bias + channel];
    }
    if HAS_UP_BIAS {
        pair.y += vectors[a.up_bias + channel];
    }
    store_output(row, channel, formula(pair.x, pair.y));
}

// Finishes one row of the 4 outputs from `first_output` on, from their sums.
fn write_outputs(row: i32, group: i32, first_output: i32, sums: vec4f, squares: f32) {
    var sum = sums;
    if NORMED {
        sum *= inverseSqrt(squares / f32(WIDTH) + EPSILON);
    }
    // A gate's two halves are interleaved in the matrix, so two sums make one channel.
    let outputs_per_channel = select(1, 2, GATED);
    let columns = min(4, OUTPUTS - first_output);
    for (var column = 0; column < columns; column += outputs_per_channel) {
        let channel = (group * OUTPUTS + first_output + column) / outputs_per_channel;
        write_output(row, channel, sum[column], sum[column | 1]);
    }
}
