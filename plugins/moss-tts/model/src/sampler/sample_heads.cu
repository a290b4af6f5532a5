// One block for each head of each row. It sorts the head's ids by score, and one thread then walks down them.

KERNEL {
    __shared__ float scores[IDS];
    __shared__ int order[PLACES];
    const Tile tile = find_tile(a);
    if (tile.rows == 0) return;
    const auto row_of = [&](View view) { return at(view, first_row_of(a, view, tile.sequence) + tile.index); };
    const int head = tile.channel, thread = threadIdx.x;
    const float* settings = a.settings + row_of(a.settings_view);
    const float* said = a.said + row_of(a.said_view) + min(head, SETS - 1) * WORDS;
    const float temperature = settings[0], top_p = settings[2], penalty = settings[3];
    const int allowed = min(max((int)settings[4], 1), IDS);
    const int top_k = !(temperature > 0.0f) ? 1 : settings[1] >= 1.0f && settings[1] < allowed ? settings[1] : allowed;

    for (int id = thread; id < PLACES; id += THREADS) {
        order[id] = id;
        if (id >= IDS) continue;
        const float logit = a.logits[row_of(a.logits_view) + head * IDS + id];
        const bool is_said = (int)said[id / 16] >> id % 16 & 1;
        if (!is_finite(logit)) fail(a, tile.sequence, NOT_FINITE);
        scores[id] = !is_finite(logit) ? 0.0f : !is_said ? logit : logit > 0.0f ? logit / penalty : logit * penalty;
    }
    __syncthreads();

    // A bitonic sort: the likeliest first, of equals the lowest id, and the masked ones last.
    for (int run = 2; run <= PLACES; run *= 2) {
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = thread; pair < PLACES / 2; pair += THREADS) {
                const int place = 2 * pair - (pair & (gap - 1)), left = order[place], right = order[place + gap];
                const bool by_score = max(left, right) < allowed && scores[left] != scores[right];
                const bool is_ordered = by_score ? scores[left] > scores[right] : left < right;
                if (is_ordered != ((place & run) == 0)) order[place] = right, order[place + gap] = left;
            }
            __syncthreads();
        }
    }
    if (thread > 0) return;

    // Each score becomes the mass up to and including its own.
    const float top = scores[order[0]];
    float mass = 0.0f;
    for (int rank = 0; rank < top_k; rank++) {
        float& score = scores[order[rank]];
        score = mass += score == top ? 1.0f : expf((score - top) / temperature);
    }
    int last = 0, pick = 0;
    while (last < top_k - 1 && scores[order[last]] <= top_p * mass) last++;
    const float goal = a.draws[row_of(a.draws_view) + head] * scores[order[last]];
    while (pick < last && scores[order[pick]] <= goal) pick++;
    a.out[row_of(a.out_view) + head] = order[pick];
}
