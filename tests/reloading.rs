//! Changing a running server, and loading on demand.

use std::path::Path;

use descant_config::Deploy;
use descant_session::Engine;
use serde_json::json;

use crate::checkpoints::change_weights;
use crate::plugins::{altered_toy, file_name, toy_audio, toy_deployment};
use crate::support::*;

/// Replaces a file as a build does, by renaming a new file over the old one.
fn replace(folder: &Folder, name: &str, contents: impl AsRef<[u8]>) {
    let incoming = folder.write("incoming", contents);
    // Reproducible builds give every version of a file one date.
    let date = std::fs::metadata(folder.join(name))
        .unwrap()
        .modified()
        .unwrap();
    std::fs::File::options()
        .write(true)
        .open(&incoming)
        .unwrap()
        .set_modified(date)
        .unwrap();
    std::fs::rename(incoming, folder.join(name)).unwrap();
}

/// The bytes of weights on the engine's first device.
fn weight_bytes(engine: &Engine) -> usize {
    engine
        .schedulers()
        .devices()
        .into_iter()
        .next()
        .unwrap()
        .backend
        .weight_bytes()
}

/// Replaces the deploy file with one that holds `models`.
fn rewrite(folder: &Folder, models: &str) {
    folder.write(
        "deploy.toml",
        format!("server.plugin_dirs = ['plugins']\n{models}"),
    );
}

#[test]
fn eight_streams_outlive_a_change_of_backend() {
    let folder = Folder::empty();
    let server = Server::start(&["--config", &toy_deployment(&folder, "backend = 'cpu'")]);
    let texts: Vec<_> = (0..8)
        .map(|stream| format!("stream {stream} waits here|and goes on"))
        .collect();
    let request =
        |text| json!({"input": text, "stream_format": "audio", "gate": folder.join("gate")});
    let streams: Vec<_> = texts
        .iter()
        .map(|text| server.begin(SPEECH, &request(text)))
        .collect();

    rewrite(
        &folder,
        "[models.toy]\ncheckpoint = 'toy'\nbackend = 'reference'",
    );
    assert!(server.reload());
    assert_mentions(&server.log(), &["sound is on reference"]);
    assert_eq!(
        server.speak(&json!({"input": "new"})).samples(),
        toy_audio("new")
    );
    folder.write("gate", "");
    for (text, rest) in texts.iter().zip(streams) {
        assert_eq!(rest().samples(), toy_audio(text));
    }
}

#[test]
fn streams_finish_on_the_old_weights_which_are_then_freed() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let old = load(checkpoint.path(), "backend = 'cpu'\nprecision = 'q8'", None);
    let request = |seed: i64| {
        json!({
            "input": "Hello there.",
            "seed": seed,
            "max_new_tokens": 160,
            "ignore_eos": true,
        })
    };
    let expected = concurrently(0..8, |seed| speak(&old, &request(seed)));
    let mut streams: Vec<_> = (0..8)
        .map(|seed| start(&old, &request(seed), true))
        .collect();
    let firsts: Vec<_> = streams
        .iter_mut()
        .map(|stream| stream.wait().unwrap())
        .collect();

    let text = format!(
        "[models.tts]\ncheckpoint = {:?}\nbackend = 'reference'",
        checkpoint.path()
    );
    let deploy = Deploy::parse(Path::new("test.toml"), text).unwrap();
    let new = old.reload(&deploy, &registry()).unwrap();
    assert_eq!(
        stats(&old, "code2wav").gauges.running,
        8,
        "nobody reads them, so they cannot have ended"
    );
    drop(old);
    for ((first, stream), expected) in firsts.into_iter().zip(streams).zip(expected) {
        let Event::Audio(first) = first else {
            panic!("{first:?}")
        };
        assert!([first, stream.collect().unwrap().0].concat() == expected);
    }
    eventually("the old weights are freed", || weight_bytes(&new) == 0);
}

#[test]
fn models_come_and_go_and_a_bad_file_changes_nothing() {
    let folder = Folder::empty();
    let checkpoint = Folder::checkpoint("tiny-custom");
    let server = Server::start(&["--config", &toy_deployment(&folder, "")]);
    let served = || {
        let listing = server.get("/v1/models").json();
        let models = listing["data"].as_array().unwrap();
        models
            .iter()
            .map(|model| model["id"].clone())
            .collect::<Vec<_>>()
    };
    let loads = |stage: &str| server.log().matches(&format!("{stage} is on")).count();
    let toy = "[models.toy]\ncheckpoint = 'toy'\n";
    let tts = format!("[models.tts]\ncheckpoint = {:?}\n", checkpoint.path());

    rewrite(
        &folder,
        &format!("# A comment changes nothing.\n{toy}{tts}"),
    );
    assert!(server.reload());
    assert!(served() == ["toy", "tts"]);
    assert_eq!(loads("sound"), 1);
    let request = json!({"input": "Hi", "model": "tts", "seed": 1, "max_new_tokens": 3});
    let before = server.speak(&request).samples();

    folder.write("text.so", "not a library");
    for bad in [
        "[models.toy",
        "",
        &format!("{toy}plugin = './text.so'"),
        &format!("{toy}options.misshapen = true"),
        &format!("{toy}backend = 'cuda'"),
        &format!("{toy}[models.new]\ncheckpoint = './absent'"),
    ] {
        rewrite(&folder, bad);
        assert!(!server.reload(), "{bad}");
        assert!(served() == ["toy", "tts"], "{bad}");
    }
    assert!(server.speak(&request).samples() == before);
    assert_eq!(loads("talker"), 1);

    // The old copy is still in use while the new one is packed, and must not be mistaken for it.
    let tuned = Folder::checkpoint("tiny-custom");
    change_weights(&tuned);
    let head = tuned.read("model.safetensors");
    replace(&checkpoint, "model.safetensors", head);
    rewrite(&folder, &format!("server.chat_shape = 'openai'\n{tts}"));
    assert!(server.reload());
    assert!(served() == ["tts"]);
    assert_eq!(loads("talker"), 2);
    assert!(server.speak(&request).samples() != before);
    assert_mentions(&server.log(), &["until a restart"]);
}

#[test]
fn a_library_that_was_replaced_is_loaded_again() {
    let folder = Folder::empty();
    let server = Server::start(&["--config", &toy_deployment(&folder, "")]);
    for word in ["spoiling", "spilling"] {
        replace(
            &folder,
            &format!("plugins/{}", file_name("descant_toy")),
            altered_toy("spelling", word),
        );
        assert!(server.reload());
        assert_eq!(
            server.speak(&json!({"input": "a"})).samples(),
            toy_audio("a")
        );
        assert_mentions(&server.log(), &[&format!("plugin: {word}")]);
    }
}

#[test]
fn a_model_on_demand_holds_weights_only_while_it_is_used() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let request = json!({"input": "Hi", "seed": 1, "max_new_tokens": 160, "ignore_eos": true});
    let expected = speak(&load(checkpoint.path(), "", None), &request);
    let engine = load(
        checkpoint.path(),
        "load_on_demand = true\nunload_after_seconds = 1",
        None,
    );

    assert_eq!(weight_bytes(&engine), 0);
    for _ in 0..2 {
        let unread = start(&engine, &request, true);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        assert!(weight_bytes(&engine) > 0);
        assert!(unread.collect().unwrap().0 == expected);
        eventually("it is unloaded", || weight_bytes(&engine) == 0);
    }
}
