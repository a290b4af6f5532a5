//! How a packed matrix lies in memory. It is the same for every set of kernels.

use descant_backend::quantise::BLOCK;
use plugin_api::WeightFormat;

/// Packed weights outlive the process, so any change to their bytes needs a new number.
pub const LAYOUT_VERSION: u32 = 1;

/// The outputs that lie side by side.
pub const PANEL: usize = 16;
/// Four pairs of inputs, of which blocks are made.
pub const QUAD: usize = 8;
/// The longest block of 16-bit weights. Twice as long would cost 3 dB, and save 1% of the time.
pub const WIDE_BLOCK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cells {
    Q4,
    Q8,
    /// What [`WeightFormat::F16`] is held as: about as precise, and twice as fast to multiply.
    Q16,
    Bf16,
    F32,
}

/// A matrix is a run of panels, padded with zeros. At 16 bits, a gain for each input comes before them.
///
/// A float panel is `[tap][input][output]`. A panel of integers is `[tap][block]`, and a block has a scale for each
/// output, then the weights by pair of inputs, output and input. A scale is f32 at 16 bits, and otherwise f16. At 4 bits,
/// a 16-bit word holds the weights that a quad's pairs have at its place, the first lowest.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub cells: Cells,
    pub outputs: usize,
    pub taps: usize,
    /// The inputs of one tap.
    pub width: usize,
    /// The inputs of a block, and the blocks of a tap.
    pub(super) block_len: usize,
    pub(super) blocks: usize,
    pub(super) gain_bytes: usize,
    pub(super) panel_bytes: usize,
}

pub(super) const fn scale_bytes(bits: usize) -> usize {
    PANEL * if bits == 16 { 4 } else { 2 }
}

pub(super) const fn block_bytes(bits: usize, block_len: usize) -> usize {
    scale_bytes(bits) + block_len * PANEL * bits / 8
}

impl Layout {
    /// Of one group of a weight that is `[out, in]` or `[out, in, taps]`.
    pub fn new(shape: &[usize], groups: usize, format: WeightFormat) -> Self {
        let (outputs, width, taps) = (
            shape[0] / groups,
            shape[1],
            shape.get(2).copied().unwrap_or(1),
        );
        let cells = match format {
            WeightFormat::Q4 => Cells::Q4,
            WeightFormat::Q8 => Cells::Q8,
            WeightFormat::Bf16 => Cells::Bf16,
            // Shorter blocks would spend more on their scales than on their products.
            WeightFormat::F16 if width >= 2 * QUAD => Cells::Q16,
            WeightFormat::F16 | WeightFormat::F32 => Cells::F32,
        };
        let block_len = if cells == Cells::Q16 {
            width
                .div_ceil(width.div_ceil(WIDE_BLOCK))
                .next_multiple_of(QUAD)
        } else {
            BLOCK
        };
        let blocks = width.div_ceil(block_len);
        let tap_bytes = match cells {
            Cells::Q4 => blocks * block_bytes(4, block_len),
            Cells::Q8 => blocks * block_bytes(8, block_len),
            Cells::Q16 => blocks * block_bytes(16, block_len),
            Cells::Bf16 => 2 * width * PANEL,
            Cells::F32 => 4 * width * PANEL,
        };
        let gain_bytes = if cells == Cells::Q16 {
            (4 * width).next_multiple_of(64)
        } else {
            0
        };
        Self {
            cells,
            outputs,
            taps,
            width,
            block_len,
            blocks,
            gain_bytes,
            panel_bytes: taps * tap_bytes,
        }
    }

    /// Whether its inputs are quantised before they are multiplied.
    pub fn is_integer(&self) -> bool {
        matches!(self.cells, Cells::Q4 | Cells::Q8 | Cells::Q16)
    }

    /// A whole number of cache lines.
    pub fn bytes(&self) -> usize {
        (self.gain_bytes + self.panels() * self.panel_bytes).next_multiple_of(64)
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }
}
