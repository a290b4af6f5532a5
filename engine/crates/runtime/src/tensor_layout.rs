//! Joins, slices and reorders tensors as bytes, without converting their values. Each result is
//! flat, and the caller gives it its shape.

use descant_backend::{Dtype, Tensor};
use plugin_api::{Result, require};

/// Joins tensors along `axis` into one of `shape`. Parts of mixed types all become f32.
pub fn concat(mut parts: Vec<Tensor>, axis: usize, shape: &[usize]) -> Result<Tensor> {
    require!(!parts.is_empty(), "a weight is joined from nothing");
    if parts.iter().any(|part| part.dtype != parts[0].dtype) {
        for part in &mut parts {
            *part = Tensor::from_floats(part.shape.clone(), &part.to_floats());
        }
    }
    let mut runs_by_part = Vec::new();
    for part in &parts {
        runs_by_part.push(part.bytes().chunks(run_bytes(part, axis, shape)?));
    }
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.bytes().len()).sum());
    for _ in 0..runs_by_part[0].len() {
        for run in runs_by_part.iter_mut().filter_map(Iterator::next) {
            bytes.extend_from_slice(run);
        }
    }
    Ok(flat(parts[0].dtype, bytes))
}

/// The part of a tensor that has `shape`, and begins at `start` along `axis`.
pub fn slice(tensor: &Tensor, axis: usize, start: usize, shape: &[usize]) -> Result<Tensor> {
    let run = run_bytes(tensor, axis, shape)?;
    let step = run / tensor.shape[axis];
    let end = start + shape[axis];
    require!(
        end <= tensor.shape[axis],
        "{start}..{end} is outside axis {axis} of a weight of {:?}",
        tensor.shape
    );
    let kept: Vec<_> = tensor
        .bytes()
        .chunks(run)
        .map(|run| &run[start * step..end * step])
        .collect();
    Ok(flat(tensor.dtype, kept.concat()))
}

/// Reverses the order along one axis.
pub fn reverse(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let run = run_bytes(tensor, axis, &tensor.shape)?;
    let step = run / tensor.shape[axis];
    let pieces: Vec<_> = tensor
        .bytes()
        .chunks(run)
        .flat_map(|run| run.rchunks(step))
        .collect();
    Ok(flat(tensor.dtype, pieces.concat()))
}

/// Reorders the axes, as PyTorch's `permute` does.
pub fn permute(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let rank = tensor.shape.len();
    let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    require!(is_permutation, "{axes:?} does not reorder {rank} axes");
    let strided = |&axis: &usize| StridedAxis {
        size: tensor.shape[axis],
        stride: tensor.shape[axis + 1..].iter().product(),
    };
    let axes: Vec<_> = axes.iter().map(strided).collect();
    let bytes = if tensor.dtype == Dtype::F32 {
        make_contiguous::<4>(tensor.bytes(), &axes)
    } else {
        make_contiguous::<2>(tensor.bytes(), &axes)
    };
    Ok(flat(tensor.dtype, bytes))
}

#[derive(Clone, Copy)]
struct StridedAxis {
    size: usize,
    /// The elements from one index to the next.
    stride: usize,
}

/// Copies elements of `N` bytes in the order of `axes`.
fn make_contiguous<const N: usize>(bytes: &[u8], axes: &[StridedAxis]) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len() / N);
    copy_strided::<N>(bytes.as_chunks().0, axes, &mut out);
    out.into_flattened()
}

fn copy_strided<const N: usize>(from: &[[u8; N]], axes: &[StridedAxis], out: &mut Vec<[u8; N]>) {
    match axes {
        [] => out.push(from[0]),
        &[axis] => out.extend((0..axis.size).map(|index| from[index * axis.stride])),
        [axis, inner @ ..] => {
            for index in 0..axis.size {
                copy_strided(&from[index * axis.stride..], inner, out);
            }
        }
    }
}

/// The bytes in one run, which spans `axis` and all the axes after it. Fails unless the tensor has
/// `shape` along every axis but `axis`.
fn run_bytes(tensor: &Tensor, axis: usize, shape: &[usize]) -> Result<usize> {
    let same_elsewhere = tensor
        .shape
        .iter()
        .zip(shape)
        .enumerate()
        .all(|(at, (a, b))| at == axis || a == b);
    let fits = tensor.shape.len() == shape.len()
        && axis < shape.len()
        && same_elsewhere
        && !tensor.bytes().is_empty();
    require!(
        fits,
        "a weight of {:?} does not fit {shape:?} along axis {axis}",
        tensor.shape
    );
    Ok(tensor.shape[axis..].iter().product::<usize>() * tensor.dtype.size())
}

fn flat(dtype: Dtype, bytes: Vec<u8>) -> Tensor {
    Tensor::new(vec![bytes.len() / dtype.size()], dtype, bytes)
}
