//! What runs an ONNX file.

use std::path::{Path, PathBuf};

/// Row-major. Floats stand for a file's f32 and f16, and ids for its i32, i64 and bool (0 or 1).
pub struct Array {
    pub shape: Vec<usize>,
    pub data: plugin_api::Data,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Runtime {
    /// ONNX Runtime if it is installed, else rten.
    #[default]
    Auto,
    /// ONNX Runtime.
    Ort,
    /// Built in, and for the CPU only.
    Rten,
}

/// Where a file runs. The number is a GPU's index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Cpu,
    Cuda(usize),
    TensorRt(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub runtime: Runtime,
    /// ONNX Runtime's library, or a folder with it: the only place to look. A process can load only one.
    pub library: Option<PathBuf>,
    /// In order of preference. Empty means the CPU, which is otherwise used only if it is listed.
    pub providers: Vec<Provider>,
    /// 0 leaves the number to the runtime.
    pub threads: usize,
}

/// A loaded file.
pub trait Session: Send + Sync {
    /// For logs: "ONNX Runtime 1.32.0 on cuda:0".
    fn describe(&self) -> String;

    /// In the order that `run` takes them.
    fn input_names(&self) -> Vec<String>;

    /// Inputs and outputs are in the file's order. It blocks, and calls from several threads may take turns.
    fn run(&self, inputs: Vec<Array>) -> plugin_api::Result<Vec<Array>>;
}

/// Loads a file. Its errors leave the path to the caller.
pub type Open = fn(&Path, &Settings) -> plugin_api::Result<Box<dyn Session>>;
