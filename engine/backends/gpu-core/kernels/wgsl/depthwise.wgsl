// A convolution whose outputs each read one input channel, with the bias, activation, scale and
// residual after it.

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let place = place_of(a.out_view, row);
    let first_row = first_row_of(a.x_view, place.sequence);
    var sum = 0.0;
    if HAS_BIAS {
        sum = vectors[a.bias + channel];
    }
    for (var tap = 0; tap < TAPS; tap++) {
        let index = place.index * STRIDE + tap * DILATION - HISTORY;
        let input_channel = channel / OUTPUTS_PER_INPUT;
        var input: f32;
        if index < 0 {
            input = history[past(a.history_ring, place.sequence, index) + input_channel];
        } else {
            input = x[at(a.x_view, first_row + index) + input_channel];
        }
        sum += vectors[a.taps + channel * TAPS + tap] * input;
    }
    store_output(row, channel, formula(sum, 0.0));
}
