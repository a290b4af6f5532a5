// Helpers for every kernel, including a plugin's. They need no optional feature of an adapter.

// A value's rows in its buffer. `spans` is where the table lists each sequence's first row, and
// then the total.
struct View {
    start: i32,
    stride: i32,
    spans: i32,
    channels: i32,
}

// A history, which is a ring buffer of rows. The table lists where each sequence's ring starts at
// `bases`, and which row each sequence writes next at `heads`.
struct Ring {
    bases: i32,
    heads: i32,
    rows: i32,
    channels: i32,
}

// Some rows of an embedding table, and the column of ids that picks from that table.
struct Part {
    column: i32,
    first_row: i32,
    rows: i32,
    table_rows: i32,
}

// A row's sequence, the row's index in that sequence, and the number of rows in that sequence.
struct Place {
    sequence: i32,
    index: i32,
    rows: i32,
}

struct Eight {
    low: vec4f,
    high: vec4f,
}

// An axis holds only 65,535 workgroups, so a long grid is folded.
@compute @workgroup_size(THREADS)
fn run(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    kernel(i32(id.y * grid.x + id.x), i32(thread));
}

// Where a row starts in its buffer.
fn at(view: View, row: i32) -> i32 {
    return view.start + row * view.stride;
}

fn first_row_of(view: View, sequence: i32) -> i32 {
    return table[view.spans + sequence];
}

fn rows_of(view: View, sequence: i32) -> i32 {
    return first_row_of(view, sequence + 1) - first_row_of(view, sequence);
}

// The rows of all sequences together. A grid is sized for a bucket, so threads beyond these rows
// must do nothing.
fn total_rows(view: View) -> i32 {
    return first_row_of(view, a.sequences);
}

// Finds a row's sequence by binary search.
fn place_of(view: View, row: i32) -> Place {
    var low = 0;
    for (var high = a.sequences; high - low > 1;) {
        let middle = (low + high) / 2;
        if first_row_of(view, middle) <= row {
            low = middle;
        } else {
            high = middle;
        }
    }
    return Place(low, row - first_row_of(view, low), rows_of(view, low));
}

// The row of `other` that goes with a row of `view`. If a sequence has only one row in `other`,
// that row is broadcast.
fn beside(other: View, view: View, row: i32) -> i32 {
    if other.spans == view.spans {
        return row;
    }
    let place = place_of(view, row);
    let last_index = rows_of(other, place.sequence) - 1;
    return first_row_of(other, place.sequence) + min(place.index, last_index);
}

// Where the history holds a row from before this call. An `index` of -1 is the latest row.
fn past(ring: Ring, sequence: i32, index: i32) -> i32 {
    let slot = table[ring.heads + sequence] + index;
    let wrapped = select(slot, slot + ring.rows, slot < 0);
    return table[ring.bases + sequence] + wrapped * ring.channels;
}

var<workgroup> addends: array<f32, THREADS>;

// Sums `value` over the workgroup. All threads must call this together, and `THREADS` must be a
// power of two.
fn sum_across(thread: i32, value: f32) -> f32 {
    workgroupBarrier();
    addends[thread] = value;
    for (var step = THREADS / 2; step > 0; step /= 2) {
        workgroupBarrier();
        if thread < step {
            addends[thread] += addends[thread + step];
        }
    }
    return workgroupUniformLoad(&addends[0]);
}

// These two test a float's bits, since a driver may assume that floats are finite.
fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

fn is_nan(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u;
}

fn to_bf16(value: f32) -> u32 {
    // Rounding would carry a NaN's bits into the sign, and leave a zero.
    let bits = bitcast<u32>(value);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(value));
}

fn unpack_bf16(words: vec4u) -> Eight {
    let even = bitcast<vec4f>(words << vec4u(16u));
    let odd = bitcast<vec4f>(words & vec4u(0xffff0000u));
    return Eight(vec4f(even.x, odd.x, even.y, odd.y), vec4f(even.z, odd.z, even.w, odd.w));
}

// Clamps `x`. Unlike `clamp`, this lets a NaN through.
fn bounded(x: f32, low: f32, high: f32) -> f32 {
    return select(clamp(x, low, high), x, is_nan(x));
}

// The sine of `x` plus `quarter_turns` right angles. WGSL promises only three digits for its own
// sine, and only within one period.
fn wave(x: f32, quarter_turns: i32) -> f32 {
    let turns = round(x * 0.63661977);
    let rest = fma(turns, -7.5497899e-8, fma(turns, -4.8375130e-4, fma(turns, -1.5703125, x)));
    let square = rest * rest;
    let odd_tail = 8.3321609e-3 - square * 1.9515296e-4;
    let odd = rest + rest * square * (-0.16666655 + square * odd_tail);
    let even_tail = 4.1666646e-2 + square * (-1.3887316e-3 + square * 2.4433157e-5);
    let even = 1.0 + square * (-0.5 + square * even_tail);
    let quadrant = i32(turns) + quarter_turns;
    let value = select(odd, even, (quadrant & 1) != 0);
    return select(value, -value, (quadrant & 2) != 0);
}

fn sine(x: f32) -> f32 {
    return wave(x, 0);
}

fn cosine(x: f32) -> f32 {
    return wave(x, 1);
}

fn exponential(x: f32) -> f32 {
    return exp(x);
}

fn square_root(x: f32) -> f32 {
    return sqrt(x);
}

// Some drivers overflow to NaN on large arguments.
fn hyperbolic_tangent(x: f32) -> f32 {
    return tanh(bounded(x, -10.0, 10.0));
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(bounded(-x, -80.0, 80.0)));
}

fn silu(x: f32) -> f32 {
    return x * sigmoid(x);
}

fn gelu_tanh(x: f32) -> f32 {
    return x * sigmoid(1.59576912 * (x + 0.044715 * x * x * x));
}

fn leaky_relu(x: f32, slope: f32) -> f32 {
    return select(x, slope * x, x < 0.0);
}

fn elu(x: f32) -> f32 {
    return select(x, exp(x) - 1.0, x < 0.0);
}

fn gelu(x: f32) -> f32 {
    // The normal distribution's tail, by Abramowitz and Stegun's 7.1.26.
    let t = 1.0 / (1.0 + 0.23164189 * abs(x));
    let high_terms = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let series = t * (0.254829592 + t * (-0.284496736 + t * high_terms));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(1.0 - tail, tail, x < 0.0);
}

fn mish(x: f32) -> f32 {
    let grown = exp(min(x, 20.0));
    let ratio = grown * (grown + 2.0);
    return x * ratio / (ratio + 2.0);
}

fn snake(x: f32, frequency: f32, gain: f32) -> f32 {
    let value = sine(frequency * x);
    return x + gain * value * value;
}
