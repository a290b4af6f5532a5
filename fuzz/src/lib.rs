//! What the fuzz targets share.
#![warn(missing_docs)]

pub mod json;

use std::io::Write;
use std::path::Path;

use descant_checkpoint::formats::read_index;

/// The most tensors to read from a file. A few bytes can name one large view thousands of times.
const MAX_TENSORS_READ: usize = 16;

/// Calls `read` with the path of a temporary file that holds `bytes`. The readers map their files,
/// so they need real ones.
pub fn with_file(extension: &str, bytes: &[u8], read: impl FnOnce(&Path)) {
    let mut file = tempfile::NamedTempFile::with_suffix(extension).unwrap();
    file.write_all(bytes).unwrap();
    read(file.path());
}

/// Reads a weight file. The file may be refused, but a tensor that passes its check must be
/// readable, and must have the size that its shape says.
pub fn read_weights(path: &Path) {
    let Ok(index) = read_index(path) else {
        return;
    };
    let mut entries: Vec<_> = index.iter().collect();
    entries.sort_by_key(|(name, _)| *name);
    for (_, entry) in entries.into_iter().take(MAX_TENSORS_READ) {
        let shape = entry.shape();
        let Ok(dtype) = entry.check(shape) else {
            continue;
        };
        let tensor = entry.read(shape).unwrap();
        let elements: usize = shape.iter().product();
        assert_eq!(tensor.bytes().len(), elements * dtype.size());
    }
}
