//! A packed matrix: its bytes, and the layout in which they are read.

use super::layout::Layout;
use crate::arena::Region;

/// One group of a weight, as the kernels read it.
pub(crate) struct Matrix {
    pub layout: Layout,
    data: Region,
}

impl Matrix {
    /// `data` is what [`Layout::pack`] has made.
    pub(crate) fn new(layout: Layout, data: Region) -> Self {
        assert_eq!(data.bytes().len(), layout.bytes());
        Self { layout, data }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        self.data.bytes()
    }

    /// The factor for each input channel. Only 16-bit weights have these.
    pub(super) fn gains(&self) -> &[f32] {
        bytemuck::cast_slice(&self.bytes()[..self.layout.gain_bytes])
    }

    #[inline(always)]
    pub(super) fn panel(&self, index: usize) -> &[u8] {
        let start = self.layout.gain_bytes + index * self.layout.panel_bytes;
        &self.bytes()[start..][..self.layout.panel_bytes]
    }
}
