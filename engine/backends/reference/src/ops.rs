//! The stateless ops, on `[rows, channels]` tensors. Ids are `i64`.

use candle_core::{D, DType, Device, Result, Tensor, bail};
use plugin_api::op::{
    Attention, Axis, Binary, Conv1d, Edge, Norm, Reduction, Regroup, RopeStyle, RowSelection, Unary,
};

pub fn gather(tables: &[&Tensor], ids: &Tensor) -> Result<Tensor> {
    let row = |ids: Vec<i64>| {
        let mut sum = Tensor::zeros(tables[0].dim(1)?, DType::F32, &Device::Cpu)?;
        for (table, id) in tables.iter().zip(ids).filter(|(_, id)| *id != -1) {
            if !(0..table.dim(0)? as i64).contains(&id) {
                bail!("id {id} is outside a table of {} rows", table.dim(0)?);
            }
            sum = (sum + table.get(id as usize)?)?;
        }
        Ok(sum)
    };
    Tensor::stack(
        &ids.to_vec2()?
            .into_iter()
            .map(row)
            .collect::<Result<Vec<_>>>()?,
        0,
    )
}

pub fn biased(x: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    match bias {
        Some(bias) => x.broadcast_add(&bias),
        None => Ok(x),
    }
}

pub fn conv(x: &Tensor, weight: &Tensor, conv: &Conv1d) -> Result<Tensor> {
    x.t()?
        .contiguous()?
        .unsqueeze(0)?
        .conv1d(weight, 0, conv.stride, conv.dilation, conv.groups)?
        .squeeze(0)?
        .t()
}

pub fn norm(
    x: &Tensor,
    norm: &Norm,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
) -> Result<Tensor> {
    let mut runs = x.reshape(((), norm.width))?;
    if norm.centred {
        runs = runs.broadcast_sub(&runs.mean_keepdim(1)?)?;
    }
    runs = runs.broadcast_div(&(runs.sqr()?.mean_keepdim(1)? + f64::from(norm.eps))?.sqrt()?)?;
    if let Some(weight) = weight {
        runs = runs.broadcast_mul(&weight)?;
    }
    biased(runs, bias)?.reshape(x.shape())
}

pub fn unary(function: Unary, x: &Tensor) -> Result<Tensor> {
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

pub fn binary(function: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match function {
        Binary::Add => a.broadcast_add(b),
        Binary::Sub => a.broadcast_sub(b),
        Binary::Mul => a.broadcast_mul(b),
        Binary::Div => a.broadcast_div(b),
    }
}

fn indices(values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    Tensor::from_iter(values.into_iter().map(|index| index as u32), &Device::Cpu)
}

pub fn angles(positions: &Tensor, frequencies: &Tensor, columns: &[usize]) -> Result<Tensor> {
    let positions = positions
        .index_select(&indices(columns.iter().copied())?, 1)?
        .to_dtype(DType::F32)?;
    let angles = positions.broadcast_mul(frequencies)?;
    Tensor::cat(&[angles.cos()?, angles.sin()?], 1)
}

pub fn rope(x: &Tensor, angles: &Tensor, heads: usize, pairing: RopeStyle) -> Result<Tensor> {
    let ((rows, channels), pairs) = (x.dims2()?, angles.dim(1)? / 2);
    let span = 2 * pairs * heads;
    let (shape, axis) = match pairing {
        RopeStyle::Halves => ((rows, heads, 2, pairs), 2),
        RopeStyle::Adjacent => ((rows, heads, pairs, 2), 3),
    };
    let turned = x.narrow(1, 0, span)?.reshape(shape)?;
    let (a, b) = (turned.get_on_dim(axis, 0)?, turned.get_on_dim(axis, 1)?);
    let (cos, sin) = (
        angles.narrow(1, 0, pairs)?.unsqueeze(1)?,
        angles.narrow(1, pairs, pairs)?.unsqueeze(1)?,
    );
    let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
    let second = (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?;
    let turned = Tensor::stack(&[first, second], axis)?.reshape((rows, span))?;
    if span == channels {
        Ok(turned)
    } else {
        Tensor::cat(&[turned, x.narrow(1, span, channels - span)?], 1)
    }
}

/// `[query, key, channel]`: the row of a relative table for each pair of positions, or zeros outside its window.
fn by_distance(table: &Tensor, rows: usize) -> Result<Tensor> {
    let entries = table.dim(0)?;
    let entry_of = |query: usize, key: usize| {
        (key + entries / 2)
            .checked_sub(query)
            .unwrap_or(entries)
            .min(entries)
    };
    let pairs = (0..rows).flat_map(|query| (0..rows).map(move |key| entry_of(query, key)));
    table
        .pad_with_zeros(0, 0, 1)?
        .index_select(&indices(pairs)?, 0)?
        .reshape((rows, rows, ()))
}

/// `[head, query, a] × [query, a, b]`: each query has a matrix of its own.
fn matmul_by_query(x: &Tensor, matrices: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?
        .contiguous()?
        .matmul(&matrices.contiguous()?)?
        .transpose(0, 1)
}

/// The queries are the last rows of the keys' positions. `relative` has the tables for the keys and for the values.
pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    attention: &Attention,
    relative: Option<[&Tensor; 2]>,
) -> Result<Tensor> {
    let (rows, total, size) = (q.dim(0)?, k.dim(0)?, attention.head_size);
    let (heads, group) = (q.dim(1)? / size, q.dim(1)? / k.dim(1)?);
    let by_head = |x: &Tensor| {
        x.reshape((x.dim(0)?, (), size))?
            .transpose(0, 1)?
            .contiguous()
    };
    let key_head = indices((0..heads).map(|head| head / group))?;
    let (k, v) = (
        by_head(k)?.index_select(&key_head, 0)?,
        by_head(v)?.index_select(&key_head, 0)?,
    );

    let sight = attention.sight;
    let visible = |query: usize, key: usize| {
        let (query, key) = (query / sight.block, key / sight.block);
        sight.back.is_none_or(|back| key + back >= query)
            && sight.ahead.is_none_or(|ahead| key <= query + ahead)
    };
    let mask =
        (total - rows..total).flat_map(|query| (0..total).map(move |key| visible(query, key)));
    let mask = mask
        .map(|visible| if visible { 0.0 } else { f32::NEG_INFINITY })
        .collect();
    let mask = Tensor::from_vec(mask, (rows, total), &Device::Cpu)?;

    let queries = by_head(q)?;
    let mut scores = queries.matmul(&k.t()?)?;
    if let Some([keys, _]) = relative {
        scores = (scores + matmul_by_query(&queries, &by_distance(keys, rows)?.t()?)?)?;
    }
    let scores = (scores * f64::from(attention.scale))?.broadcast_add(&mask)?;
    let weights = scores
        .broadcast_sub(&scores.max_keepdim(D::Minus1)?)?
        .exp()?;
    let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?;
    let mut attended = weights.matmul(&v)?;
    if let Some([_, values]) = relative {
        attended = (attended + matmul_by_query(&weights, &by_distance(values, rows)?)?)?;
    }
    attended.transpose(0, 1)?.reshape(q.shape())
}

pub fn reduce(x: &Tensor, how: Reduction, over: Axis) -> Result<Tensor> {
    let axis = usize::from(over == Axis::Channels);
    match how {
        Reduction::Sum => x.sum_keepdim(axis),
        Reduction::Mean => x.mean_keepdim(axis),
        Reduction::Max => x.max_keepdim(axis),
        Reduction::ArgMax => x.argmax_keepdim(axis)?.to_dtype(DType::I64),
    }
}

pub fn concat(parts: &[&Tensor]) -> Result<Tensor> {
    let repeated = parts.iter().map(|part| {
        part.broadcast_as((parts[0].dim(0)?, part.dim(1)?))?
            .contiguous()
    });
    Tensor::cat(&repeated.collect::<Result<Vec<_>>>()?, 1)
}

pub fn pad_rows(x: &Tensor, before: usize, after: usize, edge: Edge) -> Result<Tensor> {
    let rows = x.dim(0)?;
    match edge {
        Edge::Zeros => x.pad_with_zeros(0, before, after),
        Edge::Replicate => x.pad_with_same(0, before, after),
        Edge::Reflect => {
            let order = (1..=before)
                .rev()
                .chain(0..rows)
                .chain((rows - 1 - after..rows - 1).rev());
            x.index_select(&indices(order)?, 0)
        }
    }
}

pub fn regroup(x: &Tensor, regroup: &Regroup) -> Result<Tensor> {
    let (channels, factor) = (x.dim(1)?, regroup.factor);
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

pub fn take_rows(x: &Tensor, take: RowSelection) -> Result<Tensor> {
    match take {
        RowSelection::Last => x.narrow(0, x.dim(0)? - 1, 1),
        RowSelection::Trim { start, end } => x.narrow(0, start, x.dim(0)? - start - end),
    }
}
