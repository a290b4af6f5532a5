//! The objects that a pickle builds. Containers are indexes into arenas, so sharing an object
//! copies nothing, and dropping one never recurses.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::globals::{ElementType, Global};
use crate::formats::index::MAX_RANK;

// Positions among the arguments of `torch._utils._rebuild_tensor_v2` and `_rebuild_tensor_v3`.
const V2_METADATA: usize = 6;
const V3_DTYPE: usize = 6;
const V3_METADATA: usize = 7;

const WRONG_ARGUMENTS: &str = "a call has the wrong arguments";
const MALFORMED_LAYOUT: &str = "a tensor's shape or strides are malformed";

/// A Python object.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    /// What cannot name or describe a tensor: `None`, a bool, a float, bytes, a list or a set.
    Ignored,
    Int(i64),
    Text(&'a str),
    Global(Global),
    /// An index into `Objects::tuples`.
    Tuple(usize),
    /// An index into `Objects::dicts`.
    Dict(usize),
    /// The index of the tuple that is the storage's persistent id.
    Storage(usize),
    /// An index into `Objects::views`.
    Tensor(usize),
}

#[derive(Default)]
pub(super) struct Objects<'a> {
    tuples: Vec<Vec<Value<'a>>>,
    /// The keys and values of each dict.
    pub dicts: Vec<Vec<(Value<'a>, Value<'a>)>>,
    pub views: Vec<View<'a>>,
}

impl<'a> Objects<'a> {
    pub fn new_tuple(&mut self, items: Vec<Value<'a>>) -> Value<'a> {
        self.tuples.push(items);
        Value::Tuple(self.tuples.len() - 1)
    }

    pub fn new_dict(&mut self) -> Value<'a> {
        self.dicts.push(Vec::new());
        Value::Dict(self.dicts.len() - 1)
    }

    /// Builds what Python would get by calling the function.
    pub fn call(&mut self, function: Value<'a>, arguments: Value<'a>) -> Result<Value<'a>> {
        let (Value::Global(function), Value::Tuple(arguments)) = (function, arguments) else {
            bail!("a call is malformed")
        };
        let arguments = &self.tuples[arguments][..];
        let view = match (function, arguments) {
            (Global::OrderedDict, []) => return Ok(self.new_dict()),
            (Global::RebuildParameter, &[Value::Tensor(view), ..]) => {
                return Ok(Value::Tensor(view));
            }
            (Global::RebuildTensor, _) => self.view(arguments, None, arguments.get(V2_METADATA))?,
            (Global::RebuildTypedTensor, _) => {
                let Some(&Value::Global(Global::ElementType(dtype))) = arguments.get(V3_DTYPE)
                else {
                    bail!(WRONG_ARGUMENTS)
                };
                self.view(arguments, Some(dtype), arguments.get(V3_METADATA))?
            }
            _ => bail!(WRONG_ARGUMENTS),
        };
        self.views.push(view);
        Ok(Value::Tensor(self.views.len() - 1))
    }

    /// Reads the arguments that rebuild a tensor. Without `dtype`, it has its storage's type.
    fn view(
        &self,
        arguments: &[Value],
        dtype: Option<&'static ElementType>,
        metadata: Option<&Value>,
    ) -> Result<View<'a>> {
        let &[Value::Storage(id), offset, shape, strides, ..] = arguments else {
            bail!("a tensor is malformed")
        };
        let [
            Value::Text("storage"),
            Value::Global(Global::ElementType(storage_type)),
            Value::Text(storage_key),
            _device,
            _len,
        ] = self.tuples[id][..]
        else {
            bail!("a storage is malformed")
        };
        let element = dtype.unwrap_or(storage_type);
        // The only metadata that a real-valued tensor can have says that its sign is flipped.
        let has_metadata =
            matches!(metadata, Some(&Value::Dict(dict)) if !self.dicts[dict].is_empty());
        if has_metadata && element.dtype().is_ok() {
            bail!("a tensor is a negated view; save it after `.resolve_neg()`");
        }
        let offset = as_size(offset).context(MALFORMED_LAYOUT)?;
        let shape = self.as_sizes(shape).context(MALFORMED_LAYOUT)?;
        let strides = self.as_sizes(strides).context(MALFORMED_LAYOUT)?;
        ensure!(shape.len() == strides.len(), MALFORMED_LAYOUT);
        Ok(View {
            storage_key,
            element,
            offset,
            shape,
            strides,
        })
    }

    fn as_sizes(&self, value: Value) -> Option<Vec<usize>> {
        let Value::Tuple(tuple) = value else {
            return None;
        };
        let items = &self.tuples[tuple];
        if items.len() > MAX_RANK {
            return None;
        }
        items.iter().copied().map(as_size).collect()
    }
}

fn as_size(value: Value) -> Option<usize> {
    match value {
        Value::Int(size) => size.try_into().ok(),
        _ => None,
    }
}

/// A tensor, as a strided view of a storage. The offset and the strides count elements.
pub(super) struct View<'a> {
    /// The storage's name in the archive's `data` folder.
    pub storage_key: &'a str,
    pub element: &'static ElementType,
    offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl View<'_> {
    /// The bytes of the storage from the first element to the end of the last. `None` on overflow.
    pub fn span(&self) -> Option<Range<usize>> {
        if self.shape.contains(&0) {
            return Some(0..0);
        }
        let mut last = self.offset;
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            last = last.checked_add((size - 1).checked_mul(stride)?)?;
        }
        let end = last.checked_add(1)?.checked_mul(self.element.bytes)?;
        Some(self.offset * self.element.bytes..end)
    }

    pub fn is_row_major(&self) -> bool {
        if self.shape.contains(&0) {
            return true;
        }
        let mut inner_elements: usize = 1;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            // The stride of an axis with one element is never used.
            if size != 1 && stride != inner_elements {
                return false;
            }
            let Some(elements) = inner_elements.checked_mul(size) else {
                return false;
            };
            inner_elements = elements;
        }
        true
    }
}
