// One workgroup for each head of each row. It sorts the head's ids by score, and one thread then walks down them.

var<workgroup> scores: array<f32, IDS>;
var<workgroup> order: array<i32, PLACES>;

fn row_of(view: View, tile: Tile) -> i32 { return at(view, first_row_of(view, tile.sequence) + tile.index); }

fn score_ids(tile: Tile, thread: i32, penalty: f32) {
    let first_word = row_of(a.said_view, tile) + min(tile.channel, SETS - 1) * WORDS;
    for (var id = thread; id < PLACES; id += THREADS) {
        order[id] = id;
        if id < IDS {
            let logit = logits[row_of(a.logits_view, tile) + tile.channel * IDS + id];
            let is_said = ((u32(said[first_word + id / 16]) >> u32(id % 16)) & 1u) == 1u;
            if !is_finite(logit) { fail(tile.sequence, NOT_FINITE); }
            let score = select(logit, select(logit * penalty, logit / penalty, logit > 0.0), is_said);
            scores[id] = select(0.0, score, is_finite(logit));
        }
    }
    workgroupBarrier();
}

// A bitonic sort: the likeliest first, of equals the lowest id, and the masked ones last.
fn sort_ids(thread: i32, allowed: i32) {
    for (var run = 2; run <= PLACES; run *= 2) {
        for (var gap = run / 2; gap > 0; gap /= 2) {
            for (var pair = thread; pair < PLACES / 2; pair += THREADS) {
                let place = 2 * pair - (pair & (gap - 1));
                let left = order[place];
                let right = order[place + gap];
                var is_ordered = left < right;
                if max(left, right) < allowed && scores[left] != scores[right] {
                    is_ordered = scores[left] > scores[right];
                }
                if is_ordered != ((place & run) == 0) {
                    order[place] = right;
                    order[place + gap] = left;
                }
            }
            workgroupBarrier();
        }
    }
}

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    if tile.rows == 0 {
        return;
    }
    let given = row_of(a.settings_view, tile);
    let temperature = settings[given];
    let allowed = clamp(i32(settings[given + 4]), 1, IDS);
    let asked = select(allowed, min(i32(settings[given + 1]), allowed), settings[given + 1] >= 1.0);
    let top_k = select(1, asked, temperature > 0.0);
    score_ids(tile, thread, settings[given + 3]);
    sort_ids(thread, allowed);
    if thread > 0 {
        return;
    }

    // Each score becomes the mass up to and including its own.
    let top = scores[order[0]];
    var mass = 0.0;
    for (var rank = 0; rank < top_k; rank++) {
        let score = scores[order[rank]];
        mass += select(exp(max((score - top) / temperature, -100.0)), 1.0, score == top);
        scores[order[rank]] = mass;
    }
    var last = 0;
    while last < top_k - 1 && scores[order[last]] <= settings[given + 2] * mass { last++; }
    let goal = draws[row_of(a.draws_view, tile) + tile.channel] * scores[order[last]];
    var pick = 0;
    while pick < last && scores[order[pick]] <= goal { pick++; }
    out[row_of(a.out_view, tile) + tile.channel] = order[pick];
}
