//! Arithmetic within one row, or down one channel. [`plugin_api::op::Op`] defines each op.

use plugin_api::op::{Axis, Binary, Norm, Reduction, RopeStyle, Unary};

use super::view::View;
use crate::math;
use crate::workers::Workers;

/// A factor for each channel, and then a shift.
#[derive(Clone, Copy)]
pub(crate) struct Affine<'a> {
    pub factors: Option<&'a [f32]>,
    pub shifts: Option<&'a [f32]>,
}

impl Affine<'_> {
    #[inline(always)]
    fn apply(self, first_channel: usize, values: &mut [f32]) {
        if let Some(factors) = self.factors {
            math::mul_assign(values, &factors[first_channel..]);
        }
        if let Some(shifts) = self.shifts {
            math::add_assign(values, &shifts[first_channel..]);
        }
    }
}

/// `own` is as wide as the norm, and `modulation` as a whole row.
pub(crate) fn norm(
    workers: &Workers,
    norm: &Norm,
    own: Affine,
    modulation: Affine,
    x: View,
    out: &mut [f32],
) {
    let width = norm.width;
    let channels = x.channels();
    workers.for_each_piece(
        out,
        width,
        width,
        #[inline(always)]
        |index, out| {
            let x = &x.values[index * width..][..width];
            let mean = if norm.centred {
                math::sum(x) / width as f32
            } else {
                0.0
            };
            let variance = math::sum_pairs(x, x, |x, _| (x - mean) * (x - mean)) / width as f32;
            // An infinite variance would give zeros. `* 0.0` makes it a NaN, which is reported.
            let inverse = (variance + norm.eps).sqrt().recip() + variance * 0.0;
            for (out, x) in out.iter_mut().zip(x) {
                *out = (x - mean) * inverse;
            }
            own.apply(0, out);
            modulation.apply(index * width % channels, out);
        },
    );
}

pub(crate) fn glu(workers: &Workers, function: Unary, x: View, out: &mut [f32]) {
    let width = x.channels() / 2;
    workers.for_each_piece(
        out,
        width,
        2 * width,
        #[inline(always)]
        |row, out| {
            let (gate, up) = x.row(row).split_at(width);
            math::unary_into(function, gate, out);
            math::mul_assign(out, up);
        },
    );
}

pub(crate) fn snake(
    workers: &Workers,
    frequency: &[f32],
    gain: &[f32],
    x: &[f32],
    out: &mut [f32],
) {
    let width = gain.len();
    workers.for_each_piece(
        out,
        width,
        2 * width,
        #[inline(always)]
        |row, out| math::snake(workers.isa, frequency, gain, &x[row * width..], out),
    );
}

pub(crate) fn unary(workers: &Workers, function: Unary, x: View, out: &mut [f32]) {
    let width = x.channels();
    workers.for_each_piece(
        out,
        width,
        2 * width,
        #[inline(always)]
        |row, out| math::unary_into(function, x.row(row), out),
    );
}

pub(crate) fn binary(workers: &Workers, function: Binary, a: View, b: View, out: &mut [f32]) {
    let width = a.channels();
    workers.for_each_piece(
        out,
        width,
        width,
        #[inline(always)]
        |row, out| {
            let a = a.row(row);
            let b = b.row(row);
            match function {
                Binary::Add => combine(a, b, out, |a, b| a + b),
                Binary::Sub => combine(a, b, out, |a, b| a - b),
                Binary::Mul => combine(a, b, out, |a, b| a * b),
                Binary::Div => combine(a, b, out, |a, b| a / b),
            }
        },
    );
}

/// Applies a function to two rows. If `b` has one channel, that channel is repeated.
#[inline(always)]
fn combine(a: &[f32], b: &[f32], out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    if let &[b] = b {
        for (out, &a) in out.iter_mut().zip(a) {
            *out = function(a, b);
        }
    } else {
        for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
            *out = function(a, b);
        }
    }
}

pub(crate) fn angles(frequencies: &[f32], columns: &[usize], positions: View, out: &mut [f32]) {
    let rows = positions.ids().chunks_exact(positions.channels());
    for (positions, out) in rows.zip(out.chunks_exact_mut(2 * columns.len())) {
        let (cosines, sines) = out.split_at_mut(columns.len());
        for (pair, (frequency, &column)) in frequencies.iter().zip(columns).enumerate() {
            let (sin, cos) = (positions[column] as f32 * frequency).sin_cos();
            sines[pair] = sin;
            cosines[pair] = cos;
        }
    }
}

pub(crate) fn rope(
    workers: &Workers,
    heads: usize,
    style: RopeStyle,
    x: View,
    angles: View,
    out: &mut [f32],
) {
    let width = x.channels();
    let pairs = angles.channels() / 2;
    workers.for_each_piece(
        out,
        width,
        width,
        #[inline(always)]
        |row, out| {
            let (cosines, sines) = angles.row(row).split_at(pairs);
            out.copy_from_slice(x.row(row));
            for head in out.chunks_exact_mut(2 * pairs).take(heads) {
                rotate_head(style, head, cosines, sines);
            }
        },
    );
}

#[inline(always)]
fn rotate_head(style: RopeStyle, head: &mut [f32], cosines: &[f32], sines: &[f32]) {
    let angles = cosines.iter().zip(sines);
    match style {
        RopeStyle::Halves => {
            let (first, second) = head.split_at_mut(cosines.len());
            for ((a, b), (&cos, &sin)) in first.iter_mut().zip(second).zip(angles) {
                rotate(a, b, cos, sin);
            }
        }
        RopeStyle::Adjacent => {
            for ([a, b], (&cos, &sin)) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                rotate(a, b, cos, sin);
            }
        }
    }
}

#[inline(always)]
fn rotate(a: &mut f32, b: &mut f32, cos: f32, sin: f32) {
    let rotated_a = *a * cos - *b * sin;
    let rotated_b = *b * cos + *a * sin;
    *a = rotated_a;
    *b = rotated_b;
}

pub(crate) fn reduce(how: Reduction, over: Axis, x: View, out: &mut [f32]) {
    for (index, out) in out.iter_mut().enumerate() {
        *out = match over {
            Axis::Channels => reduce_values(how, x.row(index)),
            Axis::Rows => {
                let channel: Vec<_> = x.rows().map(|row| row[index]).collect();
                reduce_values(how, &channel)
            }
        };
    }
}

fn reduce_values(how: Reduction, values: &[f32]) -> f32 {
    match how {
        Reduction::Sum => math::sum(values),
        Reduction::Mean => math::sum(values) / values.len() as f32,
        Reduction::Max => values[arg_max(values)],
        Reduction::ArgMax => bytemuck::cast(arg_max(values) as i32),
    }
}

/// The first of equal values wins. A NaN wins over any number, so that it is passed on.
fn arg_max(values: &[f32]) -> usize {
    let mut best = 0;
    for (index, &value) in values.iter().enumerate() {
        if value > values[best] || value.is_nan() {
            best = index;
        }
    }
    best
}
