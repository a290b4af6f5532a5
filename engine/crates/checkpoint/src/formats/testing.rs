//! What the tests of every format share.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use plugin_api::random::Stream;

use crate::formats::{Entry, read_index};

pub const TINY_RECIPE: &str = "cosyvoice3/recipes/tiny-base/files";

pub fn fixture(name: &str) -> Vec<u8> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures");
    fs::read(fixtures.join(name)).expect(name)
}

/// Indexes `bytes` as a temporary file. The entries keep the file open after it is removed.
pub fn index_of(file_name: &str, bytes: &[u8]) -> Result<HashMap<String, Entry>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file_name), bytes).unwrap();
    read_index(&folder.path().join(file_name))
}

pub fn floats(entry: &Entry) -> Vec<f32> {
    entry.read(entry.shape()).unwrap().to_floats()
}

pub fn le_bytes(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, reason: &str) {
    let Err(error) = result else {
        panic!("accepted, though {reason:?} was expected")
    };
    assert!(
        format!("{error:#}").contains(reason),
        "{error:#}, though {reason:?} was expected"
    );
}

/// Asserts that every truncated copy of a file is refused, and that in a copy with changed bytes,
/// each tensor that passes `check` can be read.
pub fn assert_survives_damage(file_name: &str, whole: &[u8]) {
    let stream = Stream::named(file_name);
    let mut draws = (0..).map(|index| stream.uniform(index));
    let mut random_below = |limit: usize| (draws.next().unwrap() * limit as f32) as usize;

    let mut lengths: Vec<usize> = (0..200).map(|_| random_below(whole.len())).collect();
    lengths.extend(whole.len() - 30..whole.len());
    for len in lengths {
        assert!(index_of(file_name, &whole[..len]).is_err(), "cut at {len}");
    }

    let mut files_refused = 0;
    let mut tensors_read = 0;
    for _ in 0..1000 {
        let mut damaged = whole.to_vec();
        for _ in 0..=random_below(3) {
            let flipped_bits = 1 + random_below(255) as u8;
            damaged[random_below(whole.len())] ^= flipped_bits;
        }
        let Ok(index) = index_of(file_name, &damaged) else {
            files_refused += 1;
            continue;
        };
        for entry in index.values() {
            if entry.check(entry.shape()).is_ok() {
                entry.read(entry.shape()).unwrap();
                tensors_read += 1;
            }
        }
    }
    assert!(files_refused > 100, "only {files_refused} were refused");
    assert!(tensors_read > 100, "only {tensors_read} were read");
}
