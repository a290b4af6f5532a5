// Which keys a query sees, and how they are loaded. The mask counts in blocks of `BLOCK` positions,
// and a negative `BACK` or `AHEAD` means no limit.

const LOWEST = -3e38f;

struct Visible {
    start: i32,
    end: i32,
}

// The positions that are visible to row `index` of a sequence which has `rows` rows in this call.
fn visible_to(sequence: i32, index: i32, rows: i32) -> Visible {
    let first_new = table[a.starts + sequence];
    let block = (first_new + index) / BLOCK;
    let length = first_new + select(0, rows, ADDS_KEYS);
    let start = select(max(block - BACK, 0) * BLOCK, 0, BACK < 0);
    return Visible(start, select(min(length, (block + AHEAD + 1) * BLOCK), length, AHEAD < 0));
}

fn load_piece(piece: i32) -> Eight {
    if CACHE_IS_F32 {
        return Eight(bitcast<vec4f>(cache[2 * piece]), bitcast<vec4f>(cache[2 * piece + 1]));
    }
    return unpack_bf16(cache[piece]);
}
