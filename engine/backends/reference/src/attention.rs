//! Attention as its formula is written: every score is computed, and a mask hides some of them.

use candle_core::{D, Device, Result, Tensor};
use plugin_api::op::{Attention, AttentionMask};

use crate::convert::indices;

/// A tensor for the keys and one for the values.
#[derive(Clone)]
pub(crate) struct KeysAndValues {
    pub keys: Tensor,
    pub values: Tensor,
}

impl KeysAndValues {
    pub(crate) fn new(keys: &Tensor, values: &Tensor) -> Self {
        Self {
            keys: keys.clone(),
            values: values.clone(),
        }
    }
}

/// The queries have the last positions of the keys in `all`. `relative` holds the tables of
/// relative positions, if the op has them.
pub(crate) fn attention(
    queries: &Tensor,
    all: &KeysAndValues,
    op: &Attention,
    relative: Option<&KeysAndValues>,
) -> Result<Tensor> {
    let (rows, width) = queries.dims2()?;
    let (positions, key_width) = all.keys.dims2()?;
    let heads = width / op.head_size;
    let group = width / key_width;
    let key_heads = indices((0..heads).map(|head| head / group))?;
    let queries = split_heads(queries, op.head_size)?;
    let keys = split_heads(&all.keys, op.head_size)?.index_select(&key_heads, 0)?;
    let values = split_heads(&all.values, op.head_size)?.index_select(&key_heads, 0)?;

    let mut scores = queries.matmul(&keys.t()?)?;
    if let Some(tables) = relative {
        let relative_keys = by_distance(&tables.keys, rows)?;
        scores = (scores + matmul_by_query(&queries, &relative_keys.t()?)?)?;
    }
    let mask = additive_mask(op.mask, rows, positions)?;
    let weights = softmax(&(scores * f64::from(op.scale))?.broadcast_add(&mask)?)?;
    let mut attended = weights.matmul(&values)?;
    if let Some(tables) = relative {
        let relative_values = by_distance(&tables.values, rows)?;
        attended = (attended + matmul_by_query(&weights, &relative_values)?)?;
    }
    attended.transpose(0, 1)?.reshape((rows, width))
}

/// Turns `[row, channel]` into `[head, row, channel]`.
fn split_heads(x: &Tensor, head_size: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), head_size))?
        .transpose(0, 1)?
        .contiguous()
}

/// `[query, key]`: 0 where the query sees the key, and otherwise minus infinity. This does not use
/// [`AttentionMask::keys`], so that the backends that do are tested against other code.
fn additive_mask(mask: AttentionMask, rows: usize, positions: usize) -> Result<Tensor> {
    let mut terms = Vec::with_capacity(rows * positions);
    // Cross-attention may have more queries than keys, and its mask ignores their positions.
    let first_query = positions.saturating_sub(rows);
    for query in first_query..first_query + rows {
        let query_block = query / mask.block;
        for key in 0..positions {
            let key_block = key / mask.block;
            let is_visible = mask.back.is_none_or(|back| key_block + back >= query_block)
                && mask
                    .ahead
                    .is_none_or(|ahead| key_block <= query_block + ahead);
            terms.push(if is_visible { 0.0 } else { f32::NEG_INFINITY });
        }
    }
    Tensor::from_vec(terms, (rows, positions), &Device::Cpu)
}

fn softmax(scores: &Tensor) -> Result<Tensor> {
    let weights = scores
        .broadcast_sub(&scores.max_keepdim(D::Minus1)?)?
        .exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)
}

/// `[query, key, channel]`: the row of a relative table for each pair of positions, or zeros
/// outside the table's window.
fn by_distance(table: &Tensor, rows: usize) -> Result<Tensor> {
    let entries = table.dim(0)?;
    let padded = table.pad_with_zeros(0, 0, 1)?;
    let zero_row = entries;
    let mut chosen = Vec::with_capacity(rows * rows);
    for query in 0..rows {
        for key in 0..rows {
            chosen.push(match (key + entries / 2).checked_sub(query) {
                Some(entry) if entry < entries => entry,
                _ => zero_row,
            });
        }
    }
    padded
        .index_select(&indices(chosen)?, 0)?
        .reshape((rows, rows, ()))
}

/// `[head, query, a] × [query, a, b]`: each query has a matrix of its own.
fn matmul_by_query(x: &Tensor, matrices: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?
        .contiguous()?
        .matmul(&matrices.contiguous()?)?
        .transpose(0, 1)
}
