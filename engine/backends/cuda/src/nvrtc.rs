//! NVIDIA's run-time compiler. It is bound here because cudarc can open it only by one version's name, on the system's
//! search path, where NVIDIA's wheels are not.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use descant_gpu_core::Source;
use libloading::Library;
use plugin_api::{Error, Result, require};

use crate::search;

type Program = *mut c_void;
type Strings = *const *const c_char;

pub struct Nvrtc {
    /// Never closed: it has handlers that run at exit.
    symbols: &'static Library,
    path: PathBuf,
    version: [c_int; 2],
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    /// With the assembler's count of registers and spills.
    pub log: String,
}

/// Only inside `unsafe`. Each argument comes with its C type.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*)) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).map_err(Error::failed).and_then(|function| {
            let code = function($($argument),*);
            require!(code == 0, "{} failed with code {code}", $name);
            Ok(())
        })
    };
}

impl Nvrtc {
    /// The first that compiles for `arch`, and whose code a driver of this major version loads.
    pub fn find(arch: u32, driver: u32) -> Result<Self> {
        let mut refusals = Vec::new();
        for path in search::candidates() {
            match Self::open(&path).and_then(|nvrtc| nvrtc.suits(arch, driver).map(|()| nvrtc)) {
                Ok(nvrtc) => return Ok(nvrtc),
                // A bare name that is not on the search path is no news.
                Err(error)
                    if path.parent() == Some(Path::new("")) && error.message == Self::ABSENT => {}
                Err(error) => refusals.push(format!("{}: {error}", path.display())),
            }
        }
        let found = if refusals.is_empty() {
            String::new()
        } else {
            format!(" ({})", refusals.join("; "))
        };
        let wheel = if driver < 12 {
            "nvidia-cuda-nvrtc-cu11"
        } else {
            "nvidia-cuda-nvrtc-cu12"
        };
        Err(Error::failed(format!(
            "no usable NVRTC was found{found}; install the CUDA toolkit or `pip install {wheel}`, \
             or set {} to its folder",
            search::VARIABLE
        )))
    }

    const ABSENT: &str = "it cannot be loaded";

    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the library is NVIDIA's, or the one that the user named, and is trusted as the driver is.
        let library =
            unsafe { Library::new(path.as_os_str()) }.map_err(|_| Error::failed(Self::ABSENT))?;
        let (library, [mut major, mut minor]) = (&*Box::leak(Box::new(library)), [0; 2]);
        // SAFETY: the types are those of `nvrtc.h`, here and below.
        unsafe {
            call!(library, "nvrtcVersion"(&mut major => *mut c_int, &mut minor => *mut c_int))?
        };
        open_builtins(path, [major, minor]);
        Ok(Self {
            symbols: library,
            path: path.into(),
            version: [major, minor],
        })
    }

    fn suits(&self, arch: u32, driver: u32) -> Result<()> {
        require!(
            self.version[0] as u32 <= driver,
            "{} is newer than the driver, which is for CUDA {driver}",
            self.describe()
        );
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.symbols, "nvrtcGetNumSupportedArchs"(&mut count => *mut c_int))? };
        let mut archs = vec![0; count as usize];
        // SAFETY: it writes as many as it has just counted.
        unsafe { call!(self.symbols, "nvrtcGetSupportedArchs"(archs.as_mut_ptr() => *mut c_int))? };
        require!(
            archs.contains(&(arch as c_int)),
            "{} cannot compile for sm_{arch}",
            self.describe()
        );
        Ok(())
    }

    pub fn describe(&self) -> String {
        format!("NVRTC {}.{}", self.version[0], self.version[1])
    }

    /// Differs wherever the output may.
    pub fn identity(&self) -> String {
        format!("{} {} {OPTIONS:?}", self.describe(), self.path.display())
    }

    /// To machine code, so that the driver need not know this NVRTC's PTX.
    pub fn compile(&self, source: &Source, arch: u32) -> Result<Compiled> {
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::failed("its source holds a zero byte"))
        };
        let (text, name, target) = (
            c_string(&source.text)?,
            c_string(&source.name)?,
            format!("--gpu-architecture=sm_{arch}"),
        );
        let options = OPTIONS
            .into_iter()
            .chain([&*target])
            .map(c_string)
            .collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (library, mut program) = (self.symbols, null_mut());
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use.
        unsafe {
            call!(library, "nvrtcCreateProgram"(
                &mut program => *mut Program, text.as_ptr() => *const c_char, name.as_ptr() => *const c_char,
                0 => c_int, null() => Strings, null() => Strings
            ))?;
            let count = options.len() as c_int;
            let compiled = call!(library, "nvrtcCompileProgram"(program => Program, count => c_int, options.as_ptr() => Strings));
            let log = self
                .fetch(program, "nvrtcGetProgramLog")
                .unwrap_or_default();
            let cubin = compiled.and_then(|()| self.fetch(program, "nvrtcGetCUBIN"));
            call!(library, "nvrtcDestroyProgram"(&mut program => *mut Program))?;

            let log: String = String::from_utf8_lossy(&log).trim_end_matches('\0').into();
            let cubin = cubin.map_err(|error| {
                tracing::debug!("NVRTC's log:\n{log}");
                Error::failed(
                    log.lines()
                        .find(|line| line.contains("error"))
                        .unwrap_or(&error.message),
                )
            })?;
            Ok(Compiled { cubin, log })
        }
    }

    /// One of a live program's outputs. Its size comes from the getter of the same name that ends in `Size`.
    unsafe fn fetch(&self, program: Program, getter: &str) -> Result<Vec<u8>> {
        type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;
        let mut size = 0;
        // SAFETY: the buffer has the size that the library has just given.
        unsafe {
            let code = self
                .symbols
                .get::<Get<usize>>(format!("{getter}Size"))
                .map_err(Error::failed)?(program, &mut size);
            let mut bytes = vec![0; size];
            let get = self.symbols.get::<Get<u8>>(getter).map_err(Error::failed)?;
            require!(
                code == 0 && size > 0 && get(program, bytes.as_mut_ptr()) == 0,
                "{getter} failed"
            );
            Ok(bytes)
        }
    }
}

/// NVRTC opens its library of built-in functions by name. The wheel of version 13.0 does not look beside itself for it,
/// but finds it once it is loaded.
fn open_builtins(nvrtc: &Path, [major, minor]: [c_int; 2]) {
    let name = if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    };
    // SAFETY: it is a part of the NVRTC that is already loaded.
    let builtins = unsafe { Library::new(nvrtc.with_file_name(name).as_os_str()) };
    // It is never closed. Where it is missing, NVRTC may still find it by itself.
    std::mem::forget(builtins);
}

/// Lambdas need the default space. Code that a kernel's constants switch off would fill the log with warnings.
const OPTIONS: [&str; 4] = [
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ptxas-options=-v",
    "--disable-warnings",
];
