//! Ops that only move values about, for floats and ids alike. [`plugin_api::op::Op`] defines each
//! op.

use std::ops::Range;

use descant_backend::Tensor;
use plugin_api::op::{Axis, Edge, Regroup, RowSelection};
use plugin_api::{Data, Result, Rows, require};

use super::view::View;
use crate::math;
use crate::workers::Workers;

/// Copies in rows that came from the host or a plugin, and checks their number.
pub(crate) fn copy_rows(rows: &Rows, out: &mut [f32]) -> Result<()> {
    let values = match &rows.data {
        Data::Floats(values) => &values[..],
        Data::Ids(ids) => bytemuck::cast_slice(ids),
    };
    require!(
        values.len() == out.len(),
        "expected {} rows, got {}",
        out.len() / rows.channels,
        rows.len()
    );
    out.copy_from_slice(values);
    Ok(())
}

/// A large copy, shared among the threads so that each keeps its part in cache.
fn copy(workers: &Workers, values: &[f32], width: usize, out: &mut [f32]) {
    workers.split(out, width, width / 2, |first, out| {
        out.copy_from_slice(&values[first * width..][..out.len()])
    });
}

pub(crate) fn gather<'a>(
    tables: impl Iterator<Item = &'a Tensor>,
    ids: View,
    out: &mut [f32],
) -> Result<()> {
    /// The id that adds nothing.
    const NO_ROW: i32 = -1;
    out.fill(0.0);
    for (column, table) in tables.enumerate() {
        let rows = table.shape[0];
        let width = table.shape[1];
        let mut row = vec![0.0; width];
        let ids = ids.ids().iter().skip(column).step_by(ids.channels());
        for (out, &id) in out.chunks_exact_mut(width).zip(ids) {
            if id == NO_ROW {
                continue;
            }
            if !usize::try_from(id).is_ok_and(|id| id < rows) {
                let message = format!("id {id} is outside a table of {rows} rows");
                return Err(descant_backend::id_outside_table(message));
            }
            table.read(id as usize * width, &mut row);
            math::add_assign(out, &row);
        }
    }
    Ok(())
}

pub(crate) fn positions(start: usize, out: &mut [f32]) {
    for (out, position) in out.iter_mut().zip(start..) {
        *out = bytemuck::cast(position as i32);
    }
}

pub(crate) fn slice(workers: &Workers, channels: Range<usize>, x: View, out: &mut [f32]) {
    workers.for_each_piece(out, channels.len(), channels.len() / 2, |row, out| {
        out.copy_from_slice(&x.row(row)[channels.clone()]);
    });
}

pub(crate) fn concat(parts: &[View], out: &mut [f32]) {
    let width = parts.iter().map(View::channels).sum();
    for (row, out) in out.chunks_exact_mut(width).enumerate() {
        let mut start = 0;
        for part in parts {
            out[start..][..part.channels()].copy_from_slice(part.row(row));
            start += part.channels();
        }
    }
}

pub(crate) fn pad_rows(before: usize, edge: Edge, x: View, out: &mut [f32]) {
    let last = x.rows().len() as isize - 1;
    // Rows are numbered as in the input, so the padding before it is negative.
    for (row, out) in (-(before as isize)..).zip(out.chunks_exact_mut(x.channels())) {
        let nearest = row.clamp(0, last);
        match edge {
            Edge::Zeros if nearest != row => out.fill(0.0),
            Edge::Zeros | Edge::Replicate => out.copy_from_slice(x.row(nearest as usize)),
            Edge::Reflect => out.copy_from_slice(x.row((2 * nearest - row) as usize)),
        }
    }
}

pub(crate) fn delay(history: &mut [f32], x: View, out: &mut [f32]) {
    let joined = [history, x.values].concat();
    out.copy_from_slice(&joined[..out.len()]);
    history.copy_from_slice(&joined[out.len()..]);
}

pub(crate) fn regroup(workers: &Workers, regroup: &Regroup, x: View, out: &mut [f32]) {
    if !regroup.channel_major {
        copy(workers, x.values, x.channels(), out);
        return;
    }
    // Each wide row is a small matrix that is transposed.
    let (rows, columns) = match regroup.to {
        Axis::Rows => (x.channels() / regroup.factor, regroup.factor),
        Axis::Channels => (regroup.factor, x.channels()),
    };
    let len = rows * columns;
    for (out, matrix) in out.chunks_exact_mut(len).zip(x.values.chunks_exact(len)) {
        for (at, out) in out.iter_mut().enumerate() {
            *out = matrix[at % rows * columns + at / rows];
        }
    }
}

pub(crate) fn take_rows(workers: &Workers, take: RowSelection, x: View, out: &mut [f32]) {
    let start = match take {
        RowSelection::Last => x.values.len() - out.len(),
        RowSelection::Trim { start, .. } => start * x.channels(),
    };
    copy(workers, &x.values[start..], x.channels(), out);
}
