//! Finds the data of a `TensorProto`, in the model or in a file beside it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use descant_backend::Dtype;

use super::wire::{DAMAGED, Field, fields, repeated, text, varint};
use crate::formats::entry::{Entry, byte_count, unsupported};
use crate::formats::index::{Index, MAX_RANK};
use crate::formats::source::Source;

// Field numbers in `onnx.proto`.
const DIMS: u64 = 1;
const DATA_TYPE: u64 = 2;
const FLOAT_DATA: u64 = 4;
const NAME: u64 = 8;
const RAW_DATA: u64 = 9;
const EXTERNAL_DATA: u64 = 13;
const DATA_LOCATION: u64 = 14;
const PAIR_KEY: u64 = 1;
const PAIR_VALUE: u64 = 2;

pub struct Initializers<'a> {
    source: &'a Source,
    model: &'a [u8],
    path: &'a Path,
    external_files: HashMap<&'a str, Source>,
    pub index: Index,
}

impl<'a> Initializers<'a> {
    pub fn new(source: &'a Source, model: &'a [u8], path: &'a Path) -> Self {
        Self {
            source,
            model,
            path,
            external_files: HashMap::new(),
            index: Index::default(),
        }
    }

    /// `tensor` is a part of the model's bytes.
    pub fn add(&mut self, tensor: &'a [u8]) -> Result<()> {
        let name = text(tensor, NAME)?;
        let entry = self
            .entry(tensor)
            .with_context(|| format!("cannot read the initializer {name}"))?;
        self.index.insert(name.into(), entry)
    }

    fn entry(&mut self, tensor: &'a [u8]) -> Result<Entry> {
        let (mut shape, mut data_type, mut data, mut is_external) = (Vec::new(), 0, None, false);
        let mut add_axis = |size: u64| {
            ensure!(shape.len() < MAX_RANK, "it has more than {MAX_RANK} axes");
            shape.push(usize::try_from(size).context(DAMAGED)?);
            Ok(())
        };
        for field in fields(tensor) {
            match field? {
                (DIMS, Field::Int(size)) => add_axis(size)?,
                (DIMS, Field::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        add_axis(varint(&mut packed)?)?;
                    }
                }
                (DATA_TYPE, Field::Int(code)) => data_type = code,
                // Packed floats are laid out as raw ones are.
                (RAW_DATA | FLOAT_DATA, Field::Bytes(bytes)) => data = Some(bytes),
                (DATA_LOCATION, Field::Int(location)) => is_external = location == 1,
                _ => {}
            }
        }
        let mut dtype = float_type(data_type);
        let (source, span) = if is_external {
            self.external(
                tensor,
                dtype
                    .as_ref()
                    .ok()
                    .and_then(|&dtype| byte_count(&shape, dtype)),
            )?
        } else if let Some(data) = data {
            let start = (data.as_ptr().addr() - self.model.as_ptr().addr()) as u64;
            (self.source.clone(), start..start + data.len() as u64)
        } else {
            if !shape.contains(&0) {
                dtype = dtype.and(Err(
                    "is stored neither as `raw_data` nor as packed `float_data`".into(),
                ));
            }
            (self.source.clone(), 0..0)
        };
        Ok(Entry {
            source,
            shape,
            dtype,
            span,
            strides: None,
        })
    }

    fn external(
        &mut self,
        tensor: &'a [u8],
        mut length: Option<u64>,
    ) -> Result<(Source, Range<u64>)> {
        let (mut location, mut offset) = ("", 0u64);
        for pair in repeated(tensor, EXTERNAL_DATA) {
            let pair = pair?;
            match (text(pair, PAIR_KEY)?, text(pair, PAIR_VALUE)?) {
                ("location", value) => location = value,
                ("offset", value) => offset = value.parse().context(DAMAGED)?,
                ("length", value) => length = Some(value.parse().context(DAMAGED)?),
                _ => {}
            }
        }
        if !self.external_files.contains_key(location) {
            let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            let is_inside = !location.is_empty() && Path::new(location).components().all(is_plain);
            ensure!(
                is_inside,
                "its data is in {location:?}, which is not inside the model's folder"
            );
            let source = Source::open(&self.path.with_file_name(location))
                .with_context(|| format!("cannot open {location:?}, which holds its data"))?;
            self.external_files.insert(location, source);
        }
        let end = offset.checked_add(length.unwrap_or(0)).context(DAMAGED)?;
        Ok((self.external_files[location].clone(), offset..end))
    }
}

fn float_type(data_type: u64) -> Result<Dtype, String> {
    match data_type {
        1 => Ok(Dtype::F32),
        10 => Ok(Dtype::F16),
        16 => Ok(Dtype::Bf16),
        2 => Err(unsupported("U8")),
        3 => Err(unsupported("I8")),
        6 => Err(unsupported("I32")),
        7 => Err(unsupported("I64")),
        11 => Err(unsupported("F64")),
        _ => Err(unsupported(&format!("of the ONNX type {data_type}"))),
    }
}
