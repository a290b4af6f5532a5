//! What tells one packed matrix of a model from another.

use plugin_api::{Blueprint, WeightFormat, WeightId};

use crate::compile::Compiled;
use crate::matmul::Layout;

/// A weight, and how it is packed. One weight may be packed in several ways.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MatrixKey {
    pub weight: WeightId,
    pub packing: Packing,
}

/// What the packed bytes depend on, apart from the weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub format: WeightFormat,
    pub groups: usize,
    pub has_8_bit_inputs: bool,
}

impl MatrixKey {
    /// The model may ask for a more precise format for this weight than the program's.
    pub(crate) fn new(
        model: &Blueprint,
        weight: WeightId,
        compiled: &Compiled,
        groups: usize,
    ) -> Self {
        let packing = Packing {
            format: model.format_of(weight, compiled.format),
            groups,
            has_8_bit_inputs: compiled.multiplies_bytes
                && model.weights[weight.0].takes_8_bit_inputs,
        };
        Self { weight, packing }
    }

    /// The layout of each group. `None` for a depthwise convolution, which needs no matmul.
    pub(crate) fn layout(&self, model: &Blueprint) -> Option<Layout> {
        let Packing {
            format,
            groups,
            has_8_bit_inputs,
        } = self.packing;
        match model.shape_of(self.weight) {
            &[outputs, 1, _] if outputs == groups => None,
            shape if has_8_bit_inputs => {
                Some(Layout::new(shape, groups, format).with_8_bit_inputs())
            }
            shape => Some(Layout::new(shape, groups, format)),
        }
    }
}
