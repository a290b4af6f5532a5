//! How a packed matrix lies in memory. The layout is the same for every set of kernels.

use descant_backend::quantise::BLOCK;
use plugin_api::WeightFormat;

use crate::isa::CACHE_LINE;

/// Packed weights outlive the process, so any change to their bytes needs a new number.
pub(crate) const LAYOUT_VERSION: u32 = 2;

/// The outputs whose weights lie side by side.
pub(crate) const PANEL: usize = 16;
/// The inputs of a quad, which is four pairs. A block is a whole number of quads.
pub(crate) const QUAD: usize = 8;
/// The longest block of 16-bit weights. Twice as long would cost 3 dB, and save 1% of the time.
pub(crate) const WIDE_BLOCK: usize = 128;

/// VNNI multiplies unsigned bytes by signed ones, so this makes an 8-bit weight unsigned.
pub(crate) const WEIGHT_OFFSET: i32 = 128;
/// A block of quantised inputs begins with two words: its scale, and a correction. Two kernels add
/// unwanted terms to a sum: the 8-bit one through [`WEIGHT_OFFSET`], and Winograd's through products
/// of inputs. The correction is the negative of those terms, and those kernels start each sum from it.
pub(crate) const INPUT_HEADER_WORDS: usize = 2;
/// The words of a block of 8-bit inputs, whose levels are in fours.
pub(crate) const BYTE_BLOCK_WORDS: usize = INPUT_HEADER_WORDS + BLOCK / 4;

/// How a packed matrix holds each weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Q4,
    Q8,
    /// 8-bit weights that are multiplied by 8-bit inputs, four at a time.
    Q8ByQ8,
    /// 16-bit integers, which stand in for [`WeightFormat::F16`]. They are about as precise, and
    /// twice as fast to multiply.
    Q16,
    Bf16,
    F32,
}

/// A matrix is a run of panels, padded with zeros. At 16 bits, a gain for each input comes before
/// the panels.
///
/// A panel of floats is `[tap][input][output]`. A panel of integers is `[tap][block]`. A block has
/// a scale for each output, and then the weights as `[pair of inputs][output][input of the pair]`.
/// A scale is f32 at 16 bits, and otherwise f16. At 4 bits, a quad's four pairs share their 16-bit
/// words, with the first pair in the lowest bits. Beside 8-bit inputs, the weights are in fours and
/// not in pairs, and each is stored plus [`WEIGHT_OFFSET`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub encoding: Encoding,
    pub outputs: usize,
    pub taps: usize,
    /// The inputs of one tap.
    pub width: usize,
    /// The inputs of one block.
    pub(super) block_len: usize,
    /// The blocks of one tap.
    pub(super) blocks: usize,
    pub(super) gain_bytes: usize,
    pub(super) panel_bytes: usize,
}

/// The bytes of the scales with which a block of `bits`-bit weights begins.
pub(super) const fn scale_bytes(bits: usize) -> usize {
    if bits == 16 {
        PANEL * size_of::<f32>()
    } else {
        PANEL * size_of::<half::f16>()
    }
}

/// The bytes of one block of a panel, with its scales.
pub(super) const fn block_bytes(bits: usize, block_len: usize) -> usize {
    scale_bytes(bits) + block_len * PANEL * bits / 8
}

impl Layout {
    /// The layout of one group of a weight that is `[out, in]` or `[out, in, taps]`.
    pub(crate) fn new(shape: &[usize], groups: usize, format: WeightFormat) -> Self {
        let outputs = shape[0] / groups;
        let width = shape[1];
        let taps = shape.get(2).copied().unwrap_or(1);
        let encoding = match format {
            WeightFormat::Q4 => Encoding::Q4,
            WeightFormat::Q8 => Encoding::Q8,
            WeightFormat::Bf16 => Encoding::Bf16,
            // Shorter blocks would spend more time on their scales than on multiplying.
            WeightFormat::F16 if width >= 2 * QUAD => Encoding::Q16,
            WeightFormat::F16 | WeightFormat::F32 => Encoding::F32,
        };
        let block_len = if encoding == Encoding::Q16 {
            let fewest_blocks = width.div_ceil(WIDE_BLOCK);
            width.div_ceil(fewest_blocks).next_multiple_of(QUAD)
        } else {
            BLOCK
        };
        let blocks = width.div_ceil(block_len);
        let tap_bytes = match encoding {
            Encoding::Q4 => blocks * block_bytes(4, block_len),
            Encoding::Q8 | Encoding::Q8ByQ8 => blocks * block_bytes(8, block_len),
            Encoding::Q16 => blocks * block_bytes(16, block_len),
            Encoding::Bf16 => width * PANEL * size_of::<half::bf16>(),
            Encoding::F32 => width * PANEL * size_of::<f32>(),
        };
        let gain_bytes = if encoding == Encoding::Q16 {
            (width * size_of::<f32>()).next_multiple_of(CACHE_LINE)
        } else {
            0
        };
        Self {
            encoding,
            outputs,
            taps,
            width,
            block_len,
            blocks,
            gain_bytes,
            panel_bytes: taps * tap_bytes,
        }
    }

    /// The same matrix for 8-bit inputs, if it has 8-bit weights in whole blocks.
    pub(crate) fn with_8_bit_inputs(mut self) -> Self {
        if self.encoding == Encoding::Q8 && self.width.is_multiple_of(BLOCK) {
            self.encoding = Encoding::Q8ByQ8;
        }
        self
    }

    /// Whether the matrix's inputs are quantised before they are multiplied.
    pub(crate) fn is_integer(&self) -> bool {
        !matches!(self.encoding, Encoding::Bf16 | Encoding::F32)
    }

    /// The size of the packed matrix, which is a whole number of cache lines.
    pub(crate) fn bytes(&self) -> usize {
        (self.gain_bytes + self.panels() * self.panel_bytes).next_multiple_of(CACHE_LINE)
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    /// The words of one block of a quantised input row. At 16 bits, its levels are in pairs.
    #[inline(always)]
    pub(super) fn input_block_words(&self) -> usize {
        if self.encoding == Encoding::Q8ByQ8 {
            BYTE_BLOCK_WORDS
        } else {
            INPUT_HEADER_WORDS + self.block_len / 2
        }
    }

    /// The words of one quantised input row.
    #[inline(always)]
    pub(super) fn input_row_words(&self) -> usize {
        self.blocks * self.input_block_words()
    }
}
