// Replaces one query head of one row by its attention output, with an online softmax over tiles of
// keys.
//
// Each thread scores one key of a tile. Then each team of `PIECES` threads sums its share of the
// values. A piece is 8 channels of a head.

const TEAMS = THREADS / PIECES;

var<workgroup> query: array<f32, 8 * PIECES>;
var<workgroup> scores: array<f32, THREADS>;
var<workgroup> pieces: array<i32, THREADS>;
var<workgroup> team_sums: array<array<vec4f, 2>, THREADS>;
var<workgroup> team_totals: array<f32, THREADS>;

// Adds one piece of the row that a relative table has for a key which is `distance` rows after the
// query.
fn with_relative(stored: Eight, start: i32, distance: i32, piece: i32) -> Eight {
    if !HAS_RELATIVE_KEYS || abs(distance) > WINDOW {
        return stored;
    }
    var added = array<vec4f, 2>();
    for (var i = 0; i < min(8, HEAD_SIZE - 8 * piece); i++) {
        added[i / 4][i % 4] = vectors[start + (WINDOW + distance) * HEAD_SIZE + 8 * piece + i];
    }
    return Eight(stored.low + added[0], stored.high + added[1]);
}

fn query_from(i: i32) -> vec4f {
    return vec4f(query[i], query[i + 1], query[i + 2], query[i + 3]);
}

fn kernel(block: i32, thread: i32) {
    let row = block / QUERY_HEADS;
    let head = block % QUERY_HEADS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let first_channel = at(a.out_view, row) + head * HEAD_SIZE;
    for (var i = thread; i < 8 * PIECES; i += THREADS) {
        query[i] = select(0.0, SCALE * out[first_channel + min(i, HEAD_SIZE - 1)], i < HEAD_SIZE);
    }
    let place = place_of(a.out_view, row);
    let visible = visible_to(place.sequence, place.index, place.rows);

    var max_score = LOWEST;
    var total = 0.0;
    var sum = Eight();
    for (var first = visible.start; first < visible.end; first += THREADS) {
        let count = min(THREADS, visible.end - first);
        workgroupBarrier();
        if thread < count {
            let key_head = head / (QUERY_HEADS / KEY_HEADS);
            let key = first_piece(place.sequence, first + thread) + key_head * PIECES;
            let key_distance = first + thread - place.index;
            var score = 0.0;
            for (var piece = 0; piece < PIECES; piece++) {
                let stored = load_piece(key + piece);
                let eight = with_relative(stored, a.relative_keys, key_distance, piece);
                score += dot(eight.low, query_from(8 * piece))
                    + dot(eight.high, query_from(8 * piece + 4));
            }
            scores[thread] = score;
            pieces[thread] = key + KEY_HEADS * PIECES;
        }
        workgroupBarrier();

        let earlier_max = max_score;
        for (var key = 0; key < count; key++) {
            max_score = max(max_score, scores[key]);
        }
        let rescale = exp(max(earlier_max - max_score, -100.0));
        total *= rescale;
        sum = Eight(sum.low * rescale, sum.high * rescale);
        for (var key = thread / PIECES; key < count; key += TEAMS) {
            let weight = exp(scores[key] - max_score);
            let stored = load_piece(pieces[key] + thread % PIECES);
            let key_distance = first + key - place.index;
            let value = with_relative(stored, a.relative_values, key_distance, thread % PIECES);
            total += weight;
            sum = Eight(sum.low + weight * value.low, sum.high + weight * value.high);
        }
    }
    team_sums[thread] = array(sum.low, sum.high);
    team_totals[thread] = total;
    workgroupBarrier();

    // Merges the teams' sums, which are all relative to the same largest score.
    for (var i = thread; i < HEAD_SIZE; i += THREADS) {
        var merged = vec2f();
        for (var member = i / 8; member < TEAMS * PIECES; member += PIECES) {
            merged += vec2f(team_sums[member][i / 4 % 2][i % 4], team_totals[member]);
        }
        out[first_channel + i] = merged.x / merged.y;
    }
}
