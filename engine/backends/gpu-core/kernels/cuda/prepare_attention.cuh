// What comes before attention: the norms, RoPE, and the write to the KV cache.

// Applies RMSNorm and RoPE to one head of a row, which a warp does together. A query goes to the
// output, and a key or a value goes into the KV cache. `head` counts the queries' heads, then the
// keys', then the values'.
DEVICE void prepare_head(const Args& a, int row, int head) {
    constexpr int PAIRS = HEAD_SIZE / 2;
    const int lane = threadIdx.x % 32;
    const int stored_head = head - QUERY_HEADS;
    const bool is_query = stored_head < 0;
    const bool is_value = stored_head >= KEY_HEADS;
    const float* x;
    if (is_query) {
        x = a.q + at(a.q_view, row) + head * HEAD_SIZE;
    } else if (is_value) {
        const int value_row = beside(a, a.v_view, a.out_view, row);
        x = a.v + at(a.v_view, value_row) + (stored_head - KEY_HEADS) * HEAD_SIZE;
    } else {
        const int key_row = beside(a, a.k_view, a.out_view, row);
        x = a.k + at(a.k_view, key_row) + stored_head * HEAD_SIZE;
    }
    const float* angle =
        a.angles + (HAS_ANGLES ? at(a.angles_view, beside(a, a.angles_view, a.out_view, row)) : 0);
    const Place place = place_of(a, a.out_view, row);
    const int position = listed(a, a.starts + place.sequence) + place.index;
    const int piece = first_piece(a, place.sequence, position) + stored_head * PIECES;

    float inverse_rms = 1.0f;
    if (!is_value && (is_query ? Q_NORMED : K_NORMED)) {
        float squares = 0.0f;
        for (int i = lane; i < HEAD_SIZE; i += 32) {
            squares = fmaf(x[i], x[i], squares);
        }
        inverse_rms = rsqrtf(sum_across(squares) / HEAD_SIZE + (is_query ? Q_EPSILON : K_EPSILON));
    }
    const bool has_gain = !is_value && (is_query ? HAS_Q_GAIN : HAS_K_GAIN);
    const auto normed = [&](int i) {
        return x[i] * inverse_rms *
               (has_gain ? a.vectors[(is_query ? a.q_gain : a.k_gain) + i] : 1.0f);
    };

    for (int i = lane; i < 8 * PIECES; i += 32) {
        float value = i < HEAD_SIZE ? normed(i) : 0.0f;
        if (HAS_ANGLES && !is_value && i < HEAD_SIZE) {
            const int pair = ADJACENT ? i / 2 : i % max(PAIRS, 1);
            const int distance = ADJACENT ? 1 : max(PAIRS, 1);
            const float partner = i / distance % 2 ? normed(i - distance) : -normed(i + distance);
            value = value * angle[pair] + partner * angle[PAIRS + pair];
        }
        if (is_query) {
            if (i < HEAD_SIZE) {
                a.out[at(a.out_view, row) + head * HEAD_SIZE + i] = value;
            }
        } else if (CACHE_IS_F32) {
            ((unsigned*)a.cache)[8 * piece + i] = __float_as_uint(value);
        } else {
            ((unsigned short*)a.cache)[8 * piece + i] = to_bf16(value);
        }
    }
}
