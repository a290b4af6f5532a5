// Picks an id from a row of logits, without sorting. Top-k, top-p and the draw each ask where a running sum over the
// descending scores reaches a goal, which a radix search answers. Masses are integers, so that atomics can add them
// in any order.

// Ordered as the scores are. A forbidden id has key 0.
DEVICE unsigned key_of(float score) {
    const unsigned bits = __float_as_uint(score);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float score_of(unsigned key) { return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key); }

// Rounded down. The fraction is below 1.
DEVICE unsigned portion(unsigned total, float fraction) {
    return __umulhi(total, (unsigned)(fraction * 4294967296.0f));
}

template <class Value, class Join> DEVICE Value join_block(Value value, Join join) {
    __shared__ Value warps[THREADS / 32];
    for (int other = 16; other > 0; other /= 2) value = join(value, __shfl_xor_sync(~0u, value, other));
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = join(value, warps[warp]);
    return value;
}

// The key at which the amounts, summed from the highest key down, reach a goal; and the sum of those above it.
struct Found {
    unsigned key, above;
};

template <class Key, class Amount> DEVICE Found search(unsigned goal, Key key_at, Amount amount_at) {
    __shared__ unsigned bins[256], sixteens[16];
    Found found = {};
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
        bins[threadIdx.x] = 0;
        __syncthreads();
        for (int id = threadIdx.x; id < VOCABULARY; id += THREADS) {
            const unsigned key = key_at(id), amount = (key ^ found.key) >> shift > 255 ? 0 : amount_at(id);
            if (amount > 0) atomicAdd(&bins[key >> shift & 255], amount);
        }
        __syncthreads();
        if (threadIdx.x < 16) {
            unsigned sum = 0;
            for (int bin = 0; bin < 16; bin++) sum += bins[16 * threadIdx.x + bin];
            sixteens[threadIdx.x] = sum;
        }
        __syncthreads();
        int high = 15, low = 15;
        while (high > 0 && found.above + sixteens[high] < goal) found.above += sixteens[high--];
        while (low > 0 && found.above + bins[16 * high + low] < goal) found.above += bins[16 * high + low--];
        found.key |= (unsigned)(16 * high + low) << shift;
        __syncthreads();
    }
    return found;
}

KERNEL {
    constexpr bool FITS_IN_BLOCK = VOCABULARY <= 8192;
    __shared__ unsigned block_keys[FITS_IN_BLOCK ? VOCABULARY : 1];
    const int row = blockIdx.x, thread = threadIdx.x;
    if (row >= total_rows(a, a.out_view)) return;
    const int sequence = place_of(a, a.out_view, row).sequence;
    unsigned* keys = FITS_IN_BLOCK ? block_keys : a.keys + at(a.keys_view, row);
    const float* logits = a.logits + at(a.logits_view, row);
    const float* settings = a.settings + at(a.settings_view, first_row_of(a, a.settings_view, sequence));
    const float temperature = settings[0], top_k = settings[1], top_p = settings[2], penalty = settings[3];
    const float draw = a.draw[at(a.draw_view, first_row_of(a, a.draw_view, sequence))];

    for (int id = thread; id < VOCABULARY; id += THREADS) {
        if (!is_finite(logits[id])) fail(a, sequence, NOT_FINITE);
        keys[id] = is_finite(logits[id]) ? key_of(logits[id]) : 0;
    }
    if (HAS_PENALISED) {
        __syncthreads();
        for (int index = thread; index < rows_of(a, a.penalised_view, sequence); index += THREADS) {
            const int id = a.penalised[at(a.penalised_view, first_row_of(a, a.penalised_view, sequence) + index)];
            if (id >= 0 && id < VOCABULARY)
                keys[id] = key_of(logits[id] > 0.0f ? logits[id] / penalty : logits[id] * penalty);
        }
        __syncthreads();
        for (int index = 0; index < rows_of(a, a.forbidden_view, sequence); index++) {
            const int* range = a.forbidden + at(a.forbidden_view, first_row_of(a, a.forbidden_view, sequence) + index);
            for (int id = min(max(range[0], 0), VOCABULARY) + thread; id < min(range[1], VOCABULARY); id += THREADS)
                keys[id] = 0;
        }
    }
    __syncthreads();

    const auto key_at = [&](int id) { return keys[id]; };
    const auto join_ids = [&](auto value, auto value_at, auto join) {
        for (int id = thread; id < VOCABULARY; id += THREADS) value = join(value, value_at(id));
        return join_block(value, join);
    };
    const auto add = [](auto left, auto right) { return left + right; };
    const unsigned top = join_ids(0u, key_at, [](unsigned left, unsigned right) { return max(left, right); });
    if (top == 0 && thread == 0) fail(a, sequence, ALL_FORBIDDEN);

    // The pick is one of the ids that have this key, counted from the lowest.
    unsigned picked = top, tie = 0;
    if (temperature > 0.0f && top > 0) {
        unsigned lowest = 1;
        if (top_k >= 1.0f && top_k < VOCABULARY)
            lowest = max(lowest, search((unsigned)top_k, key_at, [](int) { return 1u; }).key);
        const auto weight_of = [&](unsigned key) {
            return key == top ? 1.0f : key < lowest ? 0.0f : expf((score_of(key) - score_of(top)) / temperature);
        };
        const float unit = 2147483648.0f / join_ids(0.0f, [&](int id) { return weight_of(keys[id]); }, add);
        const auto mass_of = [&](unsigned key) { return (unsigned)fmaf(weight_of(key), unit, 0.5f); };
        const auto mass_at = [&](int id) { return mass_of(keys[id]); };
        const auto ties_before = [&](Found found, unsigned goal) {
            return (goal - found.above - 1) / max(mass_of(found.key), 1u);
        };

        unsigned total = join_ids(0u, mass_at, add);
        if (top_p < 1.0f) {
            const unsigned goal = max(portion(total, top_p), 1u);
            const Found last = search(goal, key_at, mass_at);
            total = last.above + (ties_before(last, goal) + 1) * mass_of(last.key);
        }
        const unsigned goal = draw < 1.0f ? portion(total, draw) + 1 : total;
        const Found found = search(goal, key_at, mass_at);
        picked = found.key, tie = ties_before(found, goal);
    }

    const auto reversed = [](int id) { return ~(unsigned)id; };
    const unsigned id = tie > 0 ? ~search(tie + 1, reversed, [&](int id) { return keys[id] == picked ? 1u : 0u; }).key
                                : ~join_ids(
                                      0u, [&](int id) { return keys[id] == picked ? reversed(id) : 0u; },
                                      [](unsigned left, unsigned right) { return max(left, right); });
    if (thread == 0) a.out[at(a.out_view, row)] = id < VOCABULARY ? id : 0;
}
