//! Chooses among execution providers, and sets them up in ONNX Runtime.

use std::path::{Path, PathBuf};

use descant_backend::onnx::Provider;
use ort::ep::{CUDA, ExecutionProvider, TensorRT, cuda::ConvAlgorithmSearch};
use ort::session::builder::SessionBuilder;
use plugin_api::{Error, Result, require};
use sha2::{Digest, Sha256};

/// A provider's name as the deploy file writes it.
pub(crate) fn name(provider: Provider) -> String {
    match provider {
        Provider::Cpu => "cpu".into(),
        Provider::Cuda(index) => format!("cuda:{index}"),
        Provider::TensorRt(index) => format!("tensorrt:{index}"),
    }
}

/// Calls `load` with each provider in turn until a call succeeds. An empty list means the CPU.
///
/// `load` should load the whole model, since a missing driver or GPU shows only then.
pub(crate) fn first_that_works<T>(
    preferred: &[Provider],
    load: impl Fn(Provider) -> Result<T>,
) -> Result<T> {
    if preferred.is_empty() {
        return load(Provider::Cpu);
    }
    let mut faults = Vec::new();
    for &provider in preferred {
        match load(provider) {
            Ok(loaded) => {
                for fault in faults {
                    tracing::warn!("passed over {fault}; using {}", name(provider));
                }
                return Ok(loaded);
            }
            // The CPU is always there, so the file is at fault.
            Err(error) if provider == Provider::Cpu => return Err(error),
            Err(error) => faults.push(format!("{}: {}", name(provider), error.message.trim_end())),
        }
    }
    Err(Error::failed(format!(
        "no listed provider works ({}); install onnxruntime-gpu with the NVIDIA libraries that it \
         needs on the library path, and run on it, or add \"cpu\" to the providers",
        faults.join("; ")
    )))
}

/// Makes the session that `builder` builds for the file `model` run on `provider`.
pub(crate) fn register(
    builder: &mut SessionBuilder,
    provider: Provider,
    model: &Path,
) -> Result<()> {
    match provider {
        Provider::Cpu => Ok(()),
        Provider::Cuda(index) => register_cuda(builder, index),
        Provider::TensorRt(index) => {
            register_tensor_rt(builder, index, model)?;
            // CUDA takes the nodes that TensorRT leaves, which would otherwise run on the CPU.
            register_cuda(builder, index)
        }
    }
}

fn register_cuda(builder: &mut SessionBuilder, index: usize) -> Result<()> {
    require!(
        CUDA::is_available().unwrap_or(false),
        "this build of ONNX Runtime has no CUDA"
    );
    CUDA::default()
        // The default search times every algorithm again for each new input length.
        .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
        .with_device_id(device_id(index)?)
        .register(builder)
        .map_err(Error::failed)
}

fn register_tensor_rt(builder: &mut SessionBuilder, index: usize, model: &Path) -> Result<()> {
    require!(
        TensorRT::is_available().unwrap_or(false),
        "this build of ONNX Runtime has no TensorRT"
    );
    let mut tensor_rt = TensorRT::default().with_device_id(device_id(index)?);
    match create_engine_cache(model) {
        Ok(folder) => {
            tensor_rt = tensor_rt
                .with_engine_cache(true)
                .with_engine_cache_path(folder.display());
        }
        Err(error) => {
            tracing::warn!(
                "TensorRT engines are built at every start ({error}); set DESCANT_CACHE"
            );
        }
    }
    tensor_rt.register(builder).map_err(Error::failed)
}

fn device_id(index: usize) -> Result<i32> {
    i32::try_from(index).map_err(|_| Error::failed("there is no such GPU"))
}

/// Creates the folder for a file's TensorRT engines. Each version of each file has its own folder,
/// because an engine holds weights but ONNX Runtime names it after the graph alone.
fn create_engine_cache(model: &Path) -> std::io::Result<PathBuf> {
    let root =
        descant_backend::cache_folder().ok_or_else(|| std::io::Error::other("no home folder"))?;
    let metadata = model.metadata()?;
    let identity = (model.canonicalize()?, metadata.len(), metadata.modified()?);
    let hash = Sha256::digest(format!("{identity:?}"));
    let name: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    let folder = root.join("tensorrt").join(name);
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}
