// Which keys a query sees. The mask counts in blocks of `BLOCK` positions, and a negative `BACK` or
// `AHEAD` means no limit.

constexpr float LOWEST = -3e38f;

struct Visible {
    int start;
    int end;
};

// The positions that are visible to row `index` of a sequence which has `rows` rows in this call.
DEVICE Visible visible_to(const Args& a, int sequence, int index, int rows) {
    const int first_new = listed(a, a.starts + sequence);
    const int block = (first_new + index) / BLOCK;
    const int length = first_new + (ADDS_KEYS ? rows : 0);
    return {BACK < 0 ? 0 : max(block - BACK, 0) * BLOCK,
            AHEAD < 0 ? length : min(length, (block + AHEAD + 1) * BLOCK)};
}
