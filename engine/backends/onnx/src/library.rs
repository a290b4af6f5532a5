//! Loads ONNX Runtime's shared library. A process can load only one, and keeps it until it exits.

use std::error::Error as _;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ort::environment::Environment;
use ort::logging::LogLevel;
use plugin_api::{Error, Result, require};

use crate::{search, telemetry};

pub(crate) struct Library {
    /// The name with the version, as in "ONNX Runtime 1.22.0".
    pub name: String,
    pub path: PathBuf,
    pub environment: Environment,
}

static LOADED: Mutex<Option<&Library>> = Mutex::new(None);

impl Library {
    /// Loads the library that is this file, or is in this folder. Fails if another one is loaded.
    pub fn at(given: &Path) -> Result<&'static Self> {
        let path = search::resolve(given);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let library = match *loaded {
            Some(library) => library,
            None => loaded.insert(Self::load(&path)?),
        };
        require!(
            is_same_file(&library.path, &path),
            "cannot use {}: a process can load only one ONNX Runtime, and this one has loaded {}",
            path.display(),
            library.path.display()
        );
        Ok(library)
    }

    /// Loads the first installed library that works. The error says what is wrong with each library
    /// that was found, and is empty if none was.
    pub fn installed() -> Result<&'static Self, Vec<String>> {
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = *loaded {
            return Ok(library);
        }
        let mut faults = Vec::new();
        for path in search::candidates() {
            match Self::load(&path) {
                Ok(library) => {
                    for fault in faults {
                        tracing::warn!("{fault}; using {} instead", library.path.display());
                    }
                    *loaded = Some(library);
                    return Ok(library);
                }
                Err(error) if is_absent_from_system(&path, &error) => {}
                Err(error) => faults.push(error.message),
            }
        }
        Err(faults)
    }

    fn load(path: &Path) -> Result<&'static Self> {
        match Self::initialise(path) {
            Ok(library) => Ok(Box::leak(Box::new(library))),
            Err(error) => {
                Err(error.within(format!("cannot load ONNX Runtime from {}", path.display())))
            }
        }
    }

    fn initialise(path: &Path) -> Result<Self> {
        let variable = telemetry::DISABLE_VARIABLE;
        require!(
            search::variable(variable).is_some(),
            "it may send telemetry; set {variable}=1"
        );
        // The version is checked before `ort` sees the library, because `ort` cannot let go of a
        // library that it has accepted. The handle stays open until `ort` has its own.
        let handle = open_shared_library(path)?;
        let version = read_version(&handle)?;
        check_version(&version)?;

        let environment = ort::init_from(path)
            .map_err(Error::failed)?
            .with_telemetry(false)
            .with_logger(Arc::new(log))
            .build()
            .map_err(Error::failed)?;
        environment.set_log_level(LogLevel::Warning);
        Ok(Self {
            name: format!("ONNX Runtime {version}"),
            path: path.into(),
            environment,
        })
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    match (a.canonicalize(), b.canonicalize()) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

/// A relative path is a bare name, which the system's loader searches for.
#[allow(unsafe_code)]
fn open_shared_library(path: &Path) -> Result<libloading::Library> {
    require!(path.is_relative() || path.is_file(), "no library is there");
    // SAFETY: this runs the library's initialisers. The user named the library or installed it as
    // ONNX Runtime.
    let opened = unsafe { libloading::Library::new(path) };
    opened.map_err(|error| match error.source() {
        Some(cause) => Error::failed(cause),
        None => Error::failed(&error),
    })
}

#[allow(unsafe_code)]
fn read_version(library: &libloading::Library) -> Result<String> {
    type GetApiBase = unsafe extern "system" fn() -> *const ort::sys::OrtApiBase;
    let other_library = || Error::failed("it is some other library");

    // SAFETY: `GetApiBase` is the entry point's signature in every version.
    let entry_point = unsafe { library.get::<GetApiBase>(b"OrtGetApiBase") };
    let entry_point = entry_point.map_err(|_| other_library())?;
    // SAFETY: the entry point returns a static table, which lives as long as the library is open.
    let api_base = unsafe { entry_point().as_ref() }.ok_or_else(other_library)?;
    // SAFETY: `GetVersionString` returns a static C string.
    let version = unsafe { CStr::from_ptr((api_base.GetVersionString)()) };
    Ok(version.to_string_lossy().into_owned())
}

fn check_version(version: &str) -> Result<()> {
    let minor = version.split('.').nth(1).unwrap_or_default();
    let oldest = ort::MINOR_VERSION;
    require!(
        minor.parse::<u32>().is_ok_and(|minor| minor >= oldest),
        "it is version {version}, and 1.{oldest} or later is needed"
    );
    Ok(())
}

/// Whether a bare name failed to load because the system has no such file.
fn is_absent_from_system(path: &Path, error: &Error) -> bool {
    if !path.is_relative() {
        return false;
    }
    // Only glibc's message tells a missing library from a library with a missing dependency.
    if !cfg!(all(target_os = "linux", target_env = "gnu")) {
        return true;
    }
    let not_found = format!("{}: cannot open shared object file", path.display());
    error.message.contains(&not_found)
}

/// Forwards ONNX Runtime's log. Its warnings are advice for whoever exported the file, so they are
/// logged only at the debug level.
fn log(level: LogLevel, _category: &str, _id: &str, _location: &str, message: &str) {
    match level {
        LogLevel::Error | LogLevel::Fatal => tracing::warn!("ONNX Runtime: {message}"),
        _ => tracing::debug!("ONNX Runtime: {message}"),
    }
}
