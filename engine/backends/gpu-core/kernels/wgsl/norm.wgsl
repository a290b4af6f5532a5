// RMSNorm or LayerNorm, with the modulation after it. A workgroup normalises one group of `WIDTH`
// channels.

fn kernel(block: i32, thread: i32) {
    let row = block / (CHANNELS / WIDTH);
    let first = block % (CHANNELS / WIDTH) * WIDTH;
    if row >= total_rows(a.out_view) {
        return;
    }
    let source = at(a.x_view, row) + first;
    var mean = 0.0;
    if CENTRED {
        for (var i = thread; i < WIDTH; i += THREADS) {
            mean += x[source + i];
        }
        mean = sum_across(thread, mean) / f32(WIDTH);
    }
    var squares = 0.0;
    for (var i = thread; i < WIDTH; i += THREADS) {
        let centred = x[source + i] - mean;
        squares += centred * centred;
    }
    let inverse_rms = inverseSqrt(sum_across(thread, squares) / f32(WIDTH) + EPSILON);
    for (var i = thread; i < WIDTH; i += THREADS) {
        var value = (x[source + i] - mean) * inverse_rms;
        if HAS_GAIN {
            value *= vectors[a.gain + i];
        }
        if HAS_BIAS {
            value += vectors[a.bias + i];
        }
        if HAS_FACTORS {
            let factors_row = beside(a.factors_view, a.out_view, row);
            value *= factors[at(a.factors_view, factors_row) + first + i];
        }
        if HAS_SHIFTS {
            value += shifts[at(a.shifts_view, beside(a.shifts_view, a.out_view, row)) + first + i];
        }
        out[at(a.out_view, row) + first + i] = value;
    }
}
