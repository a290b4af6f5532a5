// A linear layer or a convolution of many rows. It gives the bits of `matmul`.
//
// A workgroup makes `ROWS` rows of `COLUMNS` outputs, of which each thread makes 4 by 4. Each step
// takes one piece of 8 inputs. The inputs and weights of `STAGES` steps go through workgroup
// memory together, so each is loaded once for the whole workgroup.
//
// `matmul` deals the pieces out to `SPLIT` threads, and then adds their sums. Here the steps take
// those shares one after another, which keeps the order of every addition.

const QUADS = COLUMNS / 4;
const TILES_PER_GROUP = (OUTPUTS + COLUMNS - 1) / COLUMNS;
const TILES_PER_ROW = GROUPS * TILES_PER_GROUP;
const STEPS_PER_SHARE = (PIECES + SPLIT - 1) / SPLIT;
const STEPS = SPLIT * STEPS_PER_SHARE;
const_assert THREADS == ROWS * STAGES && THREADS == ROWS / 4 * QUADS;

var<workgroup> staged_inputs: array<array<Eight, ROWS>, STAGES>;
var<workgroup> staged_squares: array<array<f32, ROWS>, STAGES>;
var<workgroup> staged_weights: array<array<Weights, QUADS>, STAGES>;

// The piece of a step. The last step of a share may have none.
fn piece_of(step: i32) -> i32 {
    return step / STEPS_PER_SHARE + step % STEPS_PER_SHARE * SPLIT;
}

fn has_piece(step: i32) -> bool {
    return step < STEPS && piece_of(step) < PIECES;
}

// Stages one row's inputs for a step, and with them the weights of the quad that has its number.
fn stage(step: i32, row: i32, window: Window, group: i32, first_output: i32) {
    let tap = piece_of(step) / PIECES_PER_TAP;
    let first = piece_of(step) % PIECES_PER_TAP * 8;
    let low = load_four(window, tap * DILATION, group, first);
    let high = load_four(window, tap * DILATION, group, first + 4);
    if NORMED {
        staged_squares[step % STAGES][row] = dot(low, low) + dot(high, high);
    }
    var inputs = Eight(low, high);
    if HAS_GAIN {
        inputs = Eight(low * gains_from(first), high * gains_from(first + 4));
    }
    staged_inputs[step % STAGES][row] = inputs;
    let output = first_output + 4 * row;
    if row < QUADS && output < OUTPUTS {
        let weights = fetch_weights(group * PACKED_OUTPUTS + output, tap, first);
        staged_weights[step % STAGES][row] = weights;
    }
}

fn kernel(block: i32, thread: i32) {
    let total = total_rows(a.out_view);
    let first_row = block / TILES_PER_ROW * ROWS;
    if first_row >= total {
        return;
    }
    let group = block % TILES_PER_ROW / TILES_PER_GROUP;
    let first_output = block % TILES_PER_GROUP * COLUMNS;
    let window = window_of(min(first_row + thread / STAGES, total - 1));
    let quad = thread % QUADS;
    let own_row = thread / QUADS * 4;

    // These have a column, or a component, for each of the thread's rows.
    var share = mat4x4f();
    var sums = mat4x4f();
    var share_squares = vec4f();
    var squares = vec4f();
    for (var first_step = 0; first_step < STEPS; first_step += STAGES) {
        workgroupBarrier();
        if has_piece(first_step + thread % STAGES) {
            stage(first_step + thread % STAGES, thread / STAGES, window, group, first_output);
        }
        workgroupBarrier();
        for (var slot = 0; slot < STAGES; slot++) {
            if has_piece(first_step + slot) {
                let weights = staged_weights[slot][quad];
                for (var row = 0; row < 4; row++) {
                    share[row] += multiply(weights, staged_inputs[slot][own_row + row]);
                    if NORMED {
                        share_squares[row] += staged_squares[slot][own_row + row];
                    }
                }
            }
            if (first_step + slot) % STEPS_PER_SHARE == STEPS_PER_SHARE - 1 {
                sums += share;
                squares += share_squares;
                share = mat4x4f();
                share_squares = vec4f();
            }
        }
    }
    for (var row = 0; row < min(4, total - first_row - own_row); row++) {
        let output = first_output + 4 * quad;
        write_outputs(first_row + own_row + row, group, output, sums[row], squares[row]);
    }
}
