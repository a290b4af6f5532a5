// Repetition-aware sampling: one block for each row. The nucleus is short, so it is found an id at a time.

struct Entry {
    float logit;
    int id;
};

// The likeliest first, and of equals the lowest id.
DEVICE bool precedes(Entry left, Entry right) {
    return left.logit > right.logit || (left.logit == right.logit && left.id < right.id);
}

DEVICE Entry best_in_block(Entry entry) {
    __shared__ Entry warps[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) {
        const Entry other = {__shfl_xor_sync(~0u, entry.logit, step), __shfl_xor_sync(~0u, entry.id, step)};
        if (precedes(other, entry)) entry = other;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = entry;
    __syncthreads();
    for (int warp = 0; warp < THREADS / 32; warp++)
        if (precedes(warps[warp], entry)) entry = warps[warp];
    return entry;
}

KERNEL {
    constexpr int EACH = (IDS + THREADS - 1) / THREADS;
    constexpr float LARGEST = 3.4028235e38f;
    __shared__ float masses[THREADS];
    __shared__ int first;
    const Tile tile = find_tile(a);
    if (tile.rows == 0) return;
    const auto row_of = [&](View view) { return at(view, first_row_of(a, view, tile.sequence) + tile.index); };
    const float *logits = a.logits + row_of(a.logits_view), *settings = a.settings + row_of(a.settings_view);
    float* nucleus = a.scratch + row_of(a.scratch_view);
    const float temperature = settings[0], top_p = settings[2];
    const int allowed = min(max((int)settings[3], 2), IDS), thread = threadIdx.x;
    const int top_k = settings[1] >= 1.0f && settings[1] < allowed ? (int)settings[1] : allowed;

    // Each thread has a run of ids.
    const int start = thread * EACH, end = min(start + EACH, allowed);
    for (int id = start; id < min(start + EACH, IDS); id++)
        if (!is_finite(logits[id])) fail(a, tile.sequence, NOT_FINITE);
    const auto own_best = [&](Entry after, int skipped) {
        Entry best = {-LARGEST, IDS};
        for (int id = start; id < end; id++) {
            const Entry entry = {logits[id], id};
            if (id != skipped && precedes(after, entry) && precedes(entry, best)) best = entry;
        }
        return best;
    };
    const auto weight_of = [&](float logit, Entry top) { return expf((logit - top.logit) / temperature); };
    const auto whole_mass = [&](Entry top, int skipped) {
        float mass = 0.0f, total = 0.0f;
        for (int id = start; id < end; id++) mass += id == skipped ? 0.0f : weight_of(logits[id], top);
        masses[thread] = mass;
        __syncthreads();
        for (int other = 0; other < THREADS; other++) total += masses[other];
        return total;
    };

    Entry own = own_best({LARGEST, -1}, -1);
    const Entry top = best_in_block(own);
    int pick = top.id;
    if (temperature > 0.0f) {
        const float goal = top_p * whole_mass(top, -1);
        float mass = 0.0f;
        int kept = 0;
        for (Entry next = top;; next = best_in_block(own)) {
            mass += weight_of(next.logit, top);
            if (thread == 0) nucleus[2 * kept] = next.id, nucleus[2 * kept + 1] = mass;
            if (++kept == top_k || !(mass < goal)) break;
            if (own.id == next.id) own = own_best(next, -1);
        }
        if (thread == 0) {
            int index = 0;
            while (index < kept - 1 && nucleus[2 * index + 1] <= settings[5] * mass) index++;
            first = nucleus[2 * index];
        }
        __syncthreads();
        pick = first;
    }

    int repeats = 0;
    for (int index = 0; index < RECENT; index++) repeats += a.recent[row_of(a.recent_view) + index] == pick;
    if (repeats >= settings[4]) {
        const int rejected = pick;
        const Entry second = best_in_block(own_best({LARGEST, -1}, rejected));
        pick = second.id;
        const float goal = temperature > 0.0f ? settings[6] * whole_mass(second, rejected) : 0.0f;
        if (temperature > 0.0f && thread == 0) {
            float mass = 0.0f;
            int run = 0;
            while (run < THREADS - 1 && mass + masses[run] <= goal) mass += masses[run++];
            // If rounding leaves the goal out of reach, the last id that has a weight stands.
            for (int id = run * EACH; id < min((run + 1) * EACH, allowed) && mass <= goal; id++) {
                const float weight = id == rejected ? 0.0f : weight_of(logits[id], second);
                if (weight > 0.0f) mass += weight, pick = id;
            }
        }
    }
    if (thread == 0) a.out[row_of(a.out_view)] = pick < IDS ? pick : 0;
}
