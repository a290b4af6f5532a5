//! Ops that only move values about, for floats and ids alike.

use std::ops::Range;

use descant_backend::Tensor;
use plugin_api::op::{Axis, Edge, Regroup, RowSelection};
use plugin_api::{Data, Result, Rows, require};

use super::View;
use crate::Cpu;

pub fn copy_rows(rows: &Rows, out: &mut [f32]) -> Result<()> {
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
fn copy(cpu: &Cpu, values: &[f32], width: usize, out: &mut [f32]) {
    cpu.split(out, width, width / 2, |first, out| {
        out.copy_from_slice(&values[first * width..][..out.len()])
    });
}

pub fn gather<'a>(
    tables: impl Iterator<Item = &'a Tensor>,
    ids: View,
    out: &mut [f32],
) -> Result<()> {
    out.fill(0.0);
    for (column, table) in tables.enumerate() {
        let (rows, width) = (table.shape[0], table.shape[1]);
        let mut row = vec![0.0; width];
        let ids = ids.ids().iter().skip(column).step_by(ids.channels());
        for (out, &id) in out
            .chunks_exact_mut(width)
            .zip(ids)
            .filter(|(_, id)| **id != -1)
        {
            require!(
                usize::try_from(id).is_ok_and(|id| id < rows),
                "id {id} is outside a table of {rows} rows"
            );
            table.read(id as usize * width, &mut row);
            out.iter_mut()
                .zip(&row)
                .for_each(|(out, value)| *out += value);
        }
    }
    Ok(())
}

pub fn positions(start: usize, out: &mut [f32]) {
    out.iter_mut()
        .zip(start..)
        .for_each(|(out, position)| *out = bytemuck::cast(position as i32));
}

pub fn slice(channels: Range<usize>, x: View, out: &mut [f32]) {
    out.chunks_exact_mut(channels.len())
        .zip(x.rows())
        .for_each(|(out, row)| out.copy_from_slice(&row[channels.clone()]));
}

pub fn concat(parts: &[View], out: &mut [f32]) {
    for (row, mut rest) in out
        .chunks_exact_mut(parts.iter().map(View::channels).sum())
        .enumerate()
    {
        for part in parts {
            let out;
            (out, rest) = rest.split_at_mut(part.channels());
            out.copy_from_slice(part.row(row));
        }
    }
}

pub fn pad_rows(before: usize, edge: Edge, x: View, out: &mut [f32]) {
    let last = x.rows().len() as isize - 1;
    for (row, out) in (-(before as isize)..).zip(out.chunks_exact_mut(x.channels())) {
        let nearest = row.clamp(0, last);
        match edge {
            Edge::Zeros if nearest != row => out.fill(0.0),
            Edge::Zeros | Edge::Replicate => out.copy_from_slice(x.row(nearest as usize)),
            Edge::Reflect => out.copy_from_slice(x.row((2 * nearest - row) as usize)),
        }
    }
}

pub fn delay(history: &mut [f32], x: View, out: &mut [f32]) {
    let joined = [history, x.values].concat();
    out.copy_from_slice(&joined[..out.len()]);
    history.copy_from_slice(&joined[out.len()..]);
}

pub fn regroup(cpu: &Cpu, regroup: &Regroup, x: View, out: &mut [f32]) {
    if !regroup.channel_major {
        return copy(cpu, x.values, x.channels(), out);
    }
    // Each wide row is a small matrix that is transposed.
    let (rows, columns) = match regroup.to {
        Axis::Rows => (x.channels() / regroup.factor, regroup.factor),
        Axis::Channels => (regroup.factor, x.channels()),
    };
    for (out, matrix) in out
        .chunks_exact_mut(rows * columns)
        .zip(x.values.chunks_exact(rows * columns))
    {
        out.iter_mut()
            .enumerate()
            .for_each(|(at, out)| *out = matrix[at % rows * columns + at / rows]);
    }
}

pub fn take_rows(cpu: &Cpu, take: RowSelection, x: View, out: &mut [f32]) {
    let start = match take {
        RowSelection::Last => x.values.len() - out.len(),
        RowSelection::Trim { start, .. } => start * x.channels(),
    };
    copy(cpu, &x.values[start..], x.channels(), out);
}
