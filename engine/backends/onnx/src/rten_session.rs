//! A file on rten, which itself holds every float as f32, and every integer and bool as i32.

use std::path::Path;
use std::sync::Arc;

use descant_backend::onnx::{Array, Provider, Session, Settings};
use plugin_api::{Data, Error, Result, require};
use rten::{Model, RunOptions, ThreadPool, Value};
use rten_tensor::Layout;

use crate::{inputs, providers};

pub const NAME: &str = "rten 0.28";

struct RtenSession {
    model: Model,
    pool: Option<Arc<ThreadPool>>,
}

pub fn open(path: &Path, settings: &Settings) -> Result<Box<dyn Session>> {
    let model = providers::first_that_works(&settings.providers, |provider| {
        require!(
            provider == Provider::Cpu,
            "rten is in use in place of ONNX Runtime, and has only the CPU"
        );
        // rten knows a file's format by its extension, which a blob in a download cache lacks.
        let model = match path.extension() {
            Some(extension) if extension == "onnx" => Model::load_file(path),
            _ => Model::load(std::fs::read(path).map_err(Error::failed)?),
        };
        model.map_err(|error| Error::failed(format!("rten cannot load it: {error}")))
    })?;
    let pool =
        (settings.threads > 0).then(|| Arc::new(ThreadPool::with_num_threads(settings.threads)));
    Ok(Box::new(RtenSession { model, pool }))
}

impl Session for RtenSession {
    fn describe(&self) -> String {
        format!("{NAME} on cpu")
    }

    fn input_names(&self) -> Vec<String> {
        let name = |&id| {
            self.model
                .node_info(id)
                .and_then(|node| node.name())
                .unwrap_or_default()
                .into()
        };
        self.model.input_ids().iter().map(name).collect()
    }

    fn run(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        inputs::check(&self.input_names(), &inputs)?;
        Error::catch("rten", || {
            let values = self
                .model
                .input_ids()
                .iter()
                .zip(inputs)
                .map(|(&id, array)| Ok((id, to_value(array)?.into())));
            let options = RunOptions::default().with_thread_pool(self.pool.clone());
            let outputs = self.model.run(
                values.collect::<Result<_>>()?,
                self.model.output_ids(),
                Some(options),
            );
            outputs
                .map_err(Error::failed)?
                .into_iter()
                .map(to_array)
                .collect()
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
