//! Runs a file on rten, the built-in runtime. Arrays need no conversion, because rten itself holds
//! every float as `f32`, and every integer and bool as `i32`.

use std::path::Path;
use std::sync::Arc;

use descant_backend::onnx::{Array, Provider, Session, Settings};
use plugin_api::{Data, Error, Result, require};
use rten::{Model, RunOptions, ThreadPool, Value};
use rten_tensor::Layout;

use crate::{inputs, providers};

/// The runtime's name and version, for logs.
pub(crate) const NAME: &str = "rten 0.28";

struct RtenSession {
    model: Model,
    /// `None` leaves the number of threads to rten.
    pool: Option<Arc<ThreadPool>>,
}

pub(crate) fn open(path: &Path, settings: &Settings) -> Result<Box<dyn Session>> {
    let model = providers::first_that_works(&settings.providers, |provider| {
        require!(
            provider == Provider::Cpu,
            "rten is in use in place of ONNX Runtime, and has only the CPU"
        );
        load(path)
    })?;
    let pool = match settings.threads {
        0 => None,
        threads => Some(Arc::new(ThreadPool::with_num_threads(threads))),
    };
    Ok(Box::new(RtenSession { model, pool }))
}

fn load(path: &Path) -> Result<Model> {
    // `load_file` knows a format by the extension, which a blob in a download cache lacks.
    let model = match path.extension() {
        Some(extension) if extension == "onnx" => Model::load_file(path),
        _ => Model::load(std::fs::read(path).map_err(Error::failed)?),
    };
    model.map_err(|error| Error::failed(format!("rten cannot load it: {error}")))
}

impl Session for RtenSession {
    fn describe(&self) -> String {
        format!("{NAME} on cpu")
    }

    fn input_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for &id in self.model.input_ids() {
            let name = self.model.node_info(id).and_then(|node| node.name());
            names.push(name.unwrap_or_default().into());
        }
        names
    }

    fn run(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        inputs::check(&self.input_names(), &inputs)?;
        Error::catch("rten", || {
            let mut values = Vec::with_capacity(inputs.len());
            for (&id, array) in self.model.input_ids().iter().zip(inputs) {
                values.push((id, to_value(array)?.into()));
            }
            let options = RunOptions::default().with_thread_pool(self.pool.clone());
            let outputs = self
                .model
                .run(values, self.model.output_ids(), Some(options))
                .map_err(Error::failed)?;
            outputs.into_iter().map(to_array).collect()
        })
    }
}

fn to_value(Array { shape, data }: Array) -> Result<Value> {
    match data {
        Data::Floats(values) => Value::from_shape(shape, values).map_err(Error::failed),
        Data::Ids(values) => Value::from_shape(shape, values).map_err(Error::failed),
    }
}

fn to_array(value: Value) -> Result<Array> {
    match value {
        Value::FloatTensor(tensor) => Ok(Array {
            shape: tensor.shape().to_vec(),
            data: Data::Floats(tensor.into_data()),
        }),
        Value::Int32Tensor(tensor) => Ok(Array {
            shape: tensor.shape().to_vec(),
            data: Data::Ids(tensor.into_data()),
        }),
        _ => Err(Error::failed(format!(
            "an output of {} is not supported",
            value.dtype()
        ))),
    }
}
