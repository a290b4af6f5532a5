//! Packed weights on disk change how soon the engine starts, and nothing else.

use std::fs;
use std::path::PathBuf;

use crate::checkpoints::change_weights;
use crate::support::*;

/// A text width that is enough for the text's projection to be worth a file.
const TEXT_WIDTH: usize = 3072;
/// The text width of the `tiny-custom` recipe.
const RECIPE_TEXT_WIDTH: usize = 128;

fn wide_checkpoint() -> Folder {
    let checkpoint = Folder::checkpoint("tiny-custom");
    checkpoint.edit_json("config.json", |config| {
        config["talker_config"]["text_hidden_size"] = TEXT_WIDTH.into()
    });
    checkpoint.edit_tensors(TALKER, |tensors| {
        for (name, tensor) in tensors.iter_mut() {
            if !name.contains(".text_") {
                continue;
            }
            for size in &mut tensor.shape {
                if *size == RECIPE_TEXT_WIDTH {
                    *size = TEXT_WIDTH;
                }
            }
            let count: usize = tensor.shape.iter().product();
            tensor.values = tensor.values.iter().cycle().take(count).copied().collect();
        }
    });
    checkpoint
}

/// Runs `say` with a weight cache of at most `limit`, and returns the audio and the log.
fn say(checkpoint: &Folder, cache: &str, limit: &str) -> (Vec<u8>, String) {
    let deploy = format!("[server]\nweight_cache = '{limit}'\n[models.tts]\ncheckpoint = '.'");
    let exit = run(
        say_hello(&["--config", &checkpoint.write("deploy.toml", deploy)])
            .env("DESCANT_CACHE", cache),
        b"",
    );
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    (exit.stdout, exit.stderr)
}

fn files(cache: &Folder) -> Vec<PathBuf> {
    fs::read_dir(cache.join("weights"))
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn cached_weights_give_the_same_audio_and_follow_the_checkpoint() {
    let checkpoint = wide_checkpoint();
    let cache = Folder::empty();
    let (expected, _) = say(&checkpoint, cache.path(), "0 GB");
    assert!(files(&cache).is_empty());
    for _ in 0..2 {
        assert!(say(&checkpoint, cache.path(), "1 GB").0 == expected);
    }

    let [file] = &files(&cache)[..] else {
        panic!("not one file")
    };
    let whole = fs::read(file).unwrap();
    fs::write(file, vec![1; whole.len()]).unwrap();
    let (audio, log) = say(&checkpoint, cache.path(), "1 GB");
    assert!(audio == expected);
    assert!(fs::read(file).unwrap() == whole);
    assert_mentions(&log, &["it is damaged"]);

    // Only its contents tell the new file from the old.
    let talker = || fs::File::open(checkpoint.join(TALKER)).unwrap();
    let date = talker().metadata().unwrap().modified().unwrap();
    change_weights(&checkpoint);
    talker().set_modified(date).unwrap();
    let (changed, _) = say(&checkpoint, cache.path(), "1 GB");
    assert!(changed != expected);
    assert!(changed == say(&checkpoint, cache.path(), "0 GB").0);
}

#[test]
fn a_cache_that_is_too_small_or_cannot_be_written_only_warns() {
    let checkpoint = wide_checkpoint();
    let cache = Folder::empty();
    let (expected, _) = say(&checkpoint, cache.path(), "0 GB");
    for (folder, limit) in [(cache.path(), "1 MB"), (&cache.write("a-file", ""), "1 GB")] {
        let (audio, log) = say(&checkpoint, folder, limit);
        assert!(audio == expected);
        assert!(files(&cache).is_empty());
        assert_mentions(&log, &["packed at every start", "server.weight_cache"]);
    }
}
