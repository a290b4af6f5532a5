// One thread inverts one row's spline. `invert_one` in spline.rs is the same function, with the explanations.

const BOUND = 5.0;
const MINIMUM = 1e-3;

// The size of one bin is `MINIMUM` of the range, and its share by a softmax of the rest.
struct Softmax {
    start: i32,
    top: f32,
    total: f32,
}

fn softmax_of(start: i32) -> Softmax {
    var top = logits[start];
    for (var bin = 1; bin < BINS; bin++) { top = max(top, logits[start + bin]); }
    var total = 0.0;
    for (var bin = 0; bin < BINS; bin++) { total += exponential(logits[start + bin] - top); }
    return Softmax(start, top, total);
}

fn bin_size(sizes: Softmax, bin: i32) -> f32 {
    let weight = exponential(logits[sizes.start + bin] - sizes.top);
    return 2.0 * BOUND * (MINIMUM + (1.0 - MINIMUM * f32(BINS)) * weight / sizes.total);
}

fn slope_at(start: i32, knot: i32) -> f32 {
    if knot == 0 || knot == BINS {
        return 1.0;
    }
    let x = slopes[start + knot - 1];
    return MINIMUM + (max(x, 0.0) + log(1.0 + exponential(-abs(x))));
}

fn invert(value: f32, first_logit: i32, first_slope: i32) -> f32 {
    if abs(value) > BOUND {
        return value;
    }
    let widths = softmax_of(first_logit);
    let heights = softmax_of(first_logit + BINS);
    var bin = 0;
    var left = -BOUND;
    var bottom = -BOUND;
    for (; bin + 1 < BINS && value >= bottom + bin_size(heights, bin); bin++) {
        left += bin_size(widths, bin);
        bottom += bin_size(heights, bin);
    }

    let width = bin_size(widths, bin);
    let height = bin_size(heights, bin);
    let left_slope = slope_at(first_slope, bin);
    let mean_slope = height / width;
    let rise = value - bottom;
    let curvature = rise * (left_slope + slope_at(first_slope, bin + 1) - 2.0 * mean_slope);
    let square_term = curvature + height * (mean_slope - left_slope);
    let linear_term = height * left_slope - curvature;
    let constant_term = -mean_slope * rise;
    let discriminant = max(linear_term * linear_term - 4.0 * square_term * constant_term, 0.0);
    return left + 2.0 * constant_term / (-linear_term - square_root(discriminant)) * width;
}

fn row_of(view: View, tile: Tile, thread: i32) -> i32 {
    return at(view, first_row_of(view, tile.sequence) + tile.index + thread);
}

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    if thread >= tile.rows {
        return;
    }
    let value = y[row_of(a.y_view, tile, thread)];
    let x = invert(value, row_of(a.logits_view, tile, thread), row_of(a.slopes_view, tile, thread));
    out[row_of(a.out_view, tile, thread)] = x;
}
