//! Arithmetic within one row, or down one channel.

use plugin_api::op::{Axis, Binary, Norm, Reduction, RopeStyle, Unary};

use super::View;
use crate::{Cpu, math};

/// Runs `body`, vectorised and in parallel, for each `unit`-long piece of `out` and its index.
macro_rules! for_each_unit {
    ($cpu:expr, $out:expr, $unit:expr, cost $cost:expr, |$index:ident, $piece:ident| $body:block) => {
        $cpu.split(
            $out,
            $unit,
            $cost,
            #[inline(always)]
            |first, run| {
                for ($index, $piece) in (first..).zip(run.chunks_exact_mut($unit)) $body
            },
        )
    };
}

pub fn norm(
    cpu: &Cpu,
    norm: &Norm,
    weight: Option<&[f32]>,
    bias: Option<&[f32]>,
    x: View,
    out: &mut [f32],
) {
    let width = norm.width;
    for_each_unit!(cpu, out, width, cost width, |index, out| {
        let x = &x.values[index * width..][..width];
        let mean = if norm.centred { math::sum(x) / width as f32 } else { 0.0 };
        let variance = math::sum_pairs(x, x, |x, _| (x - mean) * (x - mean)) / width as f32;
        // An infinite variance would give zeros; `* 0.0` makes it a NaN, which is reported.
        let inverse = (variance + norm.eps).sqrt().recip() + variance * 0.0;
        out.iter_mut().zip(x).for_each(|(out, x)| *out = (x - mean) * inverse);
        if let Some(weight) = weight {
            out.iter_mut().zip(weight).for_each(|(out, weight)| *out *= weight);
        }
        if let Some(bias) = bias {
            out.iter_mut().zip(bias).for_each(|(out, bias)| *out += bias);
        }
    });
}

pub fn glu(cpu: &Cpu, function: Unary, x: View, out: &mut [f32]) {
    let width = x.channels() / 2;
    for_each_unit!(cpu, out, width, cost 2 * width, |row, out| {
        let (gate, up) = x.row(row).split_at(width);
        math::unary_into(function, gate, out);
        out.iter_mut().zip(up).for_each(|(out, up)| *out *= up);
    });
}

pub fn snake(cpu: &Cpu, frequency: &[f32], gain: &[f32], x: &[f32], out: &mut [f32]) {
    let width = gain.len();
    for_each_unit!(cpu, out, width, cost 2 * width, |row, out| {
        math::snake(frequency, gain, &x[row * width..], out);
    });
}

pub fn unary(cpu: &Cpu, function: Unary, x: View, out: &mut [f32]) {
    for_each_unit!(cpu, out, x.channels(), cost 2 * x.channels(), |row, out| {
        math::unary_into(function, x.row(row), out);
    });
}

pub fn binary(cpu: &Cpu, function: Binary, a: View, b: View, out: &mut [f32]) {
    #[inline(always)]
    fn combine(a: &[f32], b: &[f32], out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
        match b {
            &[b] => out
                .iter_mut()
                .zip(a)
                .for_each(|(out, &a)| *out = function(a, b)),
            _ => out
                .iter_mut()
                .zip(a)
                .zip(b)
                .for_each(|((out, &a), &b)| *out = function(a, b)),
        }
    }
    for_each_unit!(cpu, out, a.channels(), cost a.channels(), |row, out| {
        let (a, b) = (a.row(row), b.row(row));
        match function {
            Binary::Add => combine(a, b, out, |a, b| a + b),
            Binary::Sub => combine(a, b, out, |a, b| a - b),
            Binary::Mul => combine(a, b, out, |a, b| a * b),
            Binary::Div => combine(a, b, out, |a, b| a / b),
        }
    });
}

pub fn angles(frequencies: &[f32], columns: &[usize], positions: View, out: &mut [f32]) {
    for (positions, out) in positions
        .ids()
        .chunks_exact(positions.channels())
        .zip(out.chunks_exact_mut(2 * columns.len()))
    {
        let (cosines, sines) = out.split_at_mut(columns.len());
        for (pair, (frequency, &column)) in frequencies.iter().zip(columns).enumerate() {
            (sines[pair], cosines[pair]) = (positions[column] as f32 * frequency).sin_cos();
        }
    }
}

pub fn rope(cpu: &Cpu, heads: usize, pairing: RopeStyle, x: View, angles: View, out: &mut [f32]) {
    let pairs = angles.channels() / 2;
    for_each_unit!(cpu, out, x.channels(), cost x.channels(), |row, out| {
        let (cosines, sines) = angles.row(row).split_at(pairs);
        let turns = || cosines.iter().zip(sines);
        out.copy_from_slice(x.row(row));
        for head in out.chunks_exact_mut(2 * pairs).take(heads) {
            match pairing {
                RopeStyle::Halves => {
                    let (first, second) = head.split_at_mut(pairs);
                    for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(turns()) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
                RopeStyle::Adjacent => {
                    for ([a, b], (cos, sin)) in head.as_chunks_mut().0.iter_mut().zip(turns()) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
            }
        }
    });
}

pub fn reduce(how: Reduction, over: Axis, x: View, out: &mut [f32]) {
    let reduce = |line: &[f32]| {
        // A NaN wins, so that it is passed on.
        let top = || {
            (0..line.len()).fold(0, |top, at| {
                if line[at] > line[top] || line[at].is_nan() {
                    at
                } else {
                    top
                }
            })
        };
        match how {
            Reduction::Sum => math::sum(line),
            Reduction::Mean => math::sum(line) / line.len() as f32,
            Reduction::Max => line[top()],
            Reduction::ArgMax => bytemuck::cast(top() as i32),
        }
    };
    for (index, out) in out.iter_mut().enumerate() {
        *out = match over {
            Axis::Channels => reduce(x.row(index)),
            Axis::Rows => reduce(&x.rows().map(|row| row[index]).collect::<Vec<_>>()),
        };
    }
}
