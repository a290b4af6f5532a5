//! What the targets share.

pub mod json;

use std::io::Write;
use std::path::Path;

/// The readers map files, so they need a real one.
pub fn with_file(extension: &str, bytes: &[u8], read: impl FnOnce(&Path)) {
    let mut file = tempfile::Builder::new()
        .suffix(extension)
        .tempfile()
        .unwrap();
    file.write_all(bytes).unwrap();
    read(file.path());
}

/// A file may be refused. But a tensor that passes its check must be readable, and hold what its shape says.
pub fn read_weights(path: &Path) {
    let index = descant_checkpoint::formats::read_index(path).unwrap_or_default();
    let mut entries: Vec<_> = index.iter().collect();
    entries.sort_by_key(|(name, _)| *name);
    // A few bytes can name one large view thousands of times.
    for (_, entry) in entries.into_iter().take(16) {
        if let Ok(dtype) = entry.check(entry.shape()) {
            let tensor = entry.read(entry.shape()).unwrap();
            assert_eq!(
                tensor.bytes().len(),
                entry.shape().iter().product::<usize>() * dtype.size()
            );
        }
    }
}
