//! What a call costs at the least, for comparing its time with the machine's limits. Only products and attention count.

use plugin_api::op::{Conv1d, Op};
use plugin_api::{Blueprint, WeightFormat};

use crate::{Extents, Program};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// A multiply-add is two.
    pub operations: f64,
    /// Each product reads its matrix once for the whole batch.
    pub weight_bytes: f64,
}

impl Work {
    pub fn of<'a>(
        model: &Blueprint,
        program: &Program,
        format: WeightFormat,
        batch: impl Iterator<Item = &'a Extents> + Clone,
    ) -> Self {
        let mut work = Self::default();
        for (index, node) in program.nodes.iter().enumerate() {
            match node.op {
                Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) => {
                    let rows: usize = batch.clone().map(|extents| extents.rows[index]).sum();
                    let weights = model.shape_of(weight).iter().product::<usize>() as f64;
                    work.operations += 2.0 * weights * rows as f64;
                    work.weight_bytes += if rows > 0 {
                        weights * weight_size(model.format_of(weight, format))
                    } else {
                        0.0
                    };
                }
                Op::Attention(attention) => {
                    let keys_seen = batch.clone().flat_map(|extents| {
                        let (start, end) = (
                            extents.starts[index],
                            extents.starts[index] + extents.rows[index],
                        );
                        (start..end).map(move |position| attention.sight.keys(position, end).len())
                    });
                    work.operations +=
                        (4 * program.shapes[index].channels * keys_seen.sum::<usize>()) as f64;
                }
                Op::RelativeAttention(_) => {
                    let pairs: usize = batch
                        .clone()
                        .map(|extents| extents.rows[index].pow(2))
                        .sum();
                    work.operations += (4 * program.shapes[index].channels * pairs) as f64;
                }
                _ => {}
            }
        }
        work
    }
}

fn weight_size(format: WeightFormat) -> f64 {
    match format {
        WeightFormat::Q4 => 18.0 / 32.0,
        WeightFormat::Q8 => 34.0 / 32.0,
        WeightFormat::Bf16 | WeightFormat::F16 => 2.0,
        WeightFormat::F32 => 4.0,
    }
}
