//! What the tests of every format share.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use plugin_api::random::Stream;

use crate::formats::{Entry, read_index};

pub const TINY_RECIPE: &str = "cosyvoice3/recipes/tiny-base/files";

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../../tests/fixtures")
            .join(name),
    )
    .expect(name)
}

/// The entries keep the file open after it is removed.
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

/// Every cut is refused. After changed bytes, whatever passes `check` can be mapped.
pub fn assert_survives_damage(file_name: &str, whole: &[u8]) {
    let stream = Stream::named(file_name);
    let mut draws = (0..).map(|index| stream.uniform(index));
    let mut below = |limit: usize| (draws.next().unwrap() * limit as f32) as usize;
    for len in (0..200)
        .map(|_| below(whole.len()))
        .chain(whole.len() - 30..whole.len())
    {
        assert!(index_of(file_name, &whole[..len]).is_err(), "cut at {len}");
    }
    let (mut refused, mut mapped) = (0, 0);
    for _ in 0..1000 {
        let mut damaged = whole.to_vec();
        for _ in 0..=below(3) {
            damaged[below(whole.len())] ^= 1 + below(255) as u8;
        }
        let index = index_of(file_name, &damaged)
            .inspect_err(|_| refused += 1)
            .unwrap_or_default();
        for entry in index
            .values()
            .filter(|entry| entry.check(entry.shape()).is_ok())
        {
            entry.read(entry.shape()).unwrap();
            mapped += 1;
        }
    }
    assert!(
        refused > 100 && mapped > 100,
        "{refused} refused, {mapped} mapped"
    );
}
