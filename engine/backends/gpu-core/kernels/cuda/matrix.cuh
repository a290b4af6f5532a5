// Lets a warp multiply by the kernel's packed matrix, on tensor cores or without them.
// `src/pack.rs` has the layout.
//
// A step covers 32 inputs. Lane L holds the 8 inputs from L % 4 * 8 on, for the outputs L / 4 and
// L / 4 + 8 of each panel.

constexpr int CHUNKS_PER_TAP = (WIDTH + 31) / 32;

// Eight weights as they are stored.
struct Piece {
    uint4 low;
    uint4 high;
};

template <int PANELS>
struct Weights {
    Piece pieces[PANELS][2];
};

// The size of a tile in vectors of 16 bytes. A quantised tile ends with 2 vectors of scales.
constexpr int MATRIX_TILE_VECTORS = FORMAT == F32 ? 128 : FORMAT == Q8 ? 34 : FORMAT == Q4 ? 18 : 64;

// Reads piece number `index` of a tile. `load(address)` reads the kind of memory that holds it.
template <class Load>
DEVICE Piece read_matrix_piece(const uint4* tile, int index, Load load) {
    const unsigned short* scales = (const unsigned short*)(tile + MATRIX_TILE_VECTORS - 2);
    Piece piece = {};
    if (FORMAT == F32) {
        piece = {load(tile + 2 * index), load(tile + 2 * index + 1)};
    } else if (FORMAT == Q4) {
        piece.low = {load((const unsigned*)tile + index), 0, load(scales + index / 4), 0};
    } else if (FORMAT == Q8) {
        const uint2 levels = load((const uint2*)tile + index);
        piece.low = {levels.x, levels.y, load(scales + index / 4), 0};
    } else {
        piece.low = load(tile + index);
    }
    return piece;
}

// Loads the weights of `PANELS` times 16 outputs and of 32 inputs. `first_output` is a multiple of
// 16, and `first_input` of 32. Beyond the last panel, the last panel is repeated.
template <int PANELS>
DEVICE Weights<PANELS> fetch_weights(const Args& a, int first_output, int tap, int first_input) {
    const int lane = threadIdx.x % 32;
    Weights<PANELS> weights;
#pragma unroll
    for (int i = 0; i < 2 * PANELS; i++) {
        const int panel = min(first_output / 16 + i / 2, MATRIX_PANELS - 1);
        const int tile = (panel * TAPS + tap) * CHUNKS_PER_TAP + first_input / 32;
        weights.pieces[i / 2][i % 2] =
            read_matrix_piece(a.matrix + tile * MATRIX_TILE_VECTORS, i % 2 * 32 + lane,
                              [](const auto* address) { return __ldg(address); });
    }
    return weights;
}

// Converts eight stored weights to floats.
DEVICE void widen(const Piece& piece, float (&out)[8]) {
    const unsigned words[4] = {piece.low.x, piece.low.y, piece.low.z, piece.low.w};
    if (FORMAT == F32) {
        unpack_floats(piece.low, out);
        unpack_floats(piece.high, out + 4);
    } else if (FORMAT == BF16) {
        unpack_bf16(piece.low, out);
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            // A level goes into the mantissa of 2^23, which is faster than converting it. The
            // constant that is subtracted is 2^23 plus the stored offset: 8 in q4, and 128 in q8.
            const float level =
                FORMAT == Q4
                    ? __uint_as_float((words[0] >> 4 * i & 15) | 0x4b000000) - 8388616.0f
                    : __uint_as_float(__byte_perm(words[i / 4], 0x4b000000, 0x7440 + i % 4)) -
                          8388736.0f;
            out[i] =
                FORMAT == F16 ? from_f16(words[i / 2] >> i % 2 * 16) : level * from_f16(words[2]);
#if TENSOR_CORES
            if (FORMAT != F16) {
                out[i] = to_tf32(out[i]);
            }
#endif
        }
    }
}

// Accumulates `PANELS` times 16 outputs of `ROWS` rows. On tensor cores, `ROWS` is a multiple of 8.
// All lanes of a warp must make each call together. No sum depends on `PANELS`, on `ROWS`, or on
// the other rows.
template <int PANELS, int ROWS>
struct Sums {
    // The number of rows whose inputs one lane loads.
    static constexpr int SLOTS = TENSOR_CORES ? ROWS / 8 : ROWS;
    float sums[PANELS][SLOTS][TENSOR_CORES ? 4 : 2] = {};

    static DEVICE int row(int slot) {
        return TENSOR_CORES ? 8 * slot + threadIdx.x % 32 / 4 : slot;
    }

    // Adds one step. `inputs(slot, x)` must fill `x` with this lane's eight inputs of `row(slot)`,
    // and inputs beyond the width must be zero. `IS_TF32` says that they are rounded already.
    template <bool IS_TF32 = false, class Inputs>
    DEVICE void add(const Weights<PANELS>& weights, Inputs inputs) {
        float w[PANELS][2][8];
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            widen(weights.pieces[i / 2][i % 2], w[i / 2][i % 2]);
        }
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot++) {
            float x[8];
            inputs(slot, x);
#pragma unroll
            for (int i = 0; i < 4 * PANELS; i++) {
                const int panel = i % PANELS;
                const int k = i / PANELS * 2;
                const float* upper = w[panel][0] + k;
                const float* lower = w[panel][1] + k;
                auto& sum = sums[panel][slot];
#if TENSOR_CORES
                const float first = IS_TF32 ? x[k] : to_tf32(x[k]);
                const float second = IS_TF32 ? x[k + 1] : to_tf32(x[k + 1]);
                mma(sum, upper[0], lower[0], upper[1], lower[1], first, second);
#else
                sum[0] = fmaf(upper[1], x[k + 1], fmaf(upper[0], x[k], sum[0]));
                sum[1] = fmaf(lower[1], x[k + 1], fmaf(lower[0], x[k], sum[1]));
#endif
            }
        }
    }

    // Calls `emit(row, output, sum)` on one lane for each result.
    template <class Emit>
    DEVICE void each(Emit emit) const {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2 * PANELS * (TENSOR_CORES ? SLOTS : (SLOTS + 3) / 4); i++) {
            const int side = i % 2;
            const int panel = i / 2 % PANELS;
            const int group = i / 2 / PANELS;
            const int output = 16 * panel + 8 * side + lane / 4;
#if TENSOR_CORES
            emit(8 * group + lane % 4 * 2, output, sums[panel][group][2 * side]);
            emit(8 * group + lane % 4 * 2 + 1, output, sums[panel][group][2 * side + 1]);
#else
            // The four lanes that shared an output's inputs each take one of four rows.
            float own = 0.0f;
#pragma unroll
            for (int part = 0; part < 4 && 4 * group + part < SLOTS; part++) {
                const float sum = sum_across<4>(sums[panel][4 * group + part][side]);
                if (lane % 4 == part) {
                    own = sum;
                }
            }
            if (SLOTS % 4 == 0 || 4 * group + lane % 4 < SLOTS) {
                emit(4 * group + lane % 4, output, own);
            }
#endif
        }
    }
};
