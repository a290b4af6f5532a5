//! Converts between the host's rows and `[rows, channels]` tensors, in which ids are `i64`.

use candle_core::{DType, Device, Result, Tensor};
use plugin_api::shape::Shape;
use plugin_api::{Data, Kind, Rows};

pub(crate) fn to_tensor(rows: &Rows) -> Result<Tensor> {
    let shape = (rows.len(), rows.channels);
    match &rows.data {
        Data::Floats(values) => Tensor::from_slice(values, shape, &Device::Cpu),
        Data::Ids(ids) => {
            let ids = ids.iter().map(|&id| i64::from(id)).collect();
            Tensor::from_vec(ids, shape, &Device::Cpu)
        }
    }
}

pub(crate) fn to_rows(tensor: &Tensor) -> Result<Rows> {
    let channels = tensor.dim(1)?;
    let flat = tensor.flatten_all()?;
    if tensor.dtype() == DType::F32 {
        return Ok(Rows::floats(channels, flat.to_vec1()?));
    }
    let ids = flat
        .to_vec1::<i64>()?
        .into_iter()
        .map(|id| id as i32)
        .collect();
    Ok(Rows::ids(channels, ids))
}

pub(crate) fn all_to_rows(tensors: &[&Tensor]) -> Result<Vec<Rows>> {
    tensors.iter().map(|tensor| to_rows(tensor)).collect()
}

/// A tensor that has no rows.
pub(crate) fn empty(shape: Shape) -> Result<Tensor> {
    let dtype = match shape.kind {
        Kind::Floats => DType::F32,
        Kind::Ids => DType::I64,
    };
    Tensor::zeros((0, shape.channels), dtype, &Device::Cpu)
}

/// A tensor for `index_select`.
pub(crate) fn indices(values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    Tensor::from_iter(values.into_iter().map(|index| index as u32), &Device::Cpu)
}
