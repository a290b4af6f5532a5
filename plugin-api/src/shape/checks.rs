//! Checks that an op's sizes, weights, state and kernel fit its inputs.

use super::value_shape::Shape;
use crate::blueprint::{History, HistoryId};
use crate::kernel::Kernel;
use crate::op::{Attention, Conv1d, Op, RelativeAttention, RowSelection};
use crate::{Blueprint, CacheId, Error, Result, WeightId, require};

/// The limit on any size, so that a product of two sizes cannot overflow. A larger size is usually
/// a subtraction that wrapped around.
pub const MAX_SIZE: usize = i32::MAX as usize;

pub fn check_sizes(model: &Blueprint, op: &Op) -> Result<()> {
    let sizes = match *op {
        Op::Conv1d(conv) => vec![conv.stride, conv.dilation, conv.groups],
        Op::Rope { heads, .. } => vec![heads],
        Op::Slice { start, len } => vec![start, len],
        Op::PadRows { before, after, .. } => vec![before, after],
        Op::TakeRows(RowSelection::Trim { start, end }) => vec![start, end],
        Op::Regroup(regroup) => vec![regroup.factor],
        _ => Vec::new(),
    };
    require!(
        sizes.iter().all(|&size| size <= MAX_SIZE),
        "one of its sizes, {sizes:?}, is too large"
    );
    for weight in op.weights() {
        let shape = model.shape_of(weight);
        let count = shape
            .iter()
            .try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
        let fits = count.is_some() && shape.iter().all(|&size| size <= MAX_SIZE);
        require!(fits, "its weight is {shape:?}, which is too large");
    }
    Ok(())
}

pub fn check_kernel(model: &Blueprint, kernel: &Kernel, op: &Op, inputs: &[Shape]) -> Result<()> {
    require!(
        matches!(op, Op::Custom { .. }) && !inputs.is_empty(),
        "only a custom op with inputs can have a kernel"
    );
    require!(
        kernel.inputs.len() == inputs.len(),
        "its kernel names {} of {} inputs",
        kernel.inputs.len(),
        inputs.len()
    );
    let mut weights = kernel
        .vectors
        .iter()
        .map(|(_, weight)| weight)
        .chain(&kernel.matrix);
    require!(
        weights.all(|weight| weight.0 < model.weights.len()),
        "its kernel names an undeclared weight"
    );
    if let Some(shape) = kernel.matrix.map(|matrix| model.shape_of(matrix)) {
        require!(
            matches!(shape.len(), 2 | 3) && !shape.contains(&0),
            "its kernel's matrix is {shape:?}"
        );
    }
    if let Some(history) = kernel.history {
        let fits = Shape::floats(history_of(model, history)?.channels) == inputs[0];
        require!(
            fits,
            "its kernel's history is not as wide as its first input"
        );
    }
    for shader in kernel.cuda.iter().chain(&kernel.wgsl) {
        let fits = (1..=1024).contains(&shader.threads)
            && shader.tile_rows > 0
            && shader.tile_channels > 0;
        require!(
            fits,
            "its kernel needs 1 to 1024 threads, and tiles that are not empty"
        );
    }
    Ok(())
}

/// Gives the channels of the convolution's input and of its output.
pub fn check_convolution(model: &Blueprint, conv: &Conv1d) -> Result<(usize, usize)> {
    let [out, group_width, taps] = dims(model, conv.weight)?;
    require!(
        conv.stride > 0 && conv.dilation > 0 && taps > 0,
        "its stride, dilation and taps must be positive"
    );
    divide(conv.groups, out)?;
    check_vectors(model, [conv.bias], out)?;
    let width = group_width * conv.groups;
    if let Some(history) = conv.history {
        let history = history_of(model, history)?;
        let fits = history.channels == width
            && history.rows + conv.stride == (taps - 1) * conv.dilation + 1;
        require!(fits, "its history is of the wrong size");
    }
    Ok((width, out))
}

pub fn check_attention(
    model: &Blueprint,
    attention: &Attention,
    queries: usize,
    keys: usize,
) -> Result<()> {
    let key_heads = divide(attention.head_size, keys)?;
    divide(keys, queries)?;
    require!(attention.mask.block > 0, "its blocks are empty");
    if let Some((cache, layer)) = attention.cache {
        let fits = model.caches.get(cache.0).is_some_and(|cache| {
            layer < cache.layers
                && cache.heads == key_heads
                && cache.head_size == attention.head_size
        });
        require!(
            fits,
            "its cache has no layer {layer} with {key_heads} heads of {}",
            attention.head_size
        );
    }
    Ok(())
}

/// The channels of one position's keys in a layer of a KV cache.
pub fn cache_width(model: &Blueprint, id: CacheId, layer: usize) -> Result<usize> {
    match model.caches.get(id.0) {
        Some(cache) if layer < cache.layers => Ok(cache.heads.saturating_mul(cache.head_size)),
        _ => Err(Error::failed(format!("its cache has no layer {layer}"))),
    }
}

pub fn check_relative_tables(model: &Blueprint, attention: &RelativeAttention) -> Result<()> {
    let keys @ [rows, width] = dims(model, attention.keys)?;
    let values = dims(model, attention.values)?;
    let fits = keys == values && rows % 2 == 1 && width == attention.head_size;
    require!(
        fits,
        "its tables are {keys:?} and {values:?}, and must be an odd number of rows as wide as \
         a head"
    );
    Ok(())
}

pub fn history_of(model: &Blueprint, id: HistoryId) -> Result<History> {
    let history = *model
        .histories
        .get(id.0)
        .ok_or_else(|| Error::failed("it names an undeclared history"))?;
    require!(
        history.rows <= MAX_SIZE,
        "its history of {} rows is too large",
        history.rows
    );
    Ok(history)
}

/// A weight's shape, which must have `RANK` axes.
pub fn dims<const RANK: usize>(model: &Blueprint, weight: WeightId) -> Result<[usize; RANK]> {
    let shape = model.shape_of(weight);
    shape.try_into().map_err(|_| {
        Error::failed(format!(
            "its weight is {shape:?}, and must have {RANK} axes"
        ))
    })
}

/// Checks that each weight that is present holds `len` values.
pub fn check_vectors<const N: usize>(
    model: &Blueprint,
    weights: [Option<WeightId>; N],
    len: usize,
) -> Result<()> {
    for weight in weights.into_iter().flatten() {
        let shape = model.shape_of(weight);
        require!(
            shape.iter().product::<usize>() == len,
            "its weight is {shape:?}, and must hold {len} values"
        );
    }
    Ok(())
}

/// `whole / part`, which must leave no remainder.
pub fn divide(part: usize, whole: usize) -> Result<usize> {
    require!(
        part > 0 && whole.is_multiple_of(part),
        "{whole} channels do not divide by {part}"
    );
    Ok(whole / part)
}
