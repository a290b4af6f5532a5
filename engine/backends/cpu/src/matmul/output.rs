//! Where a matmul's results go, and what happens to them on the way.

use plugin_api::op::Unary;

use crate::math;

/// Where a matmul's results go. The matrix's outputs are the channels from `first_channel` on.
pub(crate) struct Output<'a> {
    pub values: &'a mut [f32],
    pub channels: usize,
    pub first_channel: usize,
    pub epilogue: Epilogue<'a>,
}

/// What is done to the sums before they are stored, in the order of the fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue<'a> {
    /// A term for each output channel.
    pub bias: Option<&'a [f32]>,
    pub activation: Option<Unary>,
    /// A factor for each output channel.
    pub scale: Option<&'a [f32]>,
    /// For each output row, a factor for each channel.
    pub row_factors: Option<&'a [&'a [f32]]>,
    /// Each residual has the shape of the whole output.
    pub residuals: [Option<&'a [f32]>; 2],
}

impl Epilogue<'_> {
    /// `sums` begin at `channel` of `row`, which is at `index` in the whole output.
    #[inline(always)]
    pub(crate) fn apply(&self, sums: &mut [f32], row: usize, channel: usize, index: usize) {
        let len = sums.len();
        if let Some(bias) = self.bias {
            math::add_assign(sums, &bias[channel..][..len]);
        }
        if let Some(function) = self.activation {
            math::unary(function, sums);
        }
        if let Some(scale) = self.scale {
            math::mul_assign(sums, &scale[channel..][..len]);
        }
        if let Some(factors) = self.row_factors {
            math::mul_assign(sums, &factors[row][channel..][..len]);
        }
        for residual in self.residuals.into_iter().flatten() {
            math::add_assign(sums, &residual[index..][..len]);
        }
    }
}
