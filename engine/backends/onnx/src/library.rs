//! The one ONNX Runtime that a process can load.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ort::environment::Environment;
use ort::logging::LogLevel;
use plugin_api::{Error, Result, require};

use crate::{search, telemetry};

pub struct Library {
    /// With its version.
    pub name: String,
    pub path: PathBuf,
    pub environment: Environment,
}

static LOADED: Mutex<Option<&Library>> = Mutex::new(None);

impl Library {
    /// The one at a file or in a folder.
    pub fn at(given: &Path) -> Result<&'static Self> {
        let path = search::resolve(given);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let library = match *loaded {
            Some(library) => library,
            None => loaded.insert(Self::load(&path)?),
        };
        require!(
            library.path.canonicalize().ok() == Some(path.canonicalize().unwrap_or_default()),
            "cannot use {}: a process can load only one ONNX Runtime, and this one has loaded {}",
            path.display(),
            library.path.display()
        );
        Ok(library)
    }

    /// The first that works, or else what is wrong with each that is there.
    pub fn installed() -> Result<&'static Self, Vec<String>> {
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = *loaded {
            return Ok(library);
        }
        let mut faults = Vec::new();
        for path in search::candidates() {
            match Self::load(&path) {
                Ok(library) => {
                    faults.iter().for_each(|fault| {
                        tracing::warn!("{fault}; using {} instead", library.path.display())
                    });
                    return Ok(loaded.insert(library));
                }
                Err(error) if is_absent_from_system(&path, &error) => {}
                Err(error) => faults.push(error.message),
            }
        }
        Err(faults)
    }

    fn load(path: &Path) -> Result<&'static Self> {
        let load = || {
            let variable = telemetry::VARIABLE;
            require!(
                search::variable(variable).is_some(),
                "it may send telemetry; set {variable}=1"
            );
            let (_kept_open, version) = probe(path)?;
            let builder = ort::init_from(path)
                .map_err(Error::failed)?
                .with_telemetry(false);
            let environment = builder
                .with_logger(Arc::new(log))
                .build()
                .map_err(Error::failed)?;
            environment.set_log_level(LogLevel::Warning);
            Ok(&*Box::leak(Box::new(Self {
                name: format!("ONNX Runtime {version}"),
                path: path.into(),
                environment,
            })))
        };
        load().map_err(|error: Error| {
            error.within(format!("cannot load ONNX Runtime from {}", path.display()))
        })
    }
}

/// Opens a library and checks its version before `ort` does, which cannot let go of one that it has accepted.
fn probe(path: &Path) -> Result<(libloading::Library, String)> {
    require!(path.is_relative() || path.is_file(), "no library is there");
    // SAFETY: this runs the library's initialisers. The user named it or installed it as ONNX Runtime.
    let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
        error
            .source()
            .map_or_else(|| Error::failed(&error), Error::failed)
    })?;
    // SAFETY: this is the entry point's signature in every version. It gives a static table, which outlives its use.
    let base = unsafe {
        let entry = library
            .get::<unsafe extern "system" fn() -> *const ort::sys::OrtApiBase>(b"OrtGetApiBase");
        entry
            .ok()
            .and_then(|entry| entry().as_ref())
            .ok_or_else(|| Error::failed("it is some other library"))?
    };
    // SAFETY: it gives a static C string.
    let version = unsafe { CStr::from_ptr((base.GetVersionString)()) }
        .to_string_lossy()
        .into_owned();
    let minor = version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse::<u32>().ok());
    let oldest = ort::MINOR_VERSION;
    require!(
        minor.is_some_and(|minor| minor >= oldest),
        "it is version {version}, and 1.{oldest} or later is needed"
    );
    Ok((library, version))
}

/// Whether a bare name failed for want of such a file. Only glibc's words tell that from a missing dependency.
fn is_absent_from_system(path: &Path, error: &Error) -> bool {
    let not_found = format!("{}: cannot open shared object file", path.display());
    path.is_relative()
        && (!cfg!(all(target_os = "linux", target_env = "gnu"))
            || error.message.contains(&not_found))
}

/// Its warnings are advice for whoever exported the file.
fn log(level: LogLevel, _category: &str, _id: &str, _place: &str, message: &str) {
    match level {
        LogLevel::Error | LogLevel::Fatal => tracing::warn!("ONNX Runtime: {message}"),
        _ => tracing::debug!("ONNX Runtime: {message}"),
    }
}
