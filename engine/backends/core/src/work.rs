//! The least that a call costs, for comparing its time with the machine's limits. Only matmuls and
//! attention count.

use std::collections::BTreeMap;

use plugin_api::op::{AttentionMask, Conv1d, Op};
use plugin_api::{Blueprint, WeightFormat};

use crate::quantise::BLOCK;
use crate::rows::row_classes;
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

/// Counts the work of one program's batches. Nodes that always do the same amount are counted once,
/// since this runs between every two batches of a GPU.
pub struct WorkCounter {
    /// For each row class that any matmul has: its work for a batch of one row.
    matmuls: BTreeMap<usize, Work>,
    attentions: Vec<AttentionGroup>,
}

/// Attention nodes whose queries see equally many keys in every call.
struct AttentionGroup {
    first_node: usize,
    keys: Keys,
    /// The queries' channels, over all the nodes.
    channels: usize,
}

/// The keys that an attention node's queries see.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Masked(AttentionMask),
    /// All that a cache holds.
    Cached,
}

impl WorkCounter {
    /// For a program whose matrices are in `format`.
    pub fn new(model: &Blueprint, program: &Program, format: WeightFormat) -> Self {
        let classes = row_classes(model, &program.nodes);
        let mut matmuls = BTreeMap::<usize, Work>::new();
        let mut attentions: Vec<AttentionGroup> = Vec::new();
        let mut last_kind = None;
        for (index, node) in program.nodes.iter().enumerate() {
            let (keys, layer) = match node.op {
                Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) => {
                    let weights = model.shape_of(weight).iter().product::<usize>() as f64;
                    let work = matmuls.entry(classes[index]).or_default();
                    work.operations += 2.0 * weights;
                    work.weight_bytes +=
                        weights * bytes_per_weight(model.format_of(weight, format));
                    continue;
                }
                Op::Attention(attention) => (Keys::Masked(attention.mask), attention.cache),
                Op::RelativeAttention(_) => (Keys::Masked(AttentionMask::FULL), None),
                Op::CrossAttention(cross) => (Keys::Cached, Some((cross.cache, cross.layer))),
                _ => continue,
            };
            // The layers of one pass over a stack are at the same positions.
            let kind = Some((classes[index], keys, layer.map(|(cache, _)| cache)));
            let starts_a_pass = layer.is_some_and(|(_, layer)| layer == 0);
            let channels = program.shapes[index].channels;
            match attentions.last_mut() {
                Some(group) if kind == last_kind && !starts_a_pass => group.channels += channels,
                _ => attentions.push(AttentionGroup {
                    first_node: index,
                    keys,
                    channels,
                }),
            }
            last_kind = kind;
        }
        Self {
            matmuls,
            attentions,
        }
    }

    /// The work of one batch.
    pub fn count<'a>(&self, batch: impl Iterator<Item = &'a Extents> + Clone) -> Work {
        let mut work = Work::default();
        for (&class, of_one_row) in &self.matmuls {
            let rows: usize = batch.clone().map(|extents| extents.rows(class)).sum();
            work.operations += of_one_row.operations * rows as f64;
            if rows > 0 {
                work.weight_bytes += of_one_row.weight_bytes;
            }
        }
        for extents in batch {
            for group in &self.attentions {
                let node = group.first_node;
                let pairs = match group.keys {
                    Keys::Masked(mask) => visible_pairs(mask, extents, node),
                    Keys::Cached => extents.rows(node) * extents.start(node),
                };
                work.operations += (ATTENTION_OPERATIONS * group.channels * pairs) as f64;
            }
        }
        work
    }
}

/// The pairs of a query and a key that one attention node computes for one sequence.
fn visible_pairs(mask: AttentionMask, extents: &Extents, node: usize) -> usize {
    let start = extents.start(node);
    let end = start + extents.rows(node);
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
