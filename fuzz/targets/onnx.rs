//! Fuzzes both uses of an ONNX file: as a container of weights, and as a network that is checked
//! and patched before a runtime gets it.
#![no_main]

// This module is included by path, so that neither runtime is built.
#[path = "../../engine/backends/onnx/src/file.rs"]
mod file;

use std::path::Path;

use descant_fuzz::{read_weights, with_file};
use file::OnnxFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    with_file(".onnx", bytes, |path| {
        read_weights(path);
        check_patch(path, bytes);
    });
});

/// Asserts that a patch only clears flags, and only in memory.
fn check_patch(path: &Path, original: &[u8]) {
    let Ok(file) = OnnxFile::open(path) else {
        return;
    };
    let Some(patched) = &file.patched else {
        return;
    };
    for (&old, &new) in original.iter().zip(patched.iter()) {
        let is_cleared_flag = old == 1 && new == 0;
        assert!(old == new || is_cleared_flag, "{old} became {new}");
    }
    let on_disk = std::fs::read(file.path).unwrap();
    assert_eq!(on_disk, original, "patching must leave the file alone");
}
