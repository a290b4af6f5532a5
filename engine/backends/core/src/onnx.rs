//! The interface through which the host runs an ONNX file, whichever runtime is behind it.

use std::path::{Path, PathBuf};

use plugin_api::{Data, Result};

/// An input or an output of an ONNX file.
pub struct Array {
    /// The length of each axis, the outermost first.
    pub shape: Vec<usize>,
    /// Row-major. Floats stand for a file's f32 and f16, and ids for its i32, i64 and bool (0 or
    /// 1).
    pub data: Data,
}

/// The library that runs a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Runtime {
    /// ONNX Runtime if it is installed, and otherwise rten.
    #[default]
    Auto,
    /// ONNX Runtime, which is loaded as a shared library.
    Ort,
    /// The rten crate, which is built in and runs only on the CPU.
    Rten,
}

/// The execution provider on which a file runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    /// The runtime's own CPU kernels.
    Cpu,
    /// CUDA, on the GPU with this index.
    Cuda(usize),
    /// TensorRT, on the GPU with this index.
    TensorRt(usize),
}

/// How to load a file.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The library to run the file with.
    pub runtime: Runtime,
    /// ONNX Runtime's library, or a folder that holds it. If this is set, no other place is
    /// searched. A process can load only one such library.
    pub library: Option<PathBuf>,
    /// In order of preference. An empty list means the CPU, which is otherwise used only if it is
    /// listed.
    pub providers: Vec<Provider>,
    /// The CPU threads to use. 0 leaves the number to the runtime.
    pub threads: usize,
}

/// A loaded file.
pub trait Session: Send + Sync {
    /// A line for logs, such as "ONNX Runtime 1.32.0 on cuda:0".
    fn describe(&self) -> String;

    /// The names of the file's inputs, in the order in which [`Self::run`] takes them.
    fn input_names(&self) -> Vec<String>;

    /// Runs the file. Inputs and outputs are in the file's order. This blocks, and calls from
    /// several threads may take turns.
    fn run(&self, inputs: Vec<Array>) -> Result<Vec<Array>>;
}

/// Loads a file. Its errors do not name the path, which the caller adds.
pub type Open = fn(&Path, &Settings) -> Result<Box<dyn Session>>;
