// Embedding lookup: sums a row from each of up to four tables. A table that is too large for one
// buffer comes in several parts. An id of -1 adds nothing.

// The element's index in the part, or -1 if the id's row is not in this part.
fn look_up(part: Part, row: i32, channel: i32) -> i32 {
    let id = ids[at(a.ids_view, row) + part.column];
    if id < -1 || id >= part.table_rows {
        fail(place_of(a.out_view, row).sequence, ID_OUTSIDE_TABLE);
    }
    let inner = id - part.first_row;
    return select(-1, inner * CHANNELS + channel, id >= part.first_row && inner < part.rows);
}

// The index of the word that holds an element. A word holds two 16-bit elements.
fn word_of(format: i32, index: i32) -> i32 {
    return max(select(index / 2, index, format == F32), 0);
}

// Takes an element out of its word. An index of -1 gives zero.
fn decode(format: i32, index: i32, word: u32) -> f32 {
    let bits = word >> u32((index & 1) * 16);
    let narrow = select(bitcast<f32>(bits << 16u), unpack2x16float(bits).x, format == F16);
    let value = select(narrow, bitcast<f32>(word), format == F32);
    return select(value, 0.0, index < 0);
}

fn kernel(block: i32, thread: i32) {
    let row = (block * THREADS + thread) / CHANNELS;
    let channel = (block * THREADS + thread) % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    var index = look_up(a.part0, row, channel);
    var sum = decode(FORMAT0, index, words0[word_of(FORMAT0, index)]);
    if ACCUMULATES {
        sum += out[at(a.out_view, row) + channel];
    }
    if PARTS > 1 {
        index = look_up(a.part1, row, channel);
        sum += decode(FORMAT1, index, words1[word_of(FORMAT1, index)]);
    }
    if PARTS > 2 {
        index = look_up(a.part2, row, channel);
        sum += decode(FORMAT2, index, words2[word_of(FORMAT2, index)]);
    }
    if PARTS > 3 {
        index = look_up(a.part3, row, channel);
        sum += decode(FORMAT3, index, words3[word_of(FORMAT3, index)]);
    }
    out[at(a.out_view, row) + channel] = sum;
}
