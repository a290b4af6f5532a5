//! The weight cache, in temporary folders.

use std::cell::Cell;
use std::sync::Barrier;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

/// The parts end inside a huge page and beyond one.
const LENS: [usize; 3] = [640, HUGE_PAGE + 64, 1280];
const FILE_BYTES: usize = LENS[0] + LENS[1] + LENS[2] + CHECKSUM_BYTES;

/// An empty cache whose limit is this many files.
fn cache_of(files: usize) -> (TempDir, WeightCache) {
    let root = TempDir::new().unwrap();
    let cache = WeightCache {
        folder: root.path().join("weights"),
        limit: files * FILE_BYTES,
    };
    (root, cache)
}

/// Checks the bytes, and says whether they had to be packed.
fn get(cache: &WeightCache, key: u8) -> Option<(Region, bool)> {
    let was_packed = Cell::new(false);
    let pack = |index: usize, out: &mut [u8]| {
        assert!(out.iter().all(|&byte| byte == 0));
        was_packed.set(true);
        out.fill(key + index as u8);
        Ok(())
    };
    let region = get_or_make(cache, &key.to_string(), &LENS, Access::Streamed, &pack).unwrap()?;
    let expected = [0, 1, 2].map(|index| vec![key + index as u8; LENS[index]]);
    assert!(region.bytes() == expected.concat());
    Some((region, was_packed.get()))
}

fn was_packed(cache: &WeightCache, key: u8) -> bool {
    get(cache, key).unwrap().1
}

fn files(cache: &WeightCache) -> Vec<PathBuf> {
    std::fs::read_dir(&cache.folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn a_file_is_made_once_and_again_after_any_damage() {
    let (_root, cache) = cache_of(1);
    assert!(was_packed(&cache, 1));
    assert!(!was_packed(&cache, 1));
    let damages: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[HUGE_PAGE] ^= 1,
        |bytes| bytes[FILE_BYTES - 1] ^= 1,
        |bytes| bytes.fill(0),
        |bytes| bytes.truncate(100),
        |bytes| bytes.push(0),
    ];
    for damage in damages {
        let [path] = &files(&cache)[..] else {
            panic!("not one file")
        };
        let mut bytes = std::fs::read(path).unwrap();
        damage(&mut bytes);
        std::fs::write(path, bytes).unwrap();
        assert!(was_packed(&cache, 1));
        assert!(!was_packed(&cache, 1));
    }
}

#[test]
fn the_file_used_longest_ago_makes_room_unless_it_is_in_use() {
    let (_root, cache) = cache_of(2);
    assert!(was_packed(&cache, 1));
    assert!(was_packed(&cache, 2));
    for path in files(&cache) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(60))
            .unwrap();
    }
    assert!(!was_packed(&cache, 1));
    assert!(was_packed(&cache, 3));
    assert!(!was_packed(&cache, 1));
    assert_eq!(files(&cache).len(), 2);

    let in_use = [1, 3].map(|key| get(&cache, key));
    assert!(get(&cache, 4).is_none());
    drop(in_use);
    assert!(!was_packed(&cache, 1));
    assert!(!was_packed(&cache, 3));
    assert!(was_packed(&cache, 4));
}

#[test]
fn files_of_a_killed_process_are_removed_and_others_stay() {
    let (_root, cache) = cache_of(1);
    std::fs::create_dir(&cache.folder).unwrap();
    let [left, other] = ["old.partial", "notes.txt"].map(|name| cache.folder.join(name));
    for path in [&left, &other] {
        std::fs::write(path, "bytes").unwrap();
    }
    assert!(was_packed(&cache, 1));
    assert!(was_packed(&cache, 2));
    assert!(!left.exists());
    assert!(other.exists());
}

#[test]
fn two_that_pack_at_once_both_succeed_and_leave_one_file() {
    let (_root, cache) = cache_of(2);
    let both_writing = Barrier::new(2);
    let pack = |index: usize, out: &mut [u8]| {
        both_writing.wait();
        out.fill(1 + index as u8);
        Ok(())
    };
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let region = get_or_make(&cache, "1", &LENS, Access::Streamed, &pack).unwrap();
                assert_eq!(region.unwrap().bytes()[LENS[0]], 2);
            });
        }
    });
    assert_eq!(files(&cache).len(), 1);
    assert!(!was_packed(&cache, 1));
}

#[test]
fn a_folder_that_cannot_be_used_is_no_error() {
    let (_root, cache) = cache_of(1);
    std::fs::write(&cache.folder, "a file").unwrap();
    assert!(get(&cache, 1).is_none());
}

#[test]
fn a_bad_weight_is_an_error_and_leaves_no_file() {
    let (_root, cache) = cache_of(1);
    let pack: Pack = &|_, _| Err(Error::failed("cut off"));
    let outcome = get_or_make(&cache, "1", &LENS, Access::Streamed, pack);
    assert!(outcome.is_err_and(|error| error.to_string().contains("cut off")));
    assert!(files(&cache).is_empty());
}

#[test]
fn a_file_that_would_fill_the_disk_is_refused() {
    let folder = TempDir::new().unwrap();
    let unbounded = WeightCache {
        folder: folder.path().into(),
        limit: usize::MAX,
    };
    let error = eviction::make_room(&unbounded, 1 << 60).unwrap_err();
    assert!(error.to_string().contains("nearly full"), "{error}");
}
