//! The methods with which a plugin declares weights, and rearranges them at load.

use crate::blueprint::Blueprint;
use crate::weights::{Recipe, Scope, Weight, WeightFormat, WeightId};

/// Declaring the same weight again gives the same id, so an unrolled loop needs no bookkeeping.
impl Blueprint {
    pub(crate) fn declare(&mut self, shape: Vec<usize>, recipe: Recipe) -> WeightId {
        let weight = Weight {
            shape,
            recipe,
            lowest_format: None,
            takes_8_bit_inputs: false,
        };
        let key = format!("{weight:?}");
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = WeightId(self.weights.len());
        self.weights.push(weight);
        self.declared.insert(key, id);
        id
    }

    /// The shape with which a weight was declared. Panics for an id that this blueprint lacks.
    pub fn shape_of(&self, weight: WeightId) -> &[usize] {
        &self.weights[weight.0].shape
    }

    /// The format of one matrix, in a program whose matrices are in `usual`.
    pub fn format_of(&self, weight: WeightId, usual: WeightFormat) -> WeightFormat {
        let Weight {
            shape,
            lowest_format,
            ..
        } = &self.weights[weight.0];
        // Quantised formats exist only for matmuls, and for convolutions with one tap.
        let has_taps = shape.get(2).is_some_and(|&taps| taps > 1);
        let format = lowest_format.map_or(usual, |lowest| lowest.max(usual));
        if has_taps && format <= WeightFormat::Q8 {
            WeightFormat::F16
        } else {
            format
        }
    }

    /// The tensor `name` under `scope`. The host checks its shape.
    pub fn stored(&mut self, scope: &Scope, name: &str, shape: &[usize]) -> WeightId {
        let Scope { file, prefix } = scope.at(name);
        self.declare(shape.into(), Recipe::Stored { file, name: prefix })
    }

    /// A vector that the plugin computes. It crosses the ABI as JSON, so keep it small and finite.
    pub fn literal(&mut self, values: Vec<f32>) -> WeightId {
        self.declare(vec![values.len()], Recipe::Literal(values))
    }

    /// The same values in the same order. The shape must hold as many.
    pub fn reshaped(&mut self, of: WeightId, shape: &[usize]) -> WeightId {
        self.declare(shape.into(), Recipe::Reshape(of))
    }

    /// One or more weights end to end along `axis`. Their other axes must be equal.
    pub fn joined(&mut self, parts: &[WeightId], axis: usize) -> WeightId {
        let mut shape = self.shape_of(parts[0]).to_vec();
        shape[axis] = parts.iter().map(|&part| self.shape_of(part)[axis]).sum();
        self.declare(
            shape,
            Recipe::Concat {
                parts: parts.into(),
                axis,
            },
        )
    }

    /// The part of a weight that is within `range` on `axis`.
    pub fn narrowed(
        &mut self,
        of: WeightId,
        axis: usize,
        range: std::ops::Range<usize>,
    ) -> WeightId {
        let mut shape = self.shape_of(of).to_vec();
        shape[axis] = range.len();
        self.declare(
            shape,
            Recipe::Slice {
                of,
                axis,
                start: range.start,
            },
        )
    }

    /// Axis `i` of the result is axis `axes[i]` of the source, so `[1, 0]` transposes a matrix.
    pub fn permuted(&mut self, of: WeightId, axes: &[usize]) -> WeightId {
        let shape = axes.iter().map(|&axis| self.shape_of(of)[axis]).collect();
        self.declare(
            shape,
            Recipe::Permute {
                of,
                axes: axes.into(),
            },
        )
    }

    /// The weight with the indices of `axis` in the opposite order, as `torch.flip` gives it.
    pub fn reversed(&mut self, of: WeightId, axis: usize) -> WeightId {
        self.declare(self.shape_of(of).into(), Recipe::Reverse { of, axis })
    }
}
