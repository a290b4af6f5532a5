//! Runs ONNX files: on ONNX Runtime where it is installed, else on rten.

mod file;
mod inputs;
mod library;
mod ort_session;
mod protobuf;
mod providers;
mod rten_session;
mod search;
mod telemetry;
#[cfg(test)]
mod tests;

use std::path::Path;

use descant_backend::onnx::{Runtime, Session, Settings};
use file::OnnxFile;
use library::Library;
use plugin_api::{Error, Result};

pub fn open(path: &Path, settings: &Settings) -> Result<Box<dyn Session>> {
    Error::catch("the ONNX runtime", || {
        let file = OnnxFile::open(path)?;
        match choose_library(settings)? {
            Some(library) => ort_session::open(library, &file, settings),
            None => rten_session::open(path, settings),
        }
    })
}

/// The runtime that `open` would use, or why it would fail. This loads the library.
pub fn describe(settings: &Settings) -> String {
    match choose_library(settings) {
        Ok(Some(library)) => format!("{} ({})", library.name, library.path.display()),
        Ok(None) => format!("{} (built in, CPU only)", rten_session::NAME),
        Err(error) => error.message,
    }
}

/// `None` stands for rten.
fn choose_library(settings: &Settings) -> Result<Option<&'static Library>> {
    match (settings.runtime, &settings.library) {
        (Runtime::Rten, _) => Ok(None),
        (_, Some(given)) => Library::at(given).map(Some),
        (Runtime::Ort, None) => Library::installed().map(Some).map_err(|faults| {
            let cause = if faults.is_empty() {
                "ONNX Runtime was not found".into()
            } else {
                faults.join("; ")
            };
            Error::failed(format!(
                "{cause}; run `pip install onnxruntime`, or set {} to its library",
                search::VARIABLE
            ))
        }),
        (Runtime::Auto, None) => Ok(Library::installed()
            .inspect_err(|faults| {
                faults
                    .iter()
                    .for_each(|fault| tracing::warn!("{fault}; using rten instead"))
            })
            .ok()),
    }
}
