// A linear layer or a convolution of few rows, with the ops that are fused before and after it.
//
// A tile is `ROWS` rows of 4 outputs. `SPLIT` threads share out a tile's inputs, and their partial
// sums are added at the end.

const TILES_PER_GROUP = (OUTPUTS + 3) / 4;
const TILES_PER_ROW = GROUPS * TILES_PER_GROUP;

var<workgroup> partial_sums: array<array<vec4f, ROWS>, THREADS>;
var<workgroup> partial_squares: array<array<f32, ROWS>, THREADS>;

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
    for (var piece = member; piece < PIECES; piece += SPLIT) {
        let tap = piece / PIECES_PER_TAP;
        let first = piece % PIECES_PER_TAP * 8;
        let weights = fetch_weights(group * PACKED_OUTPUTS + first_output, tap, first);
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
        write_outputs(first_row + row, group, first_output, sum, row_squares);
    }
}
