//! Runs a file on ONNX Runtime, and converts arrays to and from its tensors.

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

/// Loads a file on the first of the settings' providers that works.
pub(crate) fn open(
    library: &Library,
    file: &OnnxFile,
    settings: &Settings,
) -> Result<Box<dyn Session>> {
    let session = providers::first_that_works(&settings.providers, |provider| {
        let session = load(library, file, provider, settings.threads)?;
        let inputs = session.inputs().iter();
        Ok(OrtSession {
            description: format!("{} on {}", library.name, providers::name(provider)),
            input_names: inputs.map(|input| input.name().into()).collect(),
            session: Mutex::new(session),
        })
    })?;
    Ok(Box::new(session))
}

fn load(
    library: &Library,
    file: &OnnxFile,
    provider: Provider,
    threads: usize,
) -> Result<ort::session::Session> {
    let mut builder = new_builder(library, threads).map_err(Error::failed)?;
    providers::register(&mut builder, provider, file.path)?;
    let Some(bytes) = &file.patched else {
        return builder.commit_from_file(file.path).map_err(Error::failed);
    };
    // A model that is loaded from memory must be told where its external weights are.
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

fn new_builder(library: &Library, threads: usize) -> ort::Result<SessionBuilder> {
    let builder = SessionBuilder::new(&library.environment)?
        .with_intra_threads(threads)?
        .with_intra_op_spinning(false)?
        .with_inter_op_spinning(false)?
        // This optimiser folds a Pad, even an empty one, into an AveragePool by setting the flag
        // that `OnnxFile` clears.
        .with_disabled_optimizers("Pad_Fusion")?
        // ONNX is the only format that `OnnxFile` has checked.
        .with_config_entry("session.load_model_format", "ONNX")?;
    Ok(builder)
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
            let mut values = Vec::with_capacity(inputs.len());
            for (input, array) in session.inputs().iter().zip(inputs) {
                values.push(to_value(input, array)?.into());
            }
            let outputs = session.run(&values[..]).map_err(Error::failed)?;
            let mut arrays = Vec::new();
            for (name, value) in outputs.iter() {
                let array =
                    to_array(&value).map_err(|error| error.within(format!("output `{name}`")))?;
                arrays.push(array);
            }
            Ok(arrays)
        })
    }
}

/// Converts an array to the type that the file declares for this input.
fn to_value(input: &Outlet, Array { shape, data }: Array) -> Result<DynValue> {
    match (data, input.dtype().tensor_type()) {
        (Data::Floats(values), Some(Type::Float32)) => new_tensor(shape, values),
        (Data::Floats(values), Some(Type::Float16)) => {
            new_tensor(shape, values.into_iter().map(f16::from_f32).collect())
        }
        (Data::Ids(values), Some(Type::Int32)) => new_tensor(shape, values),
        (Data::Ids(values), Some(Type::Int64)) => {
            new_tensor(shape, values.into_iter().map(i64::from).collect())
        }
        (Data::Ids(values), Some(Type::Bool)) => {
            new_tensor(shape, values.into_iter().map(|value| value != 0).collect())
        }
        (Data::Floats(_), _) => Err(wrong_type(input, "floats")),
        (Data::Ids(_), _) => Err(wrong_type(input, "ids")),
    }
}

fn new_tensor<T>(shape: Vec<usize>, values: Vec<T>) -> Result<DynValue>
where
    T: PrimitiveTensorElementType + Clone + std::fmt::Debug + 'static,
{
    let tensor = Tensor::from_array((shape, values)).map_err(Error::failed)?;
    Ok(tensor.into_dyn())
}

fn wrong_type(input: &Outlet, given: &str) -> Error {
    let name = input.name();
    let dtype = input.dtype();
    Error::failed(format!(
        "input `{name}` is a {dtype}, and cannot take {given}"
    ))
}

/// Converts an output to `f32` or `i32`.
fn to_array(value: &DynValue) -> Result<Array> {
    let dtype = value.dtype();
    let data = match dtype.tensor_type() {
        Some(Type::Float32) => Data::Floats(elements(value)?.to_vec()),
        Some(Type::Float16) => {
            let halves = elements::<f16>(value)?;
            Data::Floats(halves.iter().map(|half| half.to_f32()).collect())
        }
        Some(Type::Int32) => Data::Ids(elements(value)?.to_vec()),
        Some(Type::Int64) => {
            let ids = elements::<i64>(value)?;
            Data::Ids(ids.iter().map(|&id| narrow(id)).collect::<Result<_>>()?)
        }
        Some(Type::Bool) => {
            let flags = elements::<bool>(value)?;
            Data::Ids(flags.iter().map(|&flag| i32::from(flag)).collect())
        }
        _ => return Err(Error::failed(format!("a {dtype} is not supported"))),
    };
    let shape = value.shape().iter().map(|&axis| axis as usize).collect();
    Ok(Array { shape, data })
}

fn elements<T: PrimitiveTensorElementType>(value: &DynValue) -> Result<&[T]> {
    let (_shape, elements) = value.try_extract_tensor().map_err(Error::failed)?;
    Ok(elements)
}

fn narrow(id: i64) -> Result<i32> {
    i32::try_from(id).map_err(|_| Error::failed(format!("{id} does not fit in 32 bits")))
}
