// One thread inverts one row's spline. `invert_one` in spline.rs is the same function, with the explanations.

constexpr float BOUND = 5.0f, MINIMUM = 1e-3f;

// The size of one bin is `MINIMUM` of the range, and its share by a softmax of the rest.
struct Softmax {
    const float* logits;
    float top, total;
};

DEVICE Softmax softmax_of(const float* logits) {
    float top = logits[0];
    for (int bin = 1; bin < BINS; bin++) top = fmaxf(top, logits[bin]);
    float total = 0.0f;
    for (int bin = 0; bin < BINS; bin++) total += exponential(logits[bin] - top);
    return {logits, top, total};
}

DEVICE float bin_size(Softmax of, int bin) {
    return 2.0f * BOUND * (MINIMUM + (1.0f - MINIMUM * BINS) * exponential(of.logits[bin] - of.top) / of.total);
}

DEVICE float slope_at(const float* slopes, int knot) {
    if (knot == 0 || knot == BINS) return 1.0f;
    const float x = slopes[knot - 1];
    return MINIMUM + (fmaxf(x, 0.0f) + log1pf(exponential(-fabsf(x))));
}

DEVICE float invert(float y, const float* logits, const float* slopes) {
    if (fabsf(y) > BOUND) return y;
    const Softmax widths = softmax_of(logits);
    const Softmax heights = softmax_of(logits + BINS);
    int bin = 0;
    float left = -BOUND;
    float bottom = -BOUND;
    for (; bin + 1 < BINS && y >= bottom + bin_size(heights, bin); bin++) {
        left += bin_size(widths, bin);
        bottom += bin_size(heights, bin);
    }

    const float width = bin_size(widths, bin);
    const float height = bin_size(heights, bin);
    const float first_slope = slope_at(slopes, bin);
    const float mean_slope = height / width;
    const float rise = y - bottom;
    const float curvature = rise * (first_slope + slope_at(slopes, bin + 1) - 2.0f * mean_slope);
    const float square_term = curvature + height * (mean_slope - first_slope);
    const float linear_term = height * first_slope - curvature;
    const float constant_term = -mean_slope * rise;
    const float discriminant = fmaxf(linear_term * linear_term - 4.0f * square_term * constant_term, 0.0f);
    return left + 2.0f * constant_term / (-linear_term - square_root(discriminant)) * width;
}

KERNEL {
    const Tile tile = find_tile(a);
    if ((int)threadIdx.x >= tile.rows) return;
    const auto row_of = [&](View view) {
        return at(view, first_row_of(a, view, tile.sequence) + tile.index + threadIdx.x);
    };
    a.out[row_of(a.out_view)] =
        invert(a.y[row_of(a.y_view)], a.logits + row_of(a.logits_view), a.slopes + row_of(a.slopes_view));
}
