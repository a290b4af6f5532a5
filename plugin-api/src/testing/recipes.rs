//! Rearranges row-major tensors, as the [`Recipe`](crate::weights::Recipe)s of weights ask.

/// A weight's values, with their shape.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub shape: &'a [usize],
    pub values: &'a [f32],
}

impl<'a> Tensor<'a> {
    /// The distance between neighbours along `axis`.
    fn stride(self, axis: usize) -> usize {
        self.shape[axis + 1..].iter().product()
    }

    /// A block for each index of the axes before `axis`.
    fn block(self, axis: usize, index: usize) -> &'a [f32] {
        let size = self.shape[axis] * self.stride(axis);
        &self.values[index * size..][..size]
    }

    fn block_count(self, axis: usize) -> usize {
        self.shape[..axis].iter().product()
    }

    /// The tensor with only these indices along `axis`, in this order.
    pub fn select(self, axis: usize, indices: impl Iterator<Item = usize> + Clone) -> Vec<f32> {
        let stride = self.stride(axis);
        let mut out = Vec::new();
        for block in 0..self.block_count(axis) {
            for index in indices.clone() {
                out.extend(&self.block(axis, block)[index * stride..][..stride]);
            }
        }
        out
    }

    /// Axis `i` of the result is axis `axes[i]` of this tensor.
    pub fn permute(self, axes: &[usize]) -> Vec<f32> {
        let mut out = Vec::with_capacity(self.values.len());
        for mut remaining in 0..self.values.len() {
            let mut source = 0;
            for &axis in axes.iter().rev() {
                source += remaining % self.shape[axis] * self.stride(axis);
                remaining /= self.shape[axis];
            }
            out.push(self.values[source]);
        }
        out
    }
}

/// Joins one or more tensors along `axis`.
pub fn concat(parts: &[Tensor], axis: usize) -> Vec<f32> {
    let mut out = Vec::new();
    for block in 0..parts[0].block_count(axis) {
        for part in parts {
            out.extend(part.block(axis, block));
        }
    }
    out
}
