// Attention for one row, which a whole block computes.
//
// Each team of `TEAM` lanes keeps an online softmax over its share of the keys, and the teams are
// merged at the end. A lane holds one piece of a head, which is 8 channels.

constexpr int TEAMS = THREADS / TEAM;

DEVICE void load_piece(const Args& a, int piece, float (&out)[8]) {
    if (CACHE_IS_F32) {
        load_eight((const float*)(a.cache + 2 * piece), out);
    } else {
        unpack_bf16(a.cache[piece], out);
    }
}

// Adds one piece of the row that a relative table has for a key which is `distance` rows after the
// query.
DEVICE void add_relative(const Args& a, int table, int distance, int piece, float (&out)[8]) {
    if (distance < -WINDOW || distance > WINDOW) {
        return;
    }
    const float* row = a.vectors + table + (WINDOW + distance) * HEAD_SIZE;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        if (8 * piece + i < HEAD_SIZE) {
            out[i] += row[8 * piece + i];
        }
    }
}

// Replaces a row's queries by their attention output, for `HEADS` heads that share their keys.
DEVICE void attend(const Args& a, int row, int first_head) {
    __shared__ float team_maxima[TEAMS][HEADS];
    __shared__ float team_totals[TEAMS][HEADS];
    __shared__ float team_sums[TEAMS][HEADS][8 * TEAM];
    const int team = threadIdx.x / TEAM;
    const int member = threadIdx.x % TEAM;
    const int key_piece = first_head / (QUERY_HEADS / KEY_HEADS) * PIECES + min(member, PIECES - 1);
    float* out = a.out + at(a.out_view, row) + first_head * HEAD_SIZE;

    const Place place = place_of(a, a.out_view, row);
    const auto [start, end] = visible_to(a, place.sequence, place.index, place.rows);

    float queries[HEADS][8];
    float sums[HEADS][8] = {};
    float maxima[HEADS];
    float totals[HEADS] = {};
#pragma unroll
    for (int head = 0; head < HEADS; head++) {
        maxima[head] = LOWEST;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            queries[head][i] =
                8 * member + i < HEAD_SIZE ? SCALE * out[head * HEAD_SIZE + 8 * member + i] : 0.0f;
        }
    }

    for (int first = start; first < end; first += TEAMS * DEPTH) {
        // The loads of `DEPTH` positions are issued together, to hide their latency.
        float keys[DEPTH][8];
        float values[DEPTH][8];
#pragma unroll
        for (int step = 0; step < DEPTH; step++) {
            const int position = first + step * TEAMS + team;
            const int piece = first_piece(a, place.sequence, min(position, end - 1)) + key_piece;
            load_piece(a, piece, keys[step]);
            load_piece(a, piece + KEY_HEADS * PIECES, values[step]);
            if (HAS_RELATIVE_KEYS) {
                const int distance = position - place.index;
                add_relative(a, a.relative_keys, distance, member, keys[step]);
                add_relative(a, a.relative_values, distance, member, values[step]);
            }
        }
#pragma unroll
        for (int iteration = 0; iteration < DEPTH * HEADS; iteration++) {
            const int step = iteration / HEADS;
            const int head = iteration % HEADS;
            float score = 0.0f;
#pragma unroll
            for (int i = 0; i < 8; i++) {
                score = fmaf(queries[head][i], keys[step][i], score);
            }
            score = sum_across<TEAM>(score);
            if (first + step * TEAMS + team < end) {
                const float max_score = fmaxf(maxima[head], score);
                const float rescale = __expf(maxima[head] - max_score);
                const float weight = __expf(score - max_score);
                maxima[head] = max_score;
                totals[head] = fmaf(totals[head], rescale, weight);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    sums[head][i] = fmaf(sums[head][i], rescale, weight * values[step][i]);
                }
            }
        }
    }

#pragma unroll
    for (int head = 0; head < HEADS; head++) {
        if (member == 0) {
            team_maxima[team][head] = maxima[head];
            team_totals[team][head] = totals[head];
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            team_sums[team][head][8 * member + i] = sums[head][i];
        }
    }
    __syncthreads();

    // Merges the teams' softmaxes, each rescaled to the largest score of all.
    const int busy_teams = min(TEAMS, end - start);
    for (int cell = threadIdx.x; cell < HEADS * HEAD_SIZE; cell += THREADS) {
        const int head = cell / HEAD_SIZE;
        float max_score = LOWEST;
        float total = 0.0f;
        float sum = 0.0f;
        for (int other = 0; other < busy_teams; other++) {
            max_score = fmaxf(max_score, team_maxima[other][head]);
        }
        for (int other = 0; other < busy_teams; other++) {
            const float weight = __expf(team_maxima[other][head] - max_score);
            total = fmaf(team_totals[other][head], weight, total);
            sum = fmaf(team_sums[other][head][cell % HEAD_SIZE], weight, sum);
        }
        out[cell] = sum / total;
    }
}
