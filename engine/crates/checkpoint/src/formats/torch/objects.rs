//! What a pickle builds. Containers are indexes into arenas, so sharing copies nothing, and dropping never recurses.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::globals::{Element, Global};
use crate::formats::index::MAX_RANK;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// Anything that cannot name or describe a tensor: `None`, a flag, a float, bytes, a list or a set.
    Ignored,
    Int(i64),
    Text(&'a str),
    Global(Global),
    Tuple(usize),
    Dict(usize),
    /// The tuple that is its persistent id.
    Storage(usize),
    Tensor(usize),
}

#[derive(Default)]
pub struct Objects<'a> {
    tuples: Vec<Vec<Value<'a>>>,
    pub dicts: Vec<Vec<(Value<'a>, Value<'a>)>>,
    pub views: Vec<View<'a>>,
}

impl<'a> Objects<'a> {
    pub fn tuple(&mut self, items: Vec<Value<'a>>) -> Value<'a> {
        self.tuples.push(items);
        Value::Tuple(self.tuples.len() - 1)
    }

    pub fn dict(&mut self) -> Value<'a> {
        self.dicts.push(Vec::new());
        Value::Dict(self.dicts.len() - 1)
    }

    /// What Python would get by calling the function.
    pub fn call(&mut self, function: Value<'a>, arguments: Value<'a>) -> Result<Value<'a>> {
        let (Value::Global(function), Value::Tuple(arguments)) = (function, arguments) else {
            bail!("a call is malformed")
        };
        let view = match (function, &self.tuples[arguments][..]) {
            (Global::OrderedDict, []) => return Ok(self.dict()),
            (Global::RebuildParameter, &[tensor @ Value::Tensor(_), ..]) => return Ok(tensor),
            (Global::RebuildTensor, arguments) => self.view(arguments, None, arguments.get(6))?,
            (
                Global::RebuildTypedTensor,
                arguments @ &[_, _, _, _, _, _, Value::Global(Global::Element(dtype)), ..],
            ) => self.view(arguments, Some(dtype), arguments.get(7))?,
            _ => bail!("a call has the wrong arguments"),
        };
        self.views.push(view);
        Ok(Value::Tensor(self.views.len() - 1))
    }

    fn view(
        &self,
        arguments: &[Value],
        dtype: Option<&'static Element>,
        flags: Option<&Value>,
    ) -> Result<View<'a>> {
        let &[Value::Storage(id), offset, shape, strides, ..] = arguments else {
            bail!("a tensor is malformed")
        };
        let [
            Value::Text("storage"),
            Value::Global(Global::Element(stored)),
            Value::Text(storage),
            _device,
            _len,
        ] = self.tuples[id][..]
        else {
            bail!("a storage is malformed")
        };
        let element = dtype.unwrap_or(stored);
        // The one flag that a real tensor can have means that its stored values have the wrong sign.
        let is_flagged =
            matches!(flags, Some(&Value::Dict(flags)) if !self.dicts[flags].is_empty());
        ensure!(
            !is_flagged || element.dtype().is_err(),
            "a tensor is a negated view; save it after `.resolve_neg()`"
        );
        let layout = || Some((size(offset)?, self.sizes(shape)?, self.sizes(strides)?));
        let layout = layout().filter(|(_, shape, strides)| shape.len() == strides.len());
        let (offset, shape, strides) =
            layout.context("a tensor's shape or strides are malformed")?;
        Ok(View {
            storage,
            element,
            offset,
            shape,
            strides,
        })
    }

    fn sizes(&self, tuple: Value) -> Option<Vec<usize>> {
        let Value::Tuple(tuple) = tuple else {
            return None;
        };
        Some(&self.tuples[tuple])
            .filter(|items| items.len() <= MAX_RANK)?
            .iter()
            .copied()
            .map(size)
            .collect()
    }
}

fn size(value: Value) -> Option<usize> {
    if let Value::Int(size) = value {
        size.try_into().ok()
    } else {
        None
    }
}

/// A tensor. Its offset and strides count elements.
pub struct View<'a> {
    pub storage: &'a str,
    pub element: &'static Element,
    offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl View<'_> {
    /// The bytes of its storage from its first element to its last, unless they overflow.
    pub fn span(&self) -> Option<Range<usize>> {
        if self.shape.contains(&0) {
            return Some(0..0);
        }
        let mut axes = self.shape.iter().zip(&self.strides);
        let last = axes.try_fold(self.offset, |last, (size, &stride)| {
            last.checked_add((size - 1).checked_mul(stride)?)
        });
        let end = last?.checked_add(1)?.checked_mul(self.element.bytes)?;
        Some(self.offset * self.element.bytes..end)
    }

    pub fn is_row_major(&self) -> bool {
        let mut axes = self
            .shape
            .iter()
            .zip(&self.strides)
            .rev()
            .filter(|&(&size, _)| size != 1);
        let count = axes.try_fold(1, |inner, (size, &stride)| {
            size.checked_mul(inner).filter(|_| stride == inner)
        });
        count.is_some() || self.shape.contains(&0)
    }
}
