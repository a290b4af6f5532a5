//! The least that a call costs, for comparing its time with the machine's limits. Only matmuls and
//! attention count.

use plugin_api::op::{AttentionMask, Conv1d, Op};
use plugin_api::{Blueprint, WeightFormat};

use crate::quantise::BLOCK;
use crate::{Extents, Program};

/// For each channel of a query and each key: a multiply-add for the score, and one for the value.
const ATTENTION_OPERATIONS: usize = 4;

/// The arithmetic and the memory traffic of one batch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Arithmetic operations, of which a multiply-add is two.
    pub operations: f64,
    /// The bytes of weights that are read. Each matmul reads its matrix once for the whole batch.
    pub weight_bytes: f64,
}

impl Work {
    /// Counts the work of one batch of a program whose matrices are in `format`.
    pub fn of<'a>(
        model: &Blueprint,
        program: &Program,
        format: WeightFormat,
        batch: impl Iterator<Item = &'a Extents> + Clone,
    ) -> Self {
        let mut work = Self::default();
        for (index, node) in program.nodes.iter().enumerate() {
            let sequences = batch.clone();
            let channels = program.shapes[index].channels;
            match node.op {
                Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) => {
                    let rows: usize = sequences.map(|extents| extents.rows[index]).sum();
                    let weights = model.shape_of(weight).iter().product::<usize>() as f64;
                    work.operations += 2.0 * weights * rows as f64;
                    if rows > 0 {
                        let format = model.format_of(weight, format);
                        work.weight_bytes += weights * bytes_per_weight(format);
                    }
                }
                Op::Attention(attention) => {
                    let pairs: usize = sequences
                        .map(|extents| visible_pairs(attention.mask, extents, index))
                        .sum();
                    work.operations += (ATTENTION_OPERATIONS * channels * pairs) as f64;
                }
                Op::RelativeAttention(_) => {
                    let pairs: usize = sequences.map(|extents| extents.rows[index].pow(2)).sum();
                    work.operations += (ATTENTION_OPERATIONS * channels * pairs) as f64;
                }
                Op::CrossAttention(_) => {
                    let pairs: usize = sequences
                        .map(|extents| extents.rows[index] * extents.starts[index])
                        .sum();
                    work.operations += (ATTENTION_OPERATIONS * channels * pairs) as f64;
                }
                _ => {}
            }
        }
        work
    }
}

/// The pairs of a query and a key that one attention node computes for one sequence.
fn visible_pairs(mask: AttentionMask, extents: &Extents, node: usize) -> usize {
    let start = extents.starts[node];
    let end = start + extents.rows[node];
    (start..end)
        .map(|position| mask.keys(position, end).len())
        .sum()
}

fn bytes_per_weight(format: WeightFormat) -> f64 {
    /// Each weight's share of its block's f16 scale.
    const SCALE_BYTES: f64 = 2.0 / BLOCK as f64;
    match format {
        WeightFormat::Q4 => 0.5 + SCALE_BYTES,
        WeightFormat::Q8 => 1.0 + SCALE_BYTES,
        WeightFormat::Bf16 | WeightFormat::F16 => 2.0,
        WeightFormat::F32 => 4.0,
    }
}
