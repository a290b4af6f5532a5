//! `cp` over a file that is being served changes nothing until a reload.

use serde_json::json;

use crate::http::hello;
use crate::plugins::{altered_toy, file_name, library, serve_toy, toy_audio};
use crate::support::*;

#[test]
fn a_plugin_that_is_overwritten_goes_on_and_a_reload_takes_only_a_whole_one() {
    let (server, folder) = serve_toy("", "");
    let plugin = format!("plugins/{}", file_name("descant_toy"));
    let whole = library("toy_plugin");
    for cut_short in [&[], &whole[..8192]] {
        folder.write(&plugin, cut_short);
        assert_eq!(
            server.speak(&json!({"input": "still"})).samples(),
            toy_audio("still")
        );
        assert!(!server.reload());
    }
    folder.write(&plugin, altered_toy("spelling", "spilling"));
    assert!(server.reload());
    assert_eq!(
        server.speak(&json!({"input": "new"})).samples(),
        toy_audio("new")
    );
    assert_mentions(&server.log(), &["plugin: spilling"]);
}

#[test]
fn weights_that_are_overwritten_give_the_same_audio() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    // A table of this size is mapped from the cache, and the smaller ones are held in memory.
    const ROWS: usize = 20_000;
    checkpoint.edit_json("config.json", |config| {
        config["talker_config"]["text_vocab_size"] = ROWS.into()
    });
    checkpoint.edit_tensors(TALKER, |tensors| {
        let table = tensors
            .get_mut("talker.model.text_embedding.weight")
            .unwrap();
        table.shape[0] = ROWS;
        table.values.resize(ROWS * table.shape[1], 0.0);
    });
    let small = Folder::checkpoint("tiny-custom");
    let expected = Server::start(&["--model", small.path()])
        .speak(&hello())
        .samples();
    let cache = Folder::empty();
    let mut command = engine(&["serve", "--model", checkpoint.path()]);
    command.env("DESCANT_CACHE", cache.path());
    let server = Server::ready(command);
    assert!(server.speak(&hello()).samples() == expected);

    for file in [TALKER, CODEC] {
        for contents in [vec![0; checkpoint.read(file).len()], Vec::new()] {
            checkpoint.write(file, contents);
            assert!(server.speak(&hello()).samples() == expected, "{file}");
        }
    }
    assert!(server.mapped_files().contains(cache.path()));
}

#[test]
fn weights_that_were_not_loaded_yet_are_refused_once_overwritten_and_kept_once_replaced() {
    let expected = crate::http::serve("tiny-custom")
        .0
        .speak(&hello())
        .samples();
    let serve_on_demand = || {
        let checkpoint = Folder::checkpoint("tiny-custom");
        let config = checkpoint.write(
            "deploy.toml",
            "[models.tts]\ncheckpoint = '.'\nload_on_demand = true",
        );
        (Server::start(&["--config", &config]), checkpoint)
    };
    let (server, checkpoint) = serve_on_demand();
    let original = checkpoint.read(TALKER);
    checkpoint.write(TALKER, vec![0; original.len()]);
    let error = server.speak(&hello()).error(500, None);
    assert_mentions(&error, &["has changed", "SIGHUP"]);
    checkpoint.write(TALKER, original);
    assert!(server.reload());
    assert!(server.speak(&hello()).samples() == expected);

    let (server, checkpoint) = serve_on_demand();
    std::fs::rename(
        checkpoint.write("incoming", "other"),
        checkpoint.join(TALKER),
    )
    .unwrap();
    assert!(server.speak(&hello()).samples() == expected);
}
