// Lets a thread multiply by the kernel's packed matrix. `src/pack.rs` has the layout.

const CHUNKS_PER_TAP = (WIDTH + 31) / 32;

// Eight inputs of four outputs, an output to a column.
struct Weights {
    low: mat4x4f,
    high: mat4x4f,
}

// The four q8 levels in a word.
fn levels(word: u32) -> vec4f {
    return vec4f((vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u)) - 128.0;
}

// The four q4 levels in the low half of a word.
fn nibbles(word: u32) -> vec4f {
    return vec4f((vec4u(word) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) - 8.0;
}

// The scale of piece number `index` of a tile whose scales start at `scales`.
fn scale_of(scales: i32, index: i32) -> f32 {
    let both = matrix[scales + (index >> 5u)][(index >> 3u) & 3];
    let bits = select(both & 0xffffu, both >> 16u, (index & 4) != 0);
    if (bits & 0x7c00u) != 0u {
        return unpack2x16float(bits).x;
    }
    // The scale of a block of faint weights is subnormal, and unpacking may flush that to zero.
    return f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, bits >= 0x8000u);
}

// Loads eight weights of one output. `index` counts a tile's pieces, four for each output.
//
// In vectors of 16 bytes, a tile takes 128 in f32, 64 in 16-bit formats, 32 + 2 of scales in q8,
// and 16 + 2 of scales in q4.
fn fetch_piece(tile: i32, index: i32) -> Eight {
    if FORMAT == F32 {
        let first = tile * 128 + 2 * index;
        return Eight(bitcast<vec4f>(matrix[first]), bitcast<vec4f>(matrix[first + 1]));
    }
    if FORMAT == Q4 {
        let word = matrix[tile * 18 + (index >> 2u)][index & 3];
        let scale = scale_of(tile * 18 + 16, index);
        return Eight(scale * nibbles(word), scale * nibbles(word >> 16u));
    }
    if FORMAT == Q8 {
        let both = matrix[tile * 34 + (index >> 1u)];
        let words = select(both.xy, both.zw, (index & 1) != 0);
        let scale = scale_of(tile * 34 + 32, index);
        return Eight(scale * levels(words.x), scale * levels(words.y));
    }
    let words = matrix[tile * 64 + index];
    if FORMAT == BF16 {
        return unpack_bf16(words);
    }
    let low = vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    return Eight(low, vec4f(unpack2x16float(words.z), unpack2x16float(words.w)));
}

// Loads the weights of 4 outputs and 8 inputs. `first_output` is a multiple of 4, and `first_input`
// of 8.
fn fetch_weights(first_output: i32, tap: i32, first_input: i32) -> Weights {
    let tile = ((first_output >> 4u) * TAPS + tap) * CHUNKS_PER_TAP + (first_input >> 5u);
    let index = (first_output & 15) * 4 + ((first_input >> 3u) & 3);
    let w0 = fetch_piece(tile, index);
    let w1 = fetch_piece(tile, index + 4);
    let w2 = fetch_piece(tile, index + 8);
    let w3 = fetch_piece(tile, index + 12);
    let low = mat4x4f(w0.low, w1.low, w2.low, w3.low);
    let high = mat4x4f(w0.high, w1.high, w2.high, w3.high);
    return Weights(low, high);
}

// Multiplies eight inputs into four outputs. Inputs beyond the width must be zero.
fn multiply(weights: Weights, inputs: Eight) -> vec4f {
    return inputs.low * weights.low + inputs.high * weights.high;
}
