//! Runs ONNX files: on ONNX Runtime where it is installed, else on rten.
//!
//! [`open`] checks a file, chooses the runtime, and returns a [`Session`].
#![warn(missing_docs)]

mod file;
mod inputs;
mod library;
mod ort_session;
mod providers;
mod rten_session;
mod search;
mod telemetry;
#[cfg(test)]
mod tests;

use std::path::Path;

use descant_backend::onnx::{Runtime, Session, Settings};
use plugin_api::{Error, Result};

use crate::file::OnnxFile;
use crate::library::Library;

/// Loads an ONNX file on the runtime that `settings` ask for. Errors do not name the path.
pub fn open(path: &Path, settings: &Settings) -> Result<Box<dyn Session>> {
    Error::catch("the ONNX runtime", || {
        let file = OnnxFile::open(path)?;
        match choose_library(settings)? {
            Some(library) => ort_session::open(library, &file, settings),
            None => rten_session::open(path, settings),
        }
    })
}

/// Names the runtime that [`open`] would use, or says why `open` would fail. This loads ONNX
/// Runtime's library.
pub fn describe(settings: &Settings) -> String {
    match choose_library(settings) {
        Ok(Some(library)) => format!("{} ({})", library.name, library.path.display()),
        Ok(None) => format!("{} (built in, CPU only)", rten_session::NAME),
        Err(error) => error.message,
    }
}

/// The ONNX Runtime library to use. `None` means that rten is to be used.
fn choose_library(settings: &Settings) -> Result<Option<&'static Library>> {
    if settings.runtime == Runtime::Rten {
        return Ok(None);
    }
    if let Some(path) = &settings.library {
        return Library::at(path).map(Some);
    }
    let faults = match Library::installed() {
        Ok(library) => return Ok(Some(library)),
        Err(faults) => faults,
    };
    if settings.runtime == Runtime::Ort {
        return Err(not_installed(&faults));
    }
    for fault in faults {
        tracing::warn!("{fault}; using rten instead");
    }
    Ok(None)
}

fn not_installed(faults: &[String]) -> Error {
    let cause = if faults.is_empty() {
        "ONNX Runtime was not found".into()
    } else {
        faults.join("; ")
    };
    Error::failed(format!(
        "{cause}; run `pip install onnxruntime`, or set {} to its library",
        search::LIBRARY_VARIABLE
    ))
}
