// Repetition-aware sampling: one workgroup for each row. The nucleus is short, so it is found an id at a time.

struct Entry { logit: f32, id: i32 }
// One thread's run of ids, in the row that starts at `logits`.
struct Run { logits: i32, start: i32, end: i32, temperature: f32 }

const EACH = (IDS + THREADS - 1) / THREADS;
const LARGEST = 3.4028234e38;

var<workgroup> entries: array<Entry, THREADS>;
var<workgroup> masses: array<f32, THREADS>;
// What the first thread has decided for all.
var<workgroup> verdict: i32;

// The likeliest first, and of equals the lowest id.
fn precedes(left: Entry, right: Entry) -> bool {
    return left.logit > right.logit || (left.logit == right.logit && left.id < right.id);
}

fn best_in_block(thread: i32, entry: Entry) -> Entry {
    workgroupBarrier();
    entries[thread] = entry;
    for (var step = THREADS / 2; step > 0; step /= 2) {
        workgroupBarrier();
        if thread < step && precedes(entries[thread + step], entries[thread]) {
            entries[thread] = entries[thread + step];
        }
    }
    return workgroupUniformLoad(&entries[0]);
}

fn own_best(own: Run, after: Entry, skipped: i32) -> Entry {
    var best = Entry(-LARGEST, IDS);
    for (var id = own.start; id < own.end; id++) {
        let entry = Entry(logits[own.logits + id], id);
        if id != skipped && precedes(after, entry) && precedes(entry, best) {
            best = entry;
        }
    }
    return best;
}

fn weight_of(own: Run, logit: f32, top: Entry) -> f32 { return exp((logit - top.logit) / own.temperature); }

fn whole_mass(thread: i32, own: Run, top: Entry, skipped: i32) -> f32 {
    var mass = 0.0;
    for (var id = own.start; id < own.end; id++) {
        mass += select(weight_of(own, logits[own.logits + id], top), 0.0, id == skipped);
    }
    masses[thread] = mass;
    return sum_across(thread, mass);
}

fn share(thread: i32, value: i32) -> i32 {
    if thread == 0 {
        verdict = value;
    }
    return workgroupUniformLoad(&verdict);
}

fn row_of(view: View, tile: Tile) -> i32 { return at(view, first_row_of(view, tile.sequence) + tile.index); }

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    if tile.rows == 0 {
        return;
    }
    let given = row_of(a.settings_view, tile);
    let nucleus = row_of(a.scratch_view, tile);
    let allowed = clamp(i32(settings[given + 3]), 2, IDS);
    let top_k = select(allowed, min(i32(settings[given + 1]), allowed), settings[given + 1] >= 1.0);
    let own = Run(row_of(a.logits_view, tile), thread * EACH, min((thread + 1) * EACH, allowed), settings[given]);
    let is_greedy = share(thread, i32(own.temperature <= 0.0)) == 1;
    for (var id = own.start; id < min(own.start + EACH, IDS); id++) {
        if !is_finite(logits[own.logits + id]) {
            fail(tile.sequence, NOT_FINITE);
        }
    }

    var candidate = own_best(own, Entry(LARGEST, -1), -1);
    let top = best_in_block(thread, candidate);
    var pick = top.id;
    if !is_greedy {
        let goal = settings[given + 2] * whole_mass(thread, own, top, -1);
        var mass = 0.0;
        var kept = 0;
        for (var next = top; ; next = best_in_block(thread, candidate)) {
            mass += weight_of(own, next.logit, top);
            if thread == 0 {
                scratch[nucleus + 2 * kept] = f32(next.id);
                scratch[nucleus + 2 * kept + 1] = mass;
            }
            kept++;
            if share(thread, i32(kept < top_k && mass < goal)) == 0 {
                break;
            }
            if candidate.id == next.id {
                candidate = own_best(own, next, -1);
            }
        }
        var first = 0;
        if thread == 0 {
            var index = 0;
            while index < kept - 1 && scratch[nucleus + 2 * index + 1] <= settings[given + 5] * mass {
                index++;
            }
            first = i32(scratch[nucleus + 2 * index]);
        }
        pick = share(thread, first);
    }

    var repeats = 0;
    for (var index = 0; index < RECENT; index++) {
        repeats += i32(recent[row_of(a.recent_view, tile) + index] == pick);
    }
    if share(thread, i32(f32(repeats) >= settings[given + 4])) == 1 {
        let rejected = pick;
        let second = best_in_block(thread, own_best(own, Entry(LARGEST, -1), rejected));
        pick = second.id;
        if !is_greedy {
            let goal = settings[given + 6] * whole_mass(thread, own, second, rejected);
            if thread == 0 {
                var mass = 0.0;
                var owner = 0;
                for (; owner < THREADS - 1 && mass + masses[owner] <= goal; owner++) {
                    mass += masses[owner];
                }
                // If rounding leaves the goal out of reach, the last id that has a weight stands.
                for (var id = owner * EACH; id < min((owner + 1) * EACH, allowed) && mass <= goal; id++) {
                    let weight = select(weight_of(own, logits[own.logits + id], second), 0.0, id == rejected);
                    if weight > 0.0 {
                        mass += weight;
                        pick = id;
                    }
                }
            }
        }
    }
    if thread == 0 {
        out[row_of(a.out_view, tile)] = select(0, pick, pick < IDS);
    }
}
