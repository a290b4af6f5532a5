//! Attention in plain f32, one query and one head at a time.

use super::ops::dot;
use crate::op::Attention;
use crate::{Result, Rows};

/// The keys and values of one layer, with a row for each position.
#[derive(Clone, Debug)]
pub struct KeysAndValues {
    pub keys: Rows,
    pub values: Rows,
}

/// The tables of a [`RelativeAttention`](crate::op::RelativeAttention). Plain attention has empty
/// tables, which add nothing.
#[derive(Default)]
pub struct RelativeTables<'a> {
    pub keys: &'a [f32],
    pub values: &'a [f32],
}

/// A table's row for a query and a key. It is empty outside the table's window.
fn relative_row(table: &[f32], head_size: usize, query: usize, key: usize) -> &[f32] {
    let window = table.len() / head_size / 2;
    let row = (window + key).checked_sub(query);
    row.and_then(|row| table.chunks(head_size).nth(row))
        .unwrap_or_default()
}

/// The queries are at the last positions of `seen`.
pub fn attend(
    queries: &Rows,
    seen: &KeysAndValues,
    attention: &Attention,
    tables: &RelativeTables,
) -> Result<Rows> {
    let head_size = attention.head_size;
    let heads = queries.channels / head_size;
    let key_heads = seen.keys.channels / head_size;
    let keys: Vec<_> = seen.keys.as_floats()?.chunks(head_size).collect();
    let values: Vec<_> = seen.values.as_floats()?.chunks(head_size).collect();
    let total = seen.keys.len();

    let mut out = Vec::new();
    for (index, query) in queries.as_floats()?.chunks(head_size).enumerate() {
        // Cross-attention may have more queries than keys, and its mask ignores their positions.
        let position = total.saturating_sub(queries.len()) + index / heads;
        let key_head = index % heads / (heads / key_heads);
        let visible = attention.mask.keys(position, total);

        let mut scores = Vec::new();
        for key in visible.clone() {
            let content = dot(query, keys[key * key_heads + key_head]);
            let relative = dot(query, relative_row(tables.keys, head_size, position, key));
            scores.push((content + relative) * attention.scale);
        }
        let mut mixed = vec![0.0; head_size];
        for (key, weight) in visible.zip(softmax(&scores)) {
            add_scaled(&mut mixed, weight, values[key * key_heads + key_head]);
            add_scaled(
                &mut mixed,
                weight,
                relative_row(tables.values, head_size, position, key),
            );
        }
        out.extend(mixed);
    }
    Ok(Rows::floats(queries.channels, out))
}

fn softmax(scores: &[f32]) -> Vec<f32> {
    let max = scores.iter().copied().fold(f32::MIN, f32::max);
    let masses: Vec<_> = scores.iter().map(|score| (score - max).exp()).collect();
    let total: f32 = masses.iter().sum();
    masses.iter().map(|mass| mass / total).collect()
}

fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += scale * value;
    }
}
