// Helpers for every kernel, including a plugin's. No header is included, so that NVRTC alone can
// compile a kernel.

#define DEVICE __device__ __forceinline__
// Without the minimum of 1 block, the assembler spills registers so that more blocks fit.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1) run(const Args a)

// A value's rows in its buffer. `spans` is where the table lists each sequence's first row, and
// then the total.
struct View {
    int start;
    int stride;
    int spans;
    int channels;
};

// A history, which is a ring buffer of rows. The table lists where each sequence's ring starts at
// `bases`, and which row each sequence writes next at `heads`.
struct Ring {
    int bases;
    int heads;
    int rows;
    int channels;
};

// Some rows of an embedding table, and the column of ids that picks from that table.
struct Part {
    int column;
    int first_row;
    int rows;
    int table_rows;
};

// A row's sequence, the row's index in that sequence, and the number of rows in that sequence.
struct Place {
    int sequence;
    int index;
    int rows;
};

// Where a row starts in its buffer.
DEVICE int at(View view, int row) { return view.start + row * view.stride; }

// Reads a word of the table. `__ldg` promises that no store changes the word. Without that promise,
// a load waits for every store before it.
template <class A>
DEVICE int listed(const A& a, int index) {
    return __ldg(a.table + index);
}

template <class A>
DEVICE int first_row_of(const A& a, View view, int sequence) {
    return listed(a, view.spans + sequence);
}

template <class A>
DEVICE int rows_of(const A& a, View view, int sequence) {
    return first_row_of(a, view, sequence + 1) - first_row_of(a, view, sequence);
}

// The rows of all sequences together. A grid is sized for a bucket, so threads beyond these rows
// must do nothing.
template <class A>
DEVICE int total_rows(const A& a, View view) {
    return first_row_of(a, view, a.sequences);
}

// Finds a row's sequence by binary search.
template <class A>
DEVICE Place place_of(const A& a, View view, int row) {
    int low = 0;
    for (int high = a.sequences; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (first_row_of(a, view, middle) <= row) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return {low, row - first_row_of(a, view, low), rows_of(a, view, low)};
}

// The row of `other` that goes with a row of `view`. If a sequence has only one row in `other`,
// that row is broadcast.
template <class A>
DEVICE int beside(const A& a, View other, View view, int row) {
    if (other.spans == view.spans) {
        return row;
    }
    const Place place = place_of(a, view, row);
    return first_row_of(a, other, place.sequence) +
           min(place.index, rows_of(a, other, place.sequence) - 1);
}

// Where the history holds a row from before this call. An `index` of -1 is the latest row.
template <class A>
DEVICE int past(const A& a, Ring ring, int sequence, int index) {
    const int slot = listed(a, ring.heads + sequence) + index;
    return listed(a, ring.bases + sequence) + (slot < 0 ? slot + ring.rows : slot) * ring.channels;
}

// Fails one sequence. Its first fault is the one reported.
template <class A>
DEVICE void fail(const A& a, int sequence, int fault) {
    if (a.faults[sequence] == 0) {
        a.faults[sequence] = fault;
    }
}

// This thread's index in the whole grid.
DEVICE int element() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Sums `value` over each group of `LANES` neighbours in a warp. Every lane of the warp must call
// this.
template <int LANES = 32>
DEVICE float sum_across(float value) {
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(~0u, value, step);
    }
    return value;
}

#ifdef __CUDACC_RTC__
DEVICE float from_f16(unsigned bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}
#endif

DEVICE bool is_finite(float value) { return (__float_as_uint(value) & 0x7f800000) != 0x7f800000; }

DEVICE unsigned to_bf16(float value) {
    // Rounding would carry a NaN's bits into the sign, and leave a zero.
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE void unpack_floats(uint4 words, float* out) {
    out[0] = __uint_as_float(words.x);
    out[1] = __uint_as_float(words.y);
    out[2] = __uint_as_float(words.z);
    out[3] = __uint_as_float(words.w);
}

DEVICE void unpack_bf16(uint4 words, float (&out)[8]) {
    const unsigned pairs[4] = {words.x, words.y, words.z, words.w};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        out[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
    }
}

// Loads eight floats from an address that is a multiple of 16.
DEVICE void load_eight(const float* source, float (&out)[8]) {
    unpack_floats(((const uint4*)source)[0], out);
    unpack_floats(((const uint4*)source)[1], out + 4);
}

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }
DEVICE float gelu(float x) { return 0.5f * x * (1.0f + erff(0.70710678f * x)); }
DEVICE float gelu_tanh(float x) {
    return 0.5f * x * (1.0f + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
}

DEVICE float leaky_relu(float x, float slope) { return x < 0.0f ? slope * x : x; }
DEVICE float elu(float x) { return x < 0.0f ? expm1f(x) : x; }
DEVICE float mish(float x) { return x * tanhf(log1pf(expf(x))); }
DEVICE float hyperbolic_tangent(float x) { return tanhf(x); }
DEVICE float exponential(float x) { return expf(x); }
DEVICE float sine(float x) { return sinf(x); }
DEVICE float cosine(float x) { return cosf(x); }
DEVICE float square_root(float x) { return sqrtf(x); }
// Clamps `x`. Unlike `fminf` and `fmaxf`, this lets a NaN through.
DEVICE float bounded(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

DEVICE float snake(float x, float frequency, float gain) {
    // The squared sine has a period of pi, and the hardware's sine is accurate within one period,
    // so the angle is reduced first.
    const float angle = frequency * x;
    const float periods = rintf(angle * 0.31830989f);
    const float wave = __sinf(fmaf(periods, 8.7422777e-8f, fmaf(periods, -3.14159274f, angle)));
    return fmaf(gain * wave, wave, x);
}
