//! Both readers of ONNX files: as a container of weights, and as a network that a runtime is about to get.
#![no_main]

// By path, so that neither runtime is built.
#[path = "../../engine/backends/onnx/src/file.rs"]
mod file;
#[path = "../../engine/backends/onnx/src/protobuf.rs"]
mod protobuf;

use descant_fuzz::{read_weights, with_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    with_file(".onnx", bytes, |path| {
        read_weights(path);
        if let Ok(file::OnnxFile {
            mended: Some(mended),
            path,
        }) = file::OnnxFile::open(path)
        {
            assert!(
                bytes
                    .iter()
                    .zip(&mended[..])
                    .all(|(&old, &new)| old == new || (old, new) == (1, 0))
            );
            assert_eq!(
                std::fs::read(path).unwrap(),
                bytes,
                "mending must leave the file alone"
            );
        }
    });
});
