//! Chooses among providers, and sets them up in ONNX Runtime.

use std::path::{Path, PathBuf};

use descant_backend::onnx::Provider;
use ort::ep::{CUDA, ExecutionProvider, TensorRT, cuda::ConvAlgorithmSearch};
use ort::session::builder::SessionBuilder;
use plugin_api::{Error, Result, require};
use sha2::{Digest, Sha256};

pub fn name(provider: Provider) -> String {
    match provider {
        Provider::Cpu => "cpu".into(),
        Provider::Cuda(index) => format!("cuda:{index}"),
        Provider::TensorRt(index) => format!("tensorrt:{index}"),
    }
}

/// Tries each in turn. All of the loading is tried, since a missing driver or GPU shows only then.
pub fn first_that_works<T>(
    preferred: &[Provider],
    load: impl Fn(Provider) -> Result<T>,
) -> Result<T> {
    let mut faults = Vec::new();
    for &provider in if preferred.is_empty() {
        &[Provider::Cpu]
    } else {
        preferred
    } {
        match load(provider) {
            Ok(loaded) => {
                faults.iter().for_each(|fault| {
                    tracing::warn!("passed over {fault}; using {}", name(provider))
                });
                return Ok(loaded);
            }
            // The CPU is always there, so the file is at fault.
            Err(error) if provider == Provider::Cpu => return Err(error),
            Err(error) => faults.push(format!("{}: {}", name(provider), error.message.trim_end())),
        }
    }
    Err(Error::failed(format!(
        "no listed provider works ({}); install onnxruntime-gpu with the NVIDIA libraries that it needs on the \
         library path, and run on it, or add \"cpu\" to the providers",
        faults.join("; ")
    )))
}

pub fn register(builder: &mut SessionBuilder, provider: Provider, model: &Path) -> Result<()> {
    let device = |index| i32::try_from(index).map_err(|_| Error::failed("there is no such GPU"));
    match provider {
        Provider::Cpu => Ok(()),
        Provider::Cuda(index) => {
            require!(
                CUDA::is_available().unwrap_or(false),
                "this build of ONNX Runtime has no CUDA"
            );
            // The default times every algorithm again for each new length.
            let cuda = CUDA::default().with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic);
            cuda.with_device_id(device(index)?)
                .register(builder)
                .map_err(Error::failed)
        }
        Provider::TensorRt(index) => {
            require!(
                TensorRT::is_available().unwrap_or(false),
                "this build of ONNX Runtime has no TensorRT"
            );
            let mut tensor_rt = TensorRT::default().with_device_id(device(index)?);
            match engine_cache(model) {
                Ok(folder) => {
                    tensor_rt = tensor_rt
                        .with_engine_cache(true)
                        .with_engine_cache_path(folder.display())
                }
                Err(error) => tracing::warn!(
                    "TensorRT engines are built at every start ({error}); set DESCANT_CACHE"
                ),
            }
            tensor_rt.register(builder).map_err(Error::failed)?;
            // For the nodes that TensorRT leaves, which would otherwise run on the CPU.
            register(builder, Provider::Cuda(index), model)
        }
    }
}

/// A folder for each file: an engine holds weights, but ONNX Runtime names it after the graph alone.
fn engine_cache(model: &Path) -> std::io::Result<PathBuf> {
    let root =
        descant_backend::cache_folder().ok_or_else(|| std::io::Error::other("no home folder"))?;
    let metadata = model.metadata()?;
    let hash = Sha256::digest(format!(
        "{:?}",
        (model.canonicalize()?, metadata.len(), metadata.modified()?)
    ));
    let folder = root.join("tensorrt").join(
        hash.iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>(),
    );
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}
