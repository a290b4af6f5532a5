// A sum, mean, maximum or arg max, over a row's channels or a sequence's rows. A workgroup makes
// one result.

struct Best {
    value: f32,
    index: i32,
}

var<workgroup> bests: array<Best, THREADS>;

// The first of equal values wins. A NaN always wins, so that a reduction never hides one.
fn larger(best: Best, other: Best) -> Best {
    let wins_tie = other.value == best.value && other.index < best.index;
    if other.value > best.value || is_nan(other.value) || wins_tie {
        return other;
    }
    return best;
}

fn kernel(block: i32, thread: i32) {
    let row = block / CHANNELS;
    let channel = block % CHANNELS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let sequence = place_of(a.out_view, row).sequence;
    let first = at(a.x_view, select(row, first_row_of(a.x_view, sequence), OVER_ROWS)) + channel;
    let count = select(a.x_view.channels, rows_of(a.x_view, sequence), OVER_ROWS);
    let step = select(1, a.x_view.stride, OVER_ROWS);

    var sum = 0.0;
    var best = Best(x[first], 0);
    for (var i = thread; i < count; i += THREADS) {
        sum += x[first + i * step];
        best = larger(best, Best(x[first + i * step], i));
    }
    if FINDS_MAX {
        bests[thread] = best;
        workgroupBarrier();
        for (var other = 1; other < THREADS && thread == 0; other++) {
            best = larger(best, bests[other]);
        }
    } else {
        best.value = sum_across(thread, sum) / f32(select(1, count, MEAN));
    }
    if thread == 0 {
        let bits = select(bitcast<u32>(best.value), u32(best.index), GIVES_INDEX);
        out[at(a.out_view, row) + channel] = bits;
    }
}
