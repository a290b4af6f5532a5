// Picks an id from a row of logits, without sorting. Top-k, top-p and the draw each ask where a
// running sum over the descending scores reaches a goal, which a radix search answers. Masses are
// integers, so that atomics can add them in any order.

// Maps a score to an integer key, in the same order. Key 0 is kept for forbidden ids.
DEVICE unsigned key_of(float score) {
    const unsigned bits = __float_as_uint(score);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float score_of(unsigned key) { return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key); }

// `total` times a fraction below 1, rounded down.
DEVICE unsigned fraction_of(unsigned total, float fraction) {
    return __umulhi(total, (unsigned)(fraction * 4294967296.0f));
}

// Combines a value from every thread of the block, and gives every thread the result.
template <class Value, class Combine>
DEVICE Value reduce_block(Value value, Combine combine) {
    __shared__ Value warps[THREADS / 32];
    for (int other = 16; other > 0; other /= 2) {
        value = combine(value, __shfl_xor_sync(~0u, value, other));
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) {
        warps[threadIdx.x / 32] = value;
    }
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < THREADS / 32; warp++) {
        value = combine(value, warps[warp]);
    }
    return value;
}

// The key at which the amounts, summed from the highest key down, reach a goal. `above` is the sum
// of the amounts of all higher keys.
struct Threshold {
    unsigned key;
    unsigned above;
};

// Finds the key one byte at a time, from the highest byte. Each thread clears one of the 256 bins,
// and `bin_groups` holds the sum of each 16 bins.
template <class Key, class Amount>
DEVICE Threshold radix_search(unsigned goal, Key key_at, Amount amount_at) {
    __shared__ unsigned bins[256];
    __shared__ unsigned bin_groups[16];
    Threshold found = {};
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
        bins[threadIdx.x] = 0;
        __syncthreads();
        for (int id = threadIdx.x; id < VOCABULARY; id += THREADS) {
            const unsigned key = key_at(id);
            const unsigned amount = (key ^ found.key) >> shift > 255 ? 0 : amount_at(id);
            if (amount > 0) {
                atomicAdd(&bins[key >> shift & 255], amount);
            }
        }
        __syncthreads();
        if (threadIdx.x < 16) {
            unsigned sum = 0;
            for (int bin = 0; bin < 16; bin++) {
                sum += bins[16 * threadIdx.x + bin];
            }
            bin_groups[threadIdx.x] = sum;
        }
        __syncthreads();
        int high = 15;
        int low = 15;
        while (high > 0 && found.above + bin_groups[high] < goal) {
            found.above += bin_groups[high];
            high--;
        }
        while (low > 0 && found.above + bins[16 * high + low] < goal) {
            found.above += bins[16 * high + low];
            low--;
        }
        found.key |= (unsigned)(16 * high + low) << shift;
        __syncthreads();
    }
    return found;
}

KERNEL {
    constexpr bool FITS_IN_BLOCK = VOCABULARY <= 8192;
    __shared__ unsigned block_keys[FITS_IN_BLOCK ? VOCABULARY : 1];
    const int row = blockIdx.x;
    const int thread = threadIdx.x;
    if (row >= total_rows(a, a.out_view)) {
        return;
    }
    const int sequence = place_of(a, a.out_view, row).sequence;
    unsigned* keys = FITS_IN_BLOCK ? block_keys : a.keys + at(a.keys_view, row);
    const float* logits = a.logits + at(a.logits_view, row);
    const float* settings =
        a.settings + at(a.settings_view, first_row_of(a, a.settings_view, sequence));
    const float temperature = settings[0];
    const float top_k = settings[1];
    const float top_p = settings[2];
    const float penalty = settings[3];
    const float draw = a.draw[at(a.draw_view, first_row_of(a, a.draw_view, sequence))];

    for (int id = thread; id < VOCABULARY; id += THREADS) {
        if (!is_finite(logits[id])) {
            fail(a, sequence, NOT_FINITE);
        }
        keys[id] = is_finite(logits[id]) ? key_of(logits[id]) : 0;
    }
    if (HAS_PENALISED) {
        __syncthreads();
        for (int index = thread; index < rows_of(a, a.penalised_view, sequence); index += THREADS) {
            const int list_row = first_row_of(a, a.penalised_view, sequence) + index;
            const int id = a.penalised[at(a.penalised_view, list_row)];
            if (id >= 0 && id < VOCABULARY) {
                keys[id] = key_of(logits[id] > 0.0f ? logits[id] / penalty : logits[id] * penalty);
            }
        }
        __syncthreads();
        for (int index = 0; index < rows_of(a, a.forbidden_view, sequence); index++) {
            const int list_row = first_row_of(a, a.forbidden_view, sequence) + index;
            const int* range = a.forbidden + at(a.forbidden_view, list_row);
            for (int id = min(max(range[0], 0), VOCABULARY) + thread;
                 id < min(range[1], VOCABULARY); id += THREADS) {
                keys[id] = 0;
            }
        }
    }
    __syncthreads();

    const auto key_at = [&](int id) { return keys[id]; };
    const auto reduce_ids = [&](auto value, auto value_at, auto combine) {
        for (int id = thread; id < VOCABULARY; id += THREADS) {
            value = combine(value, value_at(id));
        }
        return reduce_block(value, combine);
    };
    const auto add = [](auto left, auto right) { return left + right; };
    const auto larger = [](unsigned left, unsigned right) { return max(left, right); };
    const unsigned max_key = reduce_ids(0u, key_at, larger);
    if (max_key == 0 && thread == 0) {
        fail(a, sequence, ALL_FORBIDDEN);
    }

    // The result is one of the ids whose key is `picked`. `tie` says which, counted from the lowest
    // id.
    unsigned picked = max_key;
    unsigned tie = 0;
    if (temperature > 0.0f && max_key > 0) {
        unsigned min_key = 1;
        if (top_k >= 1.0f && top_k < VOCABULARY) {
            min_key =
                max(min_key, radix_search((unsigned)top_k, key_at, [](int) { return 1u; }).key);
        }
        const auto weight_of = [&](unsigned key) {
            if (key == max_key) {
                return 1.0f;
            }
            if (key < min_key) {
                return 0.0f;
            }
            return expf((score_of(key) - score_of(max_key)) / temperature);
        };
        // The masses add up to about 2^31, which leaves room for rounding.
        const float mass_per_weight =
            2147483648.0f / reduce_ids(0.0f, [&](int id) { return weight_of(keys[id]); }, add);
        const auto mass_of = [&](unsigned key) {
            return (unsigned)fmaf(weight_of(key), mass_per_weight, 0.5f);
        };
        const auto mass_at = [&](int id) { return mass_of(keys[id]); };
        const auto ties_before = [&](Threshold found, unsigned goal) {
            return (goal - found.above - 1) / max(mass_of(found.key), 1u);
        };

        unsigned total = reduce_ids(0u, mass_at, add);
        if (top_p < 1.0f) {
            const unsigned goal = max(fraction_of(total, top_p), 1u);
            const Threshold last = radix_search(goal, key_at, mass_at);
            total = last.above + (ties_before(last, goal) + 1) * mass_of(last.key);
        }
        const unsigned goal = draw < 1.0f ? fraction_of(total, draw) + 1 : total;
        const Threshold found = radix_search(goal, key_at, mass_at);
        picked = found.key;
        tie = ties_before(found, goal);
    }

    // Inverting an id's bits makes the lowest id the highest key.
    const auto reversed = [](int id) { return ~(unsigned)id; };
    unsigned id;
    if (tie > 0) {
        const auto count_if_picked = [&](int id) { return keys[id] == picked ? 1u : 0u; };
        id = ~radix_search(tie + 1, reversed, count_if_picked).key;
    } else {
        const auto reversed_if_picked = [&](int id) {
            return keys[id] == picked ? reversed(id) : 0u;
        };
        id = ~reduce_ids(0u, reversed_if_picked, larger);
    }
    if (thread == 0) {
        a.out[at(a.out_view, row)] = id < VOCABULARY ? id : 0;
    }
}
