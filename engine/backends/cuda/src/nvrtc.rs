//! NVIDIA's run-time compiler.
//!
//! It is bound here because cudarc can open it only by one version's name, and only on the system's
//! search path, where NVIDIA's wheels are not.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use descant_gpu_core::Source;
use libloading::Library;
use plugin_api::{Error, Result, require};

use crate::search;

const OPTIONS: [&str; 4] = [
    "--std=c++17",
    // The kernels' lambdas carry no `__device__`.
    "--device-as-default-execution-space",
    "--ptxas-options=-v",
    // Code that a kernel's constants switch off would fill the log with warnings.
    "--disable-warnings",
];

type Program = *mut c_void;
type Strings = *const *const c_char;

/// A loaded NVRTC library.
pub struct Nvrtc {
    /// The library is never closed, since it has handlers that run at exit.
    library: &'static Library,
    path: PathBuf,
    major: c_int,
    minor: c_int,
}

/// What NVRTC makes of a kernel.
pub struct Compiled {
    /// Machine code for one architecture.
    pub cubin: Vec<u8>,
    /// The compiler's messages, with the assembler's count of registers and spills.
    pub log: String,
}

/// Calls a function of NVRTC and checks its status. It must be used inside `unsafe`, and each
/// argument comes with its type in `nvrtc.h`.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name) {
            Ok(function) => check($name, function($($argument),*)),
            Err(error) => Err(Error::failed(error)),
        }
    };
}

fn check(function: &str, status: c_int) -> Result<()> {
    require!(status == 0, "{function} failed with code {status}");
    Ok(())
}

impl Nvrtc {
    /// Finds the first library that compiles for `arch`, and whose code a driver of the major
    /// version `driver_major` can load.
    pub fn find(arch: u32, driver_major: u32) -> Result<Self> {
        let mut refusals = Vec::new();
        for path in search::candidates() {
            let opened = load_library(&path);
            // Most systems lack most of the bare names, which is not worth reporting.
            let is_bare_name = path.parent() == Some(Path::new(""));
            if opened.is_err() && is_bare_name {
                continue;
            }
            let checked = opened.and_then(|library| {
                let nvrtc = Self::from_library(library, &path)?;
                nvrtc.check_supports(arch, driver_major)?;
                Ok(nvrtc)
            });
            match checked {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(error) => refusals.push(format!("{}: {error}", path.display())),
            }
        }
        Err(not_found(&refusals, driver_major))
    }

    /// Loads the library at `path`, whatever its version.
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_library(load_library(path)?, path)
    }

    fn from_library(library: &'static Library, path: &Path) -> Result<Self> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the call writes only to these two integers.
        unsafe {
            call!(library, "nvrtcVersion"(&mut major => *mut c_int, &mut minor => *mut c_int))?
        };
        load_builtins(path, major, minor);
        Ok(Self {
            library,
            path: path.into(),
            major,
            minor,
        })
    }

    fn check_supports(&self, arch: u32, driver_major: u32) -> Result<()> {
        require!(
            self.major as u32 <= driver_major,
            "{} is newer than the driver, which is for CUDA {driver_major}",
            self.describe()
        );
        let mut count = 0;
        // SAFETY: the call writes one integer.
        unsafe { call!(self.library, "nvrtcGetNumSupportedArchs"(&mut count => *mut c_int))? };
        let mut archs = vec![0; count as usize];
        // SAFETY: the call writes as many integers as the library has just counted.
        unsafe { call!(self.library, "nvrtcGetSupportedArchs"(archs.as_mut_ptr() => *mut c_int))? };
        require!(
            archs.contains(&(arch as c_int)),
            "{} cannot compile for sm_{arch}",
            self.describe()
        );
        Ok(())
    }

    /// The name and the version, such as "NVRTC 12.8".
    pub fn describe(&self) -> String {
        format!("NVRTC {}.{}", self.major, self.minor)
    }

    /// A cache key that differs between any two compilers whose output may differ.
    pub(crate) fn identity(&self) -> String {
        format!("{} {} {OPTIONS:?}", self.describe(), self.path.display())
    }

    /// Compiles to machine code, so that the driver need not know this NVRTC's version of PTX.
    pub fn compile(&self, source: &Source, arch: u32) -> Result<Compiled> {
        let text = c_string(&source.text)?;
        let name = c_string(&source.name)?;
        let mut options = Vec::new();
        for option in OPTIONS {
            options.push(c_string(option)?);
        }
        options.push(c_string(&format!("--gpu-architecture=sm_{arch}"))?);
        let option_pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let mut program = null_mut();
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use.
        let (cubin, log) = unsafe {
            call!(self.library, "nvrtcCreateProgram"(
                &mut program => *mut Program,
                text.as_ptr() => *const c_char,
                name.as_ptr() => *const c_char,
                0 => c_int,
                null() => Strings,
                null() => Strings
            ))?;
            let compiled = call!(self.library, "nvrtcCompileProgram"(
                program => Program,
                option_pointers.len() as c_int => c_int,
                option_pointers.as_ptr() => Strings
            ));
            let log = self.output(program, "nvrtcGetProgramLog");
            let cubin = compiled.and_then(|()| self.output(program, "nvrtcGetCUBIN"));
            call!(self.library, "nvrtcDestroyProgram"(&mut program => *mut Program))?;
            (cubin, log.unwrap_or_default())
        };

        let log = String::from_utf8_lossy(&log)
            .trim_end_matches('\0')
            .to_owned();
        match cubin {
            Ok(cubin) => Ok(Compiled { cubin, log }),
            Err(error) => {
                tracing::debug!("NVRTC's log:\n{log}");
                let first_error = log.lines().find(|line| line.contains("error"));
                Err(Error::failed(first_error.unwrap_or(&error.message)))
            }
        }
    }

    /// Reads one of a program's outputs, whose size comes from the function `{getter}Size`.
    ///
    /// # Safety
    ///
    /// `program` must be live, and `getter` must name a function that fills a buffer of bytes.
    unsafe fn output(&self, program: Program, getter: &str) -> Result<Vec<u8>> {
        type Getter<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;
        // SAFETY: the buffer has the size that the library has just given.
        unsafe {
            let get_size = self.library.get::<Getter<usize>>(format!("{getter}Size"));
            let get_size = get_size.map_err(Error::failed)?;
            let get_bytes = self
                .library
                .get::<Getter<u8>>(getter)
                .map_err(Error::failed)?;
            let mut size = 0;
            let status = get_size(program, &mut size);
            require!(status == 0 && size > 0, "{getter} failed");
            let mut bytes = vec![0; size];
            let status = get_bytes(program, bytes.as_mut_ptr());
            require!(status == 0, "{getter} failed");
            Ok(bytes)
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::failed("its source holds a zero byte"))
}

/// Loads a library for the rest of the process's life.
fn load_library(path: &Path) -> Result<&'static Library> {
    // SAFETY: the library is NVIDIA's, or one that the user named, and is trusted as the driver is.
    match unsafe { Library::new(path.as_os_str()) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(_) => Err(Error::failed("it cannot be loaded")),
    }
}

/// NVRTC opens its library of built-in functions by name. The wheel of version 13.0 does not look
/// beside itself for that library, but finds it once it is loaded.
fn load_builtins(nvrtc: &Path, major: c_int, minor: c_int) {
    let name = if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    };
    // If the file is not there, NVRTC may still find it elsewhere.
    let _ = load_library(&nvrtc.with_file_name(name));
}

fn not_found(refusals: &[String], driver_major: u32) -> Error {
    let details = if refusals.is_empty() {
        String::new()
    } else {
        format!(" ({})", refusals.join("; "))
    };
    let wheel = if driver_major < 12 {
        "nvidia-cuda-nvrtc-cu11"
    } else {
        "nvidia-cuda-nvrtc-cu12"
    };
    Error::failed(format!(
        "no usable NVRTC was found{details}; install the CUDA toolkit or `pip install {wheel}`, \
         or set {} to its folder",
        search::OVERRIDE_VARIABLE
    ))
}
