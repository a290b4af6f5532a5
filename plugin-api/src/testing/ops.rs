//! The ops that have no state, in plain f32. The graph's shapes have been checked, and each op's
//! first input has at least one row.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::op::{Axis, Binary, Conv1d, Edge, Norm, Reduction, Regroup, RopeStyle, Unary};
use crate::{Data, Result, Rows, require};

/// The elements of `x` at `indices`, as rows of `channels`.
fn select(x: &Rows, channels: usize, indices: impl Iterator<Item = usize>) -> Rows {
    match &x.data {
        Data::Floats(values) => Rows::floats(channels, indices.map(|at| values[at]).collect()),
        Data::Ids(values) => Rows::ids(channels, indices.map(|at| values[at]).collect()),
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Maps each float, given its channel.
pub fn map(x: &Rows, function: impl Fn(f32, usize) -> f32) -> Result<Rows> {
    let values = x.as_floats()?.iter().enumerate();
    let mapped = values.map(|(at, &value)| function(value, at % x.channels));
    Ok(Rows::floats(x.channels, mapped.collect()))
}

pub fn gather(ids: &Rows, tables: &[&[f32]], width: usize) -> Result<Rows> {
    let mut out = vec![0.0; ids.len() * width];
    for (sums, ids) in out
        .chunks_mut(width)
        .zip(ids.as_ids()?.chunks(tables.len()))
    {
        for (table, &id) in tables.iter().zip(ids) {
            if id == -1 {
                continue;
            }
            let entries = table.len() / width;
            require!(
                (0..entries as i32).contains(&id),
                "id {id} is outside a table of {entries} rows"
            );
            for (sum, value) in sums.iter_mut().zip(&table[id as usize * width..]) {
                *sum += value;
            }
        }
    }
    Ok(Rows::floats(width, out))
}

pub fn linear(x: &Rows, weight: &[f32]) -> Result<Rows> {
    let mut out = Vec::new();
    for row in x.as_floats()?.chunks(x.channels) {
        out.extend(weight.chunks(x.channels).map(|weights| dot(row, weights)));
    }
    Ok(Rows::floats(weight.len() / x.channels, out))
}

/// `x` already begins with the convolution's history, if it has one.
pub fn conv(x: &Rows, conv: &Conv1d, weight: &[f32], taps: usize) -> Result<Rows> {
    let values = x.as_floats()?;
    let group_inputs = x.channels / conv.groups;
    let outputs = weight.len() / (group_inputs * taps);
    let span = (taps - 1) * conv.dilation + 1;
    let mut out = Vec::new();
    for first_row in (0..(x.len() + 1).saturating_sub(span)).step_by(conv.stride) {
        for (output, kernel) in weight.chunks(group_inputs * taps).enumerate() {
            let first_channel = output / (outputs / conv.groups) * group_inputs;
            let mut sum = 0.0;
            for (at, weight) in kernel.iter().enumerate() {
                let row = first_row + at % taps * conv.dilation;
                sum += weight * values[row * x.channels + first_channel + at / taps];
            }
            out.push(sum);
        }
    }
    Ok(Rows::floats(outputs, out))
}

/// The norm without its weight and bias.
pub fn normalise(x: &Rows, norm: &Norm) -> Result<Rows> {
    let width = norm.width as f32;
    let mut out = Vec::new();
    for run in x.as_floats()?.chunks(norm.width) {
        let mean = if norm.centred {
            run.iter().sum::<f32>() / width
        } else {
            0.0
        };
        let squares: f32 = run.iter().map(|value| (value - mean).powi(2)).sum();
        let deviation = (squares / width + norm.eps).sqrt();
        out.extend(run.iter().map(|value| (value - mean) / deviation));
    }
    Ok(Rows::floats(x.channels, out))
}

pub fn unary(function: Unary, x: f32) -> f32 {
    match function {
        Unary::Silu => x / (1.0 + (-x).exp()),
        Unary::Gelu => 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2)),
        Unary::GeluTanh => {
            let inner = FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        }
        Unary::LeakyRelu(slope) if x < 0.0 => slope * x,
        Unary::Elu if x < 0.0 => x.exp_m1(),
        Unary::LeakyRelu(_) | Unary::Elu => x,
        Unary::Mish => x * x.exp().ln_1p().tanh(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Exp => x.exp(),
        Unary::Sin => x.sin(),
        Unary::Sqrt => x.sqrt(),
        Unary::Affine { scale, shift } => scale * x + shift,
        Unary::Clamp { min, max } => x.clamp(min, max),
    }
}

fn check_repeatable(x: &Rows, rows: usize) -> Result<()> {
    require!(
        x.len() == rows || x.len() == 1,
        "each input must have {rows} rows, or one"
    );
    Ok(())
}

pub fn binary(function: Binary, a: &Rows, b: &Rows) -> Result<Rows> {
    check_repeatable(b, a.len())?;
    let b_values = b.as_floats()?;
    let mut out = Vec::new();
    for (at, &left) in a.as_floats()?.iter().enumerate() {
        let row = at / a.channels % b.len();
        let right = b_values[row * b.channels + at % b.channels];
        out.push(match function {
            Binary::Add => left + right,
            Binary::Sub => left - right,
            Binary::Mul => left * right,
            Binary::Div => left / right,
        });
    }
    Ok(Rows::floats(a.channels, out))
}

pub fn glu(function: Unary, x: &Rows) -> Result<Rows> {
    let half = x.channels / 2;
    let gates = map(&slice(x, 0, half), |value, _| unary(function, value))?;
    binary(Binary::Mul, &gates, &slice(x, half, half))
}

pub fn angles(positions: &Rows, frequencies: &[f32], columns: &[usize]) -> Result<Rows> {
    let mut out = Vec::new();
    for row in positions.as_ids()?.chunks(positions.channels) {
        let angle = |pair: usize| row[columns[pair]] as f32 * frequencies[pair];
        out.extend((0..columns.len()).map(|pair| angle(pair).cos()));
        out.extend((0..columns.len()).map(|pair| angle(pair).sin()));
    }
    Ok(Rows::floats(2 * columns.len(), out))
}

pub fn rope(x: &Rows, angles: &Rows, heads: usize, style: RopeStyle) -> Result<Rows> {
    require!(
        angles.len() == x.len(),
        "each input must have {} rows",
        x.len()
    );
    let head_size = angles.channels;
    let pairs = head_size / 2;
    let mut out = x.as_floats()?.to_vec();
    for (row, angles) in out
        .chunks_mut(x.channels)
        .zip(angles.as_floats()?.chunks(head_size))
    {
        let (cos, sin) = angles.split_at(pairs);
        for head in row.chunks_mut(head_size).take(heads) {
            for pair in 0..pairs {
                let [first, second] = match style {
                    RopeStyle::Halves => [pair, pair + pairs],
                    RopeStyle::Adjacent => [2 * pair, 2 * pair + 1],
                };
                let a = head[first];
                let b = head[second];
                head[first] = a * cos[pair] - b * sin[pair];
                head[second] = b * cos[pair] + a * sin[pair];
            }
        }
    }
    Ok(Rows::floats(x.channels, out))
}

/// The index of the first of the greatest values.
fn arg_max(values: &[f32]) -> usize {
    let mut best = 0;
    for (index, &value) in values.iter().enumerate() {
        if value > values[best] {
            best = index;
        }
    }
    best
}

pub fn reduce(x: &Rows, how: Reduction, over: Axis) -> Result<Rows> {
    let values = x.as_floats()?;
    let column = |channel| {
        values[channel..]
            .iter()
            .step_by(x.channels)
            .copied()
            .collect()
    };
    let (channels, groups): (usize, Vec<Vec<f32>>) = match over {
        Axis::Channels => (1, values.chunks(x.channels).map(Vec::from).collect()),
        Axis::Rows => (x.channels, (0..x.channels).map(column).collect()),
    };
    let reduce_group: fn(&Vec<f32>) -> f32 = match how {
        Reduction::Sum => |group| group.iter().sum(),
        Reduction::Mean => |group| group.iter().sum::<f32>() / group.len() as f32,
        Reduction::Max => |group| group[arg_max(group)],
        Reduction::ArgMax => {
            let indices = groups.iter().map(|group| arg_max(group) as i32);
            return Ok(Rows::ids(channels, indices.collect()));
        }
    };
    Ok(Rows::floats(
        channels,
        groups.iter().map(reduce_group).collect(),
    ))
}

pub fn slice(x: &Rows, start: usize, len: usize) -> Rows {
    let source = |at: usize| at / len * x.channels + start + at % len;
    select(x, len, (0..x.len() * len).map(source))
}

pub fn concat(parts: &[&Rows]) -> Result<Rows> {
    let rows = parts[0].len();
    for part in parts {
        check_repeatable(part, rows)?;
    }
    // The elements are collected one to a row, since `append` joins only rows of one width.
    let mut joined = select(parts[0], 1, 0..0);
    for row in 0..rows {
        for part in parts {
            let start = row % part.len() * part.channels;
            joined.append(&select(part, 1, start..start + part.channels))?;
        }
    }
    joined.channels = parts.iter().map(|part| part.channels).sum();
    Ok(joined)
}

pub fn pad_rows(x: &Rows, before: usize, after: usize, edge: Edge) -> Result<Rows> {
    let rows = x.len();
    let widest = before.max(after);
    require!(
        edge != Edge::Reflect || widest < rows,
        "{rows} rows are too few to reflect {widest}"
    );
    let values = x.as_floats()?;
    let last = rows as isize - 1;
    let mut out = Vec::new();
    for row in -(before as isize)..=last + after as isize {
        let nearest = row.clamp(0, last);
        let source = match edge {
            Edge::Zeros if row != nearest => {
                out.resize(out.len() + x.channels, 0.0);
                continue;
            }
            Edge::Zeros | Edge::Replicate => nearest,
            Edge::Reflect => 2 * nearest - row,
        };
        out.extend(&values[source as usize * x.channels..][..x.channels]);
    }
    Ok(Rows::floats(x.channels, out))
}

pub fn check_whole_groups(rows: usize, size: usize) -> Result<()> {
    require!(
        rows.is_multiple_of(size),
        "{rows} rows do not divide by {size}"
    );
    Ok(())
}

pub fn regroup(x: &Rows, regroup: &Regroup) -> Result<Rows> {
    let factor = regroup.factor;
    // With `channel_major`, each wide row is a matrix of this shape that must be transposed.
    let (channels, [height, width]) = match regroup.to {
        Axis::Rows => (x.channels / factor, [x.channels / factor, factor]),
        Axis::Channels => {
            check_whole_groups(x.len(), factor)?;
            (x.channels * factor, [factor, x.channels])
        }
    };
    let source = |at: usize| {
        if !regroup.channel_major {
            return at;
        }
        let within = at % (height * width);
        at - within + within % height * width + within / height
    };
    Ok(select(x, channels, (0..x.len() * x.channels).map(source)))
}
