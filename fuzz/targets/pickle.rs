//! Fuzzes the PyTorch reader. The input is a whole file, or else a pickle that is put into a valid
//! archive first.
#![no_main]

use std::io::{Cursor, Write};

use descant_fuzz::{read_weights, with_file};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// The number of storages that the seed pickles name.
const STORAGES: usize = 12;
const STORAGE_BYTES: usize = 128;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_archive = bytes.starts_with(b"PK");
    if is_archive {
        with_file(".pt", bytes, read_weights);
    } else {
        with_file(".pt", &archive(bytes), read_weights);
    }
});

fn archive(pickle: &[u8]) -> Vec<u8> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("model/data.pkl", options).unwrap();
    zip.write_all(pickle).unwrap();
    for storage in 0..STORAGES {
        let name = format!("model/data/{storage}");
        zip.start_file(name, options).unwrap();
        zip.write_all(&[1; STORAGE_BYTES]).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
