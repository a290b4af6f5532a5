//! A file on ONNX Runtime.

use std::sync::{Mutex, PoisonError};

use descant_backend::onnx::{Array, Provider, Session, Settings};
use half::f16;
use ort::session::builder::SessionBuilder;
use ort::value::{DynValue, Outlet, PrimitiveTensorElementType, Tensor, TensorElementType as Type};
use plugin_api::{Data, Error, Result};

use crate::file::OnnxFile;
use crate::library::Library;
use crate::{inputs, providers};

struct OrtSession {
    session: Mutex<ort::session::Session>,
    description: String,
    input_names: Vec<String>,
}

pub fn open(library: &Library, file: &OnnxFile, settings: &Settings) -> Result<Box<dyn Session>> {
    providers::first_that_works(&settings.providers, |provider| {
        let session = load(library, file, provider, settings.threads)?;
        Ok(Box::new(OrtSession {
            description: format!("{} on {}", library.name, providers::name(provider)),
            input_names: session
                .inputs()
                .iter()
                .map(|input| input.name().into())
                .collect(),
            session: Mutex::new(session),
        }) as _)
    })
}

fn load(
    library: &Library,
    file: &OnnxFile,
    provider: Provider,
    threads: usize,
) -> Result<ort::session::Session> {
    let mut builder = builder(library, threads).map_err(Error::failed)?;
    providers::register(&mut builder, provider, file.path)?;
    let Some(bytes) = &file.mended else {
        return builder.commit_from_file(file.path).map_err(Error::failed);
    };
    let folder = std::path::absolute(file.path)
        .map_err(Error::failed)?
        .with_file_name("");
    builder
        .with_config_entry(
            "session.model_external_initializers_file_folder_path",
            folder.to_string_lossy(),
        )
        .map_err(Error::failed)?
        .commit_from_memory(bytes)
        .map_err(Error::failed)
}

fn builder(library: &Library, threads: usize) -> ort::Result<SessionBuilder> {
    Ok(SessionBuilder::new(&library.environment)?
        .with_intra_threads(threads)?
        .with_intra_op_spinning(false)?
        .with_inter_op_spinning(false)?
        // It folds a Pad, even of nothing, into an AveragePool by setting the flag that `OnnxFile` clears.
        .with_disabled_optimizers("Pad_Fusion")?
        // The only format that `OnnxFile` has checked.
        .with_config_entry("session.load_model_format", "ONNX")?)
}

impl Session for OrtSession {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn input_names(&self) -> Vec<String> {
        self.input_names.clone()
    }

    fn run(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        inputs::check(&self.input_names, &inputs)?;
        Error::catch("ONNX Runtime", || {
            let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
            let values = session
                .inputs()
                .iter()
                .zip(inputs)
                .map(|(input, array)| Ok(to_value(input, array)?.into()));
            let values = values.collect::<Result<Vec<_>>>()?;
            let outputs = session.run(&values[..]).map_err(Error::failed)?;
            let arrays = outputs.iter().map(|(name, value)| {
                to_array(&value).map_err(|error| error.within(format!("output `{name}`")))
            });
            arrays.collect()
        })
    }
}

fn to_value(input: &Outlet, Array { shape, data }: Array) -> Result<DynValue> {
    fn tensor<T>(shape: Vec<usize>, values: impl IntoIterator<Item = T>) -> Result<DynValue>
    where
        T: PrimitiveTensorElementType + Clone + std::fmt::Debug + 'static,
    {
        Ok(Tensor::from_array((shape, Vec::from_iter(values)))
            .map_err(Error::failed)?
            .into_dyn())
    }
    match (data, input.dtype().tensor_type()) {
        (Data::Floats(values), Some(Type::Float32)) => tensor(shape, values),
        (Data::Floats(values), Some(Type::Float16)) => {
            tensor(shape, values.into_iter().map(f16::from_f32))
        }
        (Data::Ids(values), Some(Type::Int32)) => tensor(shape, values),
        (Data::Ids(values), Some(Type::Int64)) => tensor(shape, values.into_iter().map(i64::from)),
        (Data::Ids(values), Some(Type::Bool)) => {
            tensor(shape, values.into_iter().map(|value| value != 0))
        }
        (data, _) => {
            let given = if matches!(data, Data::Ids(_)) {
                "ids"
            } else {
                "floats"
            };
            Err(Error::failed(format!(
                "input `{}` is a {}, and cannot take {given}",
                input.name(),
                input.dtype()
            )))
        }
    }
}

fn to_array(value: &DynValue) -> Result<Array> {
    fn values<T: PrimitiveTensorElementType>(value: &DynValue) -> Result<&[T]> {
        Ok(value.try_extract_tensor().map_err(Error::failed)?.1)
    }
    let narrow = |&id: &i64| {
        i32::try_from(id).map_err(|_| Error::failed(format!("{id} does not fit in 32 bits")))
    };
    let data = match value.dtype().tensor_type() {
        Some(Type::Float32) => Data::Floats(values(value)?.to_vec()),
        Some(Type::Float16) => Data::Floats(
            values::<f16>(value)?
                .iter()
                .map(|value| value.to_f32())
                .collect(),
        ),
        Some(Type::Int32) => Data::Ids(values(value)?.to_vec()),
        Some(Type::Int64) => Data::Ids(values(value)?.iter().map(narrow).collect::<Result<_>>()?),
        Some(Type::Bool) => Data::Ids(
            values::<bool>(value)?
                .iter()
                .map(|&value| value.into())
                .collect(),
        ),
        _ => {
            return Err(Error::failed(format!(
                "a {} is not supported",
                value.dtype()
            )));
        }
    };
    Ok(Array {
        shape: value.shape().iter().map(|&axis| axis as usize).collect(),
        data,
    })
}
