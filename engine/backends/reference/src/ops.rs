//! The stateless ops, on `[rows, channels]` tensors. Ids are `i64`. [`plugin_api::op::Op`] defines
//! each op.

use candle_core::{DType, Device, Result, Tensor};
use plugin_api::op::{
    Axis, Binary, Conv1d, Edge, Norm, Reduction, Regroup, RopeStyle, RowSelection, Unary,
};

use crate::convert::indices;

pub(crate) fn gather(tables: &[&Tensor], ids: &Tensor) -> Result<Tensor> {
    let mut rows = Vec::new();
    for ids in ids.to_vec2::<i64>()? {
        let mut sum = Tensor::zeros(tables[0].dim(1)?, DType::F32, &Device::Cpu)?;
        for (table, id) in tables.iter().zip(ids) {
            // An id of -1 adds nothing.
            if id == -1 {
                continue;
            }
            let entries = table.dim(0)?;
            if !(0..entries as i64).contains(&id) {
                return Err(candle_core::Error::InvalidIndex {
                    op: "gather",
                    index: id as usize,
                    size: entries,
                });
            }
            sum = (sum + table.get(id as usize)?)?;
        }
        rows.push(sum);
    }
    Tensor::stack(&rows, 0)
}

pub(crate) fn add_bias(x: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    match bias {
        Some(bias) => x.broadcast_add(&bias),
        None => Ok(x),
    }
}

pub(crate) fn conv(x: &Tensor, weight: &Tensor, conv: &Conv1d) -> Result<Tensor> {
    // Candle convolves `[batch, channel, row]`.
    let batch = x.t()?.contiguous()?.unsqueeze(0)?;
    let y = batch.conv1d(weight, 0, conv.stride, conv.dilation, conv.groups)?;
    y.squeeze(0)?.t()
}

pub(crate) fn norm(
    x: &Tensor,
    norm: &Norm,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
) -> Result<Tensor> {
    let mut runs = x.reshape(((), norm.width))?;
    if norm.centred {
        runs = runs.broadcast_sub(&runs.mean_keepdim(1)?)?;
    }
    let variance = runs.sqr()?.mean_keepdim(1)?;
    runs = runs.broadcast_div(&(variance + f64::from(norm.eps))?.sqrt()?)?;
    if let Some(weight) = weight {
        runs = runs.broadcast_mul(&weight)?;
    }
    add_bias(runs, bias)?.reshape(x.shape())
}

pub(crate) fn unary(function: Unary, x: &Tensor) -> Result<Tensor> {
    match function {
        Unary::Silu => x.silu(),
        Unary::Gelu => x.gelu_erf(),
        Unary::GeluTanh => x.gelu(),
        Unary::LeakyRelu(slope) => x.lt(0f32)?.where_cond(&(x * f64::from(slope))?, x),
        Unary::Elu => x.elu(1.0),
        Unary::Mish => x * (x.exp()? + 1.0)?.log()?.tanh()?,
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => (x.neg()?.exp()? + 1.0)?.recip(),
        Unary::Exp => x.exp(),
        Unary::Sin => x.sin(),
        Unary::Sqrt => x.sqrt(),
        Unary::Affine { scale, shift } => x.affine(scale.into(), shift.into()),
        Unary::Clamp { min, max } => x.clamp(min, max),
    }
}

pub(crate) fn binary(function: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match function {
        Binary::Add => a.broadcast_add(b),
        Binary::Sub => a.broadcast_sub(b),
        Binary::Mul => a.broadcast_mul(b),
        Binary::Div => a.broadcast_div(b),
    }
}

pub(crate) fn glu(function: Unary, x: &Tensor) -> Result<Tensor> {
    let halves = x.chunk(2, 1)?;
    unary(function, &halves[0])? * &halves[1]
}

pub(crate) fn snake(x: &Tensor, frequency: &Tensor, gain: &Tensor) -> Result<Tensor> {
    let sines = x.broadcast_mul(frequency)?.sin()?;
    x + sines.sqr()?.broadcast_mul(gain)?
}

pub(crate) fn positions(start: usize, rows: usize) -> Result<Tensor> {
    Tensor::arange(start as i64, (start + rows) as i64, &Device::Cpu)?.unsqueeze(1)
}

pub(crate) fn angles(
    positions: &Tensor,
    frequencies: &Tensor,
    columns: &[usize],
) -> Result<Tensor> {
    let positions = positions
        .index_select(&indices(columns.iter().copied())?, 1)?
        .to_dtype(DType::F32)?;
    let angles = positions.broadcast_mul(frequencies)?;
    Tensor::cat(&[angles.cos()?, angles.sin()?], 1)
}

pub(crate) fn rope(x: &Tensor, angles: &Tensor, heads: usize, style: RopeStyle) -> Result<Tensor> {
    let (rows, channels) = x.dims2()?;
    let pairs = angles.dim(1)? / 2;
    let rotated_width = 2 * pairs * heads;
    let (shape, axis) = match style {
        RopeStyle::Halves => ((rows, heads, 2, pairs), 2),
        RopeStyle::Adjacent => ((rows, heads, pairs, 2), 3),
    };
    let rotated = x.narrow(1, 0, rotated_width)?.reshape(shape)?;
    let a = rotated.get_on_dim(axis, 0)?;
    let b = rotated.get_on_dim(axis, 1)?;
    let cos = angles.narrow(1, 0, pairs)?.unsqueeze(1)?;
    let sin = angles.narrow(1, pairs, pairs)?.unsqueeze(1)?;
    let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
    let second = (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?;
    let rotated = Tensor::stack(&[first, second], axis)?.reshape((rows, rotated_width))?;
    if rotated_width == channels {
        Ok(rotated)
    } else {
        Tensor::cat(
            &[
                rotated,
                x.narrow(1, rotated_width, channels - rotated_width)?,
            ],
            1,
        )
    }
}

pub(crate) fn reduce(x: &Tensor, how: Reduction, over: Axis) -> Result<Tensor> {
    let axis = match over {
        Axis::Rows => 0,
        Axis::Channels => 1,
    };
    match how {
        Reduction::Sum => x.sum_keepdim(axis),
        Reduction::Mean => x.mean_keepdim(axis),
        Reduction::Max => x.max_keepdim(axis),
        Reduction::ArgMax => x.argmax_keepdim(axis)?.to_dtype(DType::I64),
    }
}

pub(crate) fn concat(parts: &[&Tensor]) -> Result<Tensor> {
    let rows = parts[0].dim(0)?;
    let mut repeated = Vec::new();
    for part in parts {
        repeated.push(part.broadcast_as((rows, part.dim(1)?))?.contiguous()?);
    }
    Tensor::cat(&repeated, 1)
}

pub(crate) fn pad_rows(x: &Tensor, before: usize, after: usize, edge: Edge) -> Result<Tensor> {
    let rows = x.dim(0)?;
    match edge {
        Edge::Zeros => x.pad_with_zeros(0, before, after),
        Edge::Replicate => x.pad_with_same(0, before, after),
        Edge::Reflect => {
            let mirror_before = (1..=before).rev();
            let mirror_after = (rows - 1 - after..rows - 1).rev();
            let order = mirror_before.chain(0..rows).chain(mirror_after);
            x.index_select(&indices(order)?, 0)
        }
    }
}

pub(crate) fn regroup(x: &Tensor, regroup: &Regroup) -> Result<Tensor> {
    let channels = x.dim(1)?;
    let factor = regroup.factor;
    match (regroup.to, regroup.channel_major) {
        (Axis::Rows, false) => x.reshape(((), channels / factor)),
        (Axis::Rows, true) => x
            .reshape(((), channels / factor, factor))?
            .t()?
            .reshape(((), channels / factor)),
        (Axis::Channels, false) => x.reshape(((), channels * factor)),
        (Axis::Channels, true) => x
            .reshape(((), factor, channels))?
            .t()?
            .reshape(((), channels * factor)),
    }
}

pub(crate) fn take_rows(x: &Tensor, selection: RowSelection) -> Result<Tensor> {
    match selection {
        RowSelection::Last => x.narrow(0, x.dim(0)? - 1, 1),
        RowSelection::Trim { start, end } => x.narrow(0, start, x.dim(0)? - start - end),
    }
}
