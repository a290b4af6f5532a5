// Picks an id from a row of logits, without sorting. Top-k, top-p and the draw each ask where a
// running sum over the descending scores reaches a goal, which a radix search answers. Masses are
// integers, so that atomics can add them in any order. Every loop is shared out among the threads,
// since some drivers cut long ones short.

// What a search adds up: ids by score, their masses by score, or the ids that have the picked key,
// lowest first.
const COUNTS = 0;
const MASSES = 1;
const TIES = 2;

var<workgroup> bins: array<atomic<u32>, 256>;
var<workgroup> bin_groups: array<u32, 16>;
var<workgroup> shared_max_key: atomic<u32>;
var<workgroup> whole_mass: atomic<u32>;
var<workgroup> first_tie: atomic<u32>;
var<workgroup> decision: u32;

var<private> first_key: i32;
var<private> temperature: f32;
var<private> max_key: u32;
var<private> min_key: u32;
var<private> mass_per_weight: f32;
var<private> picked: u32;

// Gives a condition on which all threads agree, in a form that may guard a barrier. WGSL does not
// count private variables or atomic loads as uniform, and DirectX's FXC enforces that.
fn as_uniform(thread: i32, condition: bool) -> bool {
    if thread == 0 {
        decision = u32(condition);
    }
    return workgroupUniformLoad(&decision) != 0u;
}

// Maps a score to an integer key, in the same order. Key 0 is kept for forbidden ids.
fn key_of(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

fn score_of(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u));
}

fn weight_of(key: u32) -> f32 {
    if key == max_key {
        return 1.0;
    }
    if key < min_key {
        return 0.0;
    }
    return exp(max((score_of(key) - score_of(max_key)) / temperature, -100.0));
}

fn mass_of(key: u32) -> u32 {
    return u32(weight_of(key) * mass_per_weight + 0.5);
}

// `total` times a fraction below 1, rounded down. WGSL has no 64-bit multiplication, so this works
// on 16-bit halves.
fn fraction_of(total: u32, fraction: f32) -> u32 {
    let fixed = u32(fraction * 4294967296.0);
    let carry = ((total & 0xffffu) * (fixed & 0xffffu)) >> 16u;
    let lower = (total >> 16u) * (fixed & 0xffffu) + carry;
    let middle = (total & 0xffffu) * (fixed >> 16u) + (lower & 0xffffu);
    return (total >> 16u) * (fixed >> 16u) + (lower >> 16u) + (middle >> 16u);
}

// The key at which the amounts, summed from the highest key down, reach a goal. `above` is the sum
// of the amounts of all higher keys.
struct Threshold {
    key: u32,
    above: u32,
}

// Finds the key one byte at a time, from the highest byte. Each thread clears one of the 256 bins,
// and `bin_groups` holds the sum of each 16 bins.
fn radix_search(thread: i32, mode: i32, goal: u32) -> Threshold {
    var found = Threshold();
    for (var shift = 24; shift >= 0; shift -= 8) {
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        for (var id = thread; id < VOCABULARY; id += THREADS) {
            let own = keys[first_key + id];
            let key = select(own, ~u32(id), mode == TIES);
            if ((key ^ found.key) >> u32(shift)) < 256u {
                var amount = u32(mode == COUNTS || own == picked);
                if mode == MASSES {
                    amount = mass_of(own);
                }
                if amount > 0u {
                    atomicAdd(&bins[(key >> u32(shift)) & 255u], amount);
                }
            }
        }
        workgroupBarrier();
        if thread < 16 {
            var sum = 0u;
            for (var bin = 0; bin < 16; bin++) {
                sum += atomicLoad(&bins[16 * thread + bin]);
            }
            bin_groups[thread] = sum;
        }
        workgroupBarrier();
        var high = 15;
        for (; high > 0 && found.above + bin_groups[high] < goal; high--) {
            found.above += bin_groups[high];
        }
        var bin = 16 * high + 15;
        for (; bin > 16 * high && found.above + atomicLoad(&bins[bin]) < goal; bin--) {
            found.above += atomicLoad(&bins[bin]);
        }
        found.key |= u32(bin) << u32(shift);
        workgroupBarrier();
    }
    return found;
}

fn ties_before(found: Threshold, goal: u32) -> u32 {
    return (goal - found.above - 1u) / max(mass_of(found.key), 1u);
}

// Fills `keys` from the logits, with the repetition penalty and the forbidden ranges.
fn score_ids(thread: i32, row: i32, sequence: i32, penalty: f32) {
    let first_logit = at(a.logits_view, row);
    for (var id = thread; id < VOCABULARY; id += THREADS) {
        let logit = logits[first_logit + id];
        if !is_finite(logit) {
            fail(sequence, NOT_FINITE);
        }
        keys[first_key + id] = select(0u, key_of(logit), is_finite(logit));
    }
    if HAS_PENALISED {
        storageBarrier();
        for (var index = thread; index < rows_of(a.penalised_view, sequence); index += THREADS) {
            let list_row = first_row_of(a.penalised_view, sequence) + index;
            let id = penalised[at(a.penalised_view, list_row)];
            if id >= 0 && id < VOCABULARY {
                let logit = logits[first_logit + id];
                let score = select(logit * penalty, logit / penalty, logit > 0.0);
                keys[first_key + id] = key_of(score);
            }
        }
        storageBarrier();
        for (var index = 0; index < rows_of(a.forbidden_view, sequence); index++) {
            let range = at(a.forbidden_view, first_row_of(a.forbidden_view, sequence) + index);
            let end = min(forbidden[range + 1], VOCABULARY);
            let start = clamp(forbidden[range], 0, VOCABULARY);
            for (var id = start + thread; id < end; id += THREADS) {
                keys[first_key + id] = 0u;
            }
        }
    }
    storageBarrier();
}

// Sets `picked`, and gives the number of ids with that key that come before the pick.
fn draw_key(thread: i32, top_k: f32, top_p: f32, fraction: f32) -> u32 {
    min_key = 1u;
    if top_k >= 1.0 && top_k < f32(VOCABULARY) {
        min_key = max(min_key, radix_search(thread, COUNTS, u32(top_k)).key);
    }
    var weights = 0.0;
    for (var id = thread; id < VOCABULARY; id += THREADS) {
        weights += weight_of(keys[first_key + id]);
    }
    // The masses add up to about 2^31, which leaves room for rounding.
    mass_per_weight = 2147483648.0 / sum_across(thread, weights);
    var total = 0u;
    for (var id = thread; id < VOCABULARY; id += THREADS) {
        total += mass_of(keys[first_key + id]);
    }
    if total > 0u {
        atomicAdd(&whole_mass, total);
    }
    workgroupBarrier();
    total = atomicLoad(&whole_mass);

    if top_p < 1.0 {
        let goal = max(fraction_of(total, top_p), 1u);
        let last = radix_search(thread, MASSES, goal);
        total = last.above + (ties_before(last, goal) + 1u) * mass_of(last.key);
    }
    let goal = select(total, fraction_of(total, fraction) + 1u, fraction < 1.0);
    let found = radix_search(thread, MASSES, goal);
    picked = found.key;
    return ties_before(found, goal);
}

fn kernel(row: i32, thread: i32) {
    if row >= total_rows(a.out_view) {
        return;
    }
    let sequence = place_of(a.out_view, row).sequence;
    let first_setting = at(a.settings_view, first_row_of(a.settings_view, sequence));
    first_key = at(a.keys_view, row);
    temperature = settings[first_setting];
    if thread == 0 {
        atomicStore(&shared_max_key, 0u);
        atomicStore(&whole_mass, 0u);
        atomicStore(&first_tie, u32(VOCABULARY));
    }
    workgroupBarrier();
    score_ids(thread, row, sequence, settings[first_setting + 3]);

    for (var id = thread; id < VOCABULARY; id += THREADS) {
        max_key = max(max_key, keys[first_key + id]);
    }
    atomicMax(&shared_max_key, max_key);
    workgroupBarrier();
    max_key = atomicLoad(&shared_max_key);
    if max_key == 0u && thread == 0 {
        fail(sequence, ALL_FORBIDDEN);
    }

    picked = max_key;
    var tie = 0u;
    if as_uniform(thread, temperature > 0.0 && max_key > 0u) {
        let fraction = draw[at(a.draw_view, first_row_of(a.draw_view, sequence))];
        tie = draw_key(thread, settings[first_setting + 1], settings[first_setting + 2], fraction);
    }
    var result: u32;
    if as_uniform(thread, tie > 0u) {
        result = ~radix_search(thread, TIES, tie + 1u).key;
    } else {
        for (var id = thread; id < VOCABULARY; id += THREADS) {
            if keys[first_key + id] == picked {
                atomicMin(&first_tie, u32(id));
            }
        }
        workgroupBarrier();
        result = atomicLoad(&first_tie);
    }
    if thread == 0 {
        out[at(a.out_view, row)] = select(0, i32(result), result < u32(VOCABULARY));
    }
}
