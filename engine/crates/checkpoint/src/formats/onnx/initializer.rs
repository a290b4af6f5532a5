//! Finds the data of a `TensorProto`, in the model or in a file beside it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use descant_backend::Dtype;
use descant_backend::protobuf::{DecodeError, Field, Message, Value, offset_in};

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

/// The value of `data_location` for data in another file.
const LOCATION_EXTERNAL: u64 = 1;

/// Collects a model's initializers into an index, under their own names.
pub(super) struct InitializerReader<'a> {
    source: &'a Source,
    model_bytes: &'a [u8],
    model_path: &'a Path,
    /// The files of external data that have been opened, by their paths relative to the model.
    external_files: HashMap<&'a str, Source>,
    pub index: Index,
}

/// The fields of a `TensorProto` that describe its data.
#[derive(Default)]
struct TensorProto<'a> {
    shape: Vec<usize>,
    data_type: u64,
    data: Option<&'a [u8]>,
    is_external: bool,
}

impl<'a> InitializerReader<'a> {
    pub fn new(source: &'a Source, model_bytes: &'a [u8], model_path: &'a Path) -> Self {
        Self {
            source,
            model_bytes,
            model_path,
            external_files: HashMap::new(),
            index: Index::default(),
        }
    }

    /// Adds one initializer. `tensor` must be a part of the model's bytes.
    pub fn add(&mut self, tensor: Message<'a>) -> Result<()> {
        let name = tensor.string(NAME)?;
        let entry = self
            .entry(tensor)
            .with_context(|| format!("cannot read the initializer {name}"))?;
        self.index.insert(name.into(), entry)
    }

    fn entry(&mut self, tensor: Message<'a>) -> Result<Entry> {
        let proto = TensorProto::parse(tensor)?;
        let mut entry = Entry {
            source: self.source.clone(),
            shape: proto.shape,
            dtype: float_type(proto.data_type),
            span: 0..0,
            strides: None,
        };
        if proto.is_external {
            let implied_len = match entry.dtype {
                Ok(dtype) => byte_count(&entry.shape, dtype),
                Err(_) => None,
            };
            let external = ExternalData::parse(tensor)?;
            entry.source = self.open_external(external.location)?;
            entry.span = external.span(implied_len)?;
        } else if let Some(data) = proto.data {
            let start = offset_in(self.model_bytes, data) as u64;
            entry.span = start..start + data.len() as u64;
        } else if entry.dtype.is_ok() && !entry.shape.contains(&0) {
            entry.dtype = Err("is stored neither as `raw_data` nor as packed `float_data`".into());
        }
        Ok(entry)
    }

    fn open_external(&mut self, location: &'a str) -> Result<Source> {
        if let Some(source) = self.external_files.get(location) {
            return Ok(source.clone());
        }
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            !location.is_empty() && Path::new(location).components().all(is_plain),
            "its data is in {location:?}, which is not inside the model's folder"
        );
        let source = Source::open(&self.model_path.with_file_name(location))
            .with_context(|| format!("cannot open {location:?}, which holds its data"))?;
        self.external_files.insert(location, source.clone());
        Ok(source)
    }
}

impl<'a> TensorProto<'a> {
    fn parse(tensor: Message<'a>) -> Result<Self> {
        let mut proto = Self::default();
        for field in tensor.fields() {
            let Field { number, value } = field?;
            match (number, value) {
                (DIMS, _) => {
                    for size in value.varints() {
                        proto.add_axis(size?)?;
                    }
                }
                (DATA_TYPE, Value::Varint { value, .. }) => proto.data_type = value,
                // Packed floats are laid out as raw ones are.
                (RAW_DATA | FLOAT_DATA, Value::Bytes(bytes)) => proto.data = Some(bytes),
                (DATA_LOCATION, Value::Varint { value, .. }) => {
                    proto.is_external = value == LOCATION_EXTERNAL;
                }
                _ => {}
            }
        }
        Ok(proto)
    }

    fn add_axis(&mut self, size: u64) -> Result<()> {
        ensure!(
            self.shape.len() < MAX_RANK,
            "it has more than {MAX_RANK} axes"
        );
        self.shape.push(usize::try_from(size).context(DecodeError)?);
        Ok(())
    }
}

/// Where a tensor lies in a file beside the model.
#[derive(Default)]
struct ExternalData<'a> {
    location: &'a str,
    offset: u64,
    length: Option<u64>,
}

impl<'a> ExternalData<'a> {
    fn parse(tensor: Message<'a>) -> Result<Self> {
        let mut external = Self::default();
        for pair in tensor.messages(EXTERNAL_DATA) {
            let pair = pair?;
            let key = pair.string(PAIR_KEY)?;
            let value = pair.string(PAIR_VALUE)?;
            match key {
                "location" => external.location = value,
                "offset" => external.offset = value.parse().context(DecodeError)?,
                "length" => external.length = Some(value.parse().context(DecodeError)?),
                _ => {}
            }
        }
        Ok(external)
    }

    /// `implied_len` follows from the tensor's shape, and is used if the model states no length.
    fn span(&self, implied_len: Option<u64>) -> Result<Range<u64>> {
        let len = self.length.or(implied_len).unwrap_or(0);
        let end = self.offset.checked_add(len).ok_or(DecodeError)?;
        Ok(self.offset..end)
    }
}

/// Translates a value of `TensorProto.DataType`, or says why the tensor cannot be a weight.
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
