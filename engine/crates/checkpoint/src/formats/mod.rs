//! Indexes weight files without reading their data, and reads tensors one at a time, so that a
//! weight's memory is free as soon as the weight is packed.
//!
//! No file is trusted, and nothing in a file is ever run.

mod entry;
mod format;
mod index;
mod onnx;
mod safetensors;
mod source;
mod stamp;
#[cfg(test)]
mod testing;
mod torch;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use plugin_api::weights::OnnxNode;

pub use self::entry::Entry;
use self::format::Format;
pub use self::safetensors::float_type;
use self::source::Source;
pub use self::stamp::FileStamp;

/// The tensors of a safetensors, PyTorch or ONNX file, by name. Errors do not name the path.
pub fn read_index(path: &Path) -> Result<HashMap<String, Entry>> {
    let source = Source::open(path)?;
    let bytes = source.map_for_index()?;
    match Format::detect(path, &bytes)? {
        Format::Safetensors => safetensors::read_index(&source, &bytes),
        Format::Torch => Ok(torch::read(&source, &bytes)?.entries),
        Format::Onnx => Ok(onnx::read(&source, &bytes, path)?.entries),
    }
}

/// The plain integers of a PyTorch file, named as its tensors are. The other formats have none.
pub fn read_integers(path: &Path) -> Result<HashMap<String, i64>> {
    let source = Source::open(path)?;
    let bytes = source.map_for_index()?;
    match Format::detect(path, &bytes)? {
        Format::Torch => Ok(torch::read(&source, &bytes)?.integers),
        Format::Safetensors | Format::Onnx => Ok(HashMap::new()),
    }
}

/// The nodes of an ONNX file that read its weights, in the file's order.
pub fn read_onnx_nodes(path: &Path) -> Result<Vec<OnnxNode>> {
    let source = Source::open(path)?;
    let bytes = source.map_for_index()?;
    match Format::detect(path, &bytes)? {
        Format::Onnx => Ok(onnx::read(&source, &bytes, path)?.nodes),
        Format::Safetensors | Format::Torch => bail!("it is not an ONNX file"),
    }
}
