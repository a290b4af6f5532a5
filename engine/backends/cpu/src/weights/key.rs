//! What tells one packed matrix of a model from another.

use plugin_api::{Blueprint, WeightFormat, WeightId};

use crate::matmul::Layout;

/// A weight, and how it is packed. One weight may be packed in several ways.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MatrixKey {
    pub weight: WeightId,
    pub format: WeightFormat,
    pub groups: usize,
}

impl MatrixKey {
    /// `format` is the program's. The model may ask for a more precise one for this weight.
    pub(crate) fn new(
        model: &Blueprint,
        weight: WeightId,
        format: WeightFormat,
        groups: usize,
    ) -> Self {
        Self {
            weight,
            format: model.format_of(weight, format),
            groups,
        }
    }

    /// The layout of each group. `None` for a depthwise convolution, which needs no matmul.
    pub(crate) fn layout(&self, model: &Blueprint) -> Option<Layout> {
        match model.shape_of(self.weight) {
            &[outputs, 1, _] if outputs == self.groups => None,
            shape => Some(Layout::new(shape, self.groups, self.format)),
        }
    }
}
