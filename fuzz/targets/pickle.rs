//! A PyTorch file, or just its pickle, which then gets a sound archive around it.
#![no_main]

use std::io::{Cursor, Write};

use descant_fuzz::{read_weights, with_file};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = if bytes.starts_with(b"PK") {
        bytes.into()
    } else {
        archived(bytes)
    };
    with_file(".pt", &file, read_weights);
});

fn archived(pickle: &[u8]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, bytes: &[u8]| {
        zip.start_file(
            name,
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
        )
        .unwrap();
        zip.write_all(bytes).unwrap();
    };
    add("model/data.pkl", pickle);
    for storage in 0..STORAGES {
        add(&format!("model/data/{storage}"), &[1; 128]);
    }
    zip.finish().unwrap().into_inner()
}

/// As many as the seeds name.
const STORAGES: usize = 12;
