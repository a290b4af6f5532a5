// Flash attention. A workgroup replaces one head of `TILE_ROWS` queries by its output, and each
// thread takes one query. Tiles of keys and values go through workgroup memory.
//
// The tiles of keys start at multiples of `KEYS`, and a key that a query does not see is skipped.
// So a query's bits do not depend on the other queries of its workgroup.

var<workgroup> keys: array<array<Eight, PIECES>, KEYS>;
var<workgroup> values: array<array<Eight, PIECES>, KEYS>;

var<private> query: array<Eight, PIECES>;
var<private> sums: array<Eight, PIECES>;

// Four channels of the query at `start`. Channels beyond the head are zero.
fn load_query(start: i32, first: i32) -> vec4f {
    let channels = vec4i(first) + vec4i(0, 1, 2, 3);
    let i = start + min(channels, vec4i(HEAD_SIZE - 1));
    let four = vec4f(out[i.x], out[i.y], out[i.z], out[i.w]);
    return select(vec4f(), SCALE * four, channels < vec4i(HEAD_SIZE));
}

fn store_output(start: i32, first: i32, four: vec4f) {
    for (var i = 0; i < min(4, HEAD_SIZE - first); i++) {
        out[start + first + i] = four[i];
    }
}

// Positions that no query sees may never have been written, so they are not loaded.
fn stage_tile(thread: i32, sequence: i32, key_head: i32, first_key: i32, seen: Visible) {
    for (var cell = thread; cell < KEYS * PIECES; cell += THREADS) {
        let position = first_key + cell / PIECES;
        if seen.start <= position && position < seen.end {
            let piece = first_piece(sequence, position) + key_head * PIECES + cell % PIECES;
            keys[cell / PIECES][cell % PIECES] = load_piece(piece);
            values[cell / PIECES][cell % PIECES] = load_piece(piece + KEY_HEADS * PIECES);
        }
    }
}

fn kernel(block: i32, thread: i32) {
    let tiles = View(0, 0, a.tiles, 0);
    let head = block % QUERY_HEADS;
    if block / QUERY_HEADS >= total_rows(tiles) {
        return;
    }
    let tile = place_of(tiles, block / QUERY_HEADS);
    let sequence = tile.sequence;
    let rows = rows_of(a.out_view, sequence);
    let first_index = tile.index * TILE_ROWS;
    let last_index = min(first_index + TILE_ROWS, rows) - 1;
    let index = first_index + thread;
    let start = at(a.out_view, first_row_of(a.out_view, sequence) + index) + head * HEAD_SIZE;
    var visible = Visible();
    if index <= last_index {
        visible = visible_to(sequence, index, rows);
        for (var piece = 0; piece < PIECES; piece++) {
            query[piece] = Eight(load_query(start, 8 * piece), load_query(start, 8 * piece + 4));
        }
    }

    let seen = Visible(
        visible_to(sequence, first_index, rows).start,
        visible_to(sequence, last_index, rows).end,
    );
    var max_score = LOWEST;
    var total = 0.0;
    for (var first_key = seen.start / KEYS * KEYS; first_key < seen.end; first_key += KEYS) {
        workgroupBarrier();
        stage_tile(thread, sequence, head / (QUERY_HEADS / KEY_HEADS), first_key, seen);
        workgroupBarrier();
        let end = min(visible.end - first_key, KEYS);
        for (var key = max(visible.start - first_key, 0); key < end; key++) {
            var score = 0.0;
            for (var piece = 0; piece < PIECES; piece++) {
                let stored = keys[key][piece];
                score += dot(stored.low, query[piece].low) + dot(stored.high, query[piece].high);
            }
            let earlier_max = max_score;
            max_score = max(max_score, score);
            let rescale = exp(max(earlier_max - max_score, -100.0));
            let weight = exp(score - max_score);
            total = total * rescale + weight;
            for (var piece = 0; piece < PIECES; piece++) {
                let value = values[key][piece];
                sums[piece].low = sums[piece].low * rescale + weight * value.low;
                sums[piece].high = sums[piece].high * rescale + weight * value.high;
            }
        }
    }
    if index <= last_index {
        for (var piece = 0; piece < PIECES; piece++) {
            store_output(start, 8 * piece, sums[piece].low / total);
            store_output(start, 8 * piece + 4, sums[piece].high / total);
        }
    }
}
