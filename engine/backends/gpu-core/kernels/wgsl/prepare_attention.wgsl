// Applies RMSNorm and RoPE to queries and keys. The queries go to the output, and the keys and
// values go into the KV cache. A workgroup takes one head.

const ALL_HEADS = QUERY_HEADS + 2 * KEY_HEADS;
const PAIRS = max(HEAD_SIZE / 2, 1);

var<workgroup> channels: array<f32, 8 * PIECES>;

// Channel `i` of a head, or zero in its padding. `head` counts the queries' heads, then the keys',
// then the values'.
fn load(row: i32, head: i32, i: i32) -> f32 {
    if i >= HEAD_SIZE {
        return 0.0;
    }
    if head < QUERY_HEADS {
        return q[at(a.q_view, row) + head * HEAD_SIZE + i];
    }
    let inner = (head - QUERY_HEADS) % KEY_HEADS * HEAD_SIZE + i;
    if head < QUERY_HEADS + KEY_HEADS {
        return k[at(a.k_view, beside(a.k_view, a.out_view, row)) + inner];
    }
    return v[at(a.v_view, beside(a.v_view, a.out_view, row)) + inner];
}

// Channel `i` of the workgroup's head, after RoPE if the head has it.
fn rotated(row: i32, head: i32, i: i32) -> f32 {
    if !HAS_ANGLES || head >= QUERY_HEADS + KEY_HEADS || i >= HEAD_SIZE {
        return channels[i];
    }
    let first_angle = at(a.angles_view, beside(a.angles_view, a.out_view, row));
    let pair = first_angle + select(i % PAIRS, i / 2, ADJACENT);
    let gap = select(PAIRS, 1, ADJACENT);
    let side = i / gap % 2 * 2 - 1;
    return channels[i] * angles[pair]
        + f32(side) * channels[i - side * gap] * angles[PAIRS + pair];
}

fn kernel(block: i32, thread: i32) {
    let row = block / ALL_HEADS;
    let head = block % ALL_HEADS;
    if row >= total_rows(a.out_view) {
        return;
    }
    let is_query = head < QUERY_HEADS;
    var squares = 0.0;
    for (var i = thread; i < 8 * PIECES; i += THREADS) {
        channels[i] = load(row, head, i);
        squares += channels[i] * channels[i];
    }
    if head < QUERY_HEADS + KEY_HEADS && select(K_NORMED, Q_NORMED, is_query) {
        let epsilon = select(K_EPSILON, Q_EPSILON, is_query);
        let inverse_rms = inverseSqrt(sum_across(thread, squares) / f32(HEAD_SIZE) + epsilon);
        for (var i = thread; i < HEAD_SIZE; i += THREADS) {
            channels[i] *= inverse_rms;
            if select(HAS_K_GAIN, HAS_Q_GAIN, is_query) {
                channels[i] *= vectors[select(a.k_gain, a.q_gain, is_query) + i];
            }
        }
    }
    workgroupBarrier();

    let place = place_of(a.out_view, row);
    let position = table[a.starts + place.sequence] + place.index;
    let piece = first_piece(place.sequence, position) + (head - QUERY_HEADS) * PIECES;
    for (var i = 2 * thread; i < 8 * PIECES; i += 2 * THREADS) {
        let two = vec2f(rotated(row, head, i), rotated(row, head, i + 1));
        if is_query {
            if i < HEAD_SIZE {
                out[at(a.out_view, row) + head * HEAD_SIZE + i] = two.x;
            }
            if i + 1 < HEAD_SIZE {
                out[at(a.out_view, row) + head * HEAD_SIZE + i + 1] = two.y;
            }
        } else if CACHE_IS_F32 {
            cache[8 * piece + i] = bitcast<u32>(two.x);
            cache[8 * piece + i + 1] = bitcast<u32>(two.y);
        } else {
            cache[4 * piece + i / 2] = to_bf16(two.x) | (to_bf16(two.y) << 16u);
        }
    }
}
