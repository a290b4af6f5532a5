//! Finding, loading and surviving plugins.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

use serde_json::json;

use crate::support::*;

/// Reads a plugin's library. Cargo builds the libraries of a test's dependencies beside the test.
pub fn library(name: &str) -> Vec<u8> {
    let test_binary = std::env::current_exe().unwrap();
    std::fs::read(test_binary.with_file_name(file_name(name))).unwrap()
}

/// The name of a library's file on this operating system.
pub fn file_name(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// A deploy file in which the toy family is found in `plugin_dirs` and detected. `more` continues
/// its table.
pub fn toy_deployment(folder: &Folder, more: &str) -> String {
    folder.write(
        &format!("plugins/{}", file_name("descant_toy")),
        library("toy_plugin"),
    );
    folder.write("toy/toy.txt", "");
    folder.write(
        "deploy.toml",
        format!("server.plugin_dirs = ['plugins']\n[models.toy]\ncheckpoint = 'toy'\n{more}"),
    )
}

/// Starts a server on the toy family. `settings` continue the toy's table, and `server` holds lines
/// of `[server]`.
pub fn serve_toy(server: &str, settings: &str) -> (Server, Folder) {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, settings);
    let lines = server.lines().map(|line| format!("server.{line}\n"));
    folder.write(
        "deploy.toml",
        String::from_iter(lines) + &std::fs::read_to_string(&config).unwrap(),
    );
    (Server::start(&["--config", &config]), folder)
}

/// The text of the toy's audio, with a `_` for each four samples of silence.
pub fn toy_text(samples: &[f32]) -> String {
    let byte = |four: &[f32]| match (four[0] * 256.0) as u8 {
        0 => b'_',
        byte => byte,
    };
    String::from_utf8(samples.chunks(4).map(byte).collect()).unwrap()
}

/// The audio that the toy gives for a text: four equal samples for each byte.
pub fn toy_audio(text: &str) -> Vec<f32> {
    text.bytes()
        .flat_map(|byte| [f32::from(byte) / 256.0; 4])
        .collect()
}

#[cfg(target_os = "linux")]
#[test]
fn the_engine_maps_its_plugin_or_the_copy_that_a_config_names() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let built = file_name("descant_qwen3_tts");
    let request = json!({"input": "Hi", "seed": 1, "max_new_tokens": 3});
    let server = Server::start(&["--model", checkpoint.path()]);
    assert!(server.mapped_files().contains(&built));

    checkpoint.write("elsewhere/copy.so", library("descant_qwen3_tts"));
    let config = checkpoint.write(
        "deploy.toml",
        "[models.tts]\ncheckpoint = '.'\nplugin = 'elsewhere/copy.so'",
    );
    let other = Server::start(&["--config", &config]);
    assert!(other.mapped_files().contains("copy.so"));
    assert!(!other.mapped_files().contains(&built));
    assert!(other.speak(&request).samples() == server.speak(&request).samples());
}

#[test]
fn a_binary_with_no_library_beside_it_still_speaks() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    // The binary is linked, because a copy that is still open for writing in another thread's child
    // cannot be run.
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let alone = home.path().join("engine");
    std::fs::hard_link(env!("CARGO_BIN_EXE_engine"), &alone).unwrap();
    let server = Server::ready(command(
        alone.to_str().unwrap(),
        &["serve", "--model", checkpoint.path()],
    ));
    assert_mentions(
        &server.log(),
        &["from the engine itself", "Qwen3-TTS 0b6 CustomVoice"],
    );
    assert_eq!(
        server
            .speak(&json!({"input": "Hi", "max_new_tokens": 2}))
            .samples()
            .len(),
        2 * FRAME
    );
}

#[test]
fn several_plugins_and_models_share_one_process() {
    let folder = Folder::empty();
    let custom = Folder::checkpoint("tiny-custom");
    let design = Folder::checkpoint("tiny-design");
    let table = |name: &str, at: &Folder| {
        format!(
            "[models.{name}]\ncheckpoint = {:?}\nprecision = 'f32'\n",
            at.path()
        )
    };
    let config = toy_deployment(
        &folder,
        &(table("custom", &custom) + &table("design", &design)),
    );
    let server = Server::start(&["--config", &config]);
    let ids: Vec<_> = server.get("/v1/models").json()["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|model| model["id"].clone())
        .collect();
    assert_eq!(ids, ["toy", "custom", "design"]);

    concurrently(["custom", "design", "toy"].repeat(2), |model| {
        if model == "toy" {
            let text = "The first model is the default. ".repeat(9);
            assert_eq!(
                server.speak(&json!({"input": text})).samples(),
                toy_audio(&text)
            );
            return;
        }
        let case = cases(&format!("tiny-{model}")).remove(0);
        let audio = server
            .speak(&with(&case.request, json!({"model": model})))
            .samples();
        assert!(snr(&case.stored["audio"].values, &audio) >= case.min_snr_db);
    });
}

#[test]
fn a_plugins_logs_appear_in_the_spans_of_the_request_and_stage() {
    let folder = Folder::empty();
    let server = Server::start(&["--config", &toy_deployment(&folder, "")]);
    server.speak(&json!({"input": "secret"})).samples();
    assert_mentions(
        &server.log(),
        &[r#"request{id=2 model="toy"}:stage{name="spell"}: plugin: spelling on_a_worker=true"#],
    );
    assert!(!server.log().contains("secret"));
}

#[test]
fn a_plugins_fault_fails_one_request() {
    for backend in ["cpu", "reference"] {
        let folder = Folder::empty();
        let server = Server::start(&[
            "--config",
            &toy_deployment(&folder, ""),
            "--backend",
            backend,
        ]);
        let faults = [
            (
                json!({"input": "a", "panic_in_open": true}),
                "the plugin panicked: asked to",
            ),
            (json!({"input": "a!"}), "spell: the plugin panicked"),
            (
                json!({"input": "a#"}),
                "sound: the plugin panicked: asked to",
            ),
            (json!({"input": "a?"}), "not finite"),
            (json!({"input": "a%"}), "letters: expected rows of 1"),
        ];
        let good = "abc".repeat(200);
        concurrently(
            faults.iter().flat_map(|fault| [Some(fault), None]),
            |fault| match fault {
                Some((request, hint)) => {
                    assert_mentions(&server.speak(request).error(500, None), &[hint])
                }
                None => assert_eq!(
                    server.speak(&json!({"input": good})).samples(),
                    toy_audio(&good)
                ),
            },
        );
        let late =
            server.speak(&json!({"input": good.repeat(200) + "a!", "stream_format": "audio"}));
        assert_eq!(late.status, 200, "a stream that fails must not look whole");
        assert!(late.cut, "a stream that fails must not look whole");
        assert_eq!(server.get("/health").status, 200);
    }
}

#[test]
fn a_broken_plugin_is_refused_at_load() {
    let folder = Folder::empty();
    let refusal = |more: &str| {
        fails(&mut engine(&[
            "check",
            "--config",
            &toy_deployment(&folder, more),
        ]))
    };
    folder.write("text.so", "not a library");
    let error = refusal("plugin = './text.so'");
    assert_mentions(&error, &["deploy.toml:4:", "text.so", "not a library"]);
    let error = refusal("plugin = './absent.so'");
    assert_mentions(&error, &["deploy.toml:4:", "absent.so"]);
    let error = refusal("plugin = 'qwen3_tts'");
    assert_mentions(&error, &["did you mean `qwen3-tts`", "toy"]);
    let error = refusal("options.misshapen = true");
    assert_mentions(&error, &["program `sound`", "`level`", "is given [1 ids]"]);

    let symbol = plugin_api::abi::HEADER_SYMBOL;
    for (from, to, hint) in [
        (symbol, "XESCANT_PLUGIN", "stranger.so"),
        ("free_model", "free_modem", "built for another ABI"),
        ("regroup", "regroop", "unknown variant `regroop`"),
    ] {
        folder.write("stranger.so", altered_toy(from, to));
        assert_mentions(&refusal("plugin = './stranger.so'"), &[hint]);
    }
}

/// The toy's library, with one string changed for another as long.
pub fn altered_toy(from: &str, to: &str) -> Vec<u8> {
    let mut bytes = library("toy_plugin");
    let places = bytes
        .windows(from.len())
        .enumerate()
        .filter(|(_, found)| *found == from.as_bytes());
    let places: Vec<_> = places.map(|(at, _)| at).collect();
    assert!(!places.is_empty());
    for at in places {
        bytes[at..][..to.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

#[test]
fn a_faulty_plugin_leaves_the_other_models_serving() {
    let folder = Folder::empty();
    folder.write("text.so", "not a library");
    folder.write(
        &format!("plugins/{}", file_name("descant_old")),
        altered_toy("free_model", "free_modem"),
    );
    let more = "[models.old]\n\
     checkpoint = 'plugins'\n\
     [models.junk]\n\
     checkpoint = 'toy'\n\
     plugin = './text.so'\n\
     [models.bent]\n\
     checkpoint = 'toy'\n\
     options.misshapen = true\n\
     [pipelines.twice]\n\
     steps = ['toy', 'toy']\n\
     [pipelines.orphan]\n\
     steps = ['junk']";
    let server = Server::start(&["--config", &toy_deployment(&folder, more)]);
    assert_eq!(
        server.speak(&json!({"input": "abc"})).samples(),
        toy_audio("abc")
    );
    for (name, hint) in [
        ("old", "another ABI"),
        ("junk", "not a library"),
        ("bent", "`level`"),
        ("twice", "takes `text`"),
        ("orphan", "unavailable"),
    ] {
        let error = server
            .speak(&json!({"input": "a", "model": name}))
            .error(503, None);
        assert_mentions(&error, &[hint]);
        let notice = format!("{name} is left out");
        let log = server.log();
        let is_logged = log
            .lines()
            .any(|line| line.contains(&notice) && line.contains(hint));
        assert!(is_logged, "{name}: {log}");
    }
    assert_eq!(
        server.get("/health").json()["unavailable"],
        json!(["old", "junk", "bent", "twice", "orphan"])
    );
}

#[test]
fn the_list_says_where_each_plugin_is() {
    let folder = Folder::empty();
    folder.write(
        &format!("plugins/{}", file_name("descant_junk")),
        "not a library",
    );
    let listed = succeeds(&mut engine(&[
        "plugin",
        "list",
        "--config",
        &toy_deployment(&folder, ""),
    ]));
    let toy = folder.join(&format!("plugins/{}\n", file_name("descant_toy")));
    assert_mentions(
        &String::from_utf8(listed).unwrap(),
        &[&toy, "(unusable)", "the engine itself (hidden"],
    );
}

/// Runs `plugin check` with the toy set to show `flaw`, and returns the exit code and the report.
fn check(library: &str, model: &str, flaw: &str, more: &[&str]) -> (Option<i32>, String) {
    let exit = run(
        engine(&["plugin", "check", library, "--model", model])
            .args(more)
            .env("TOY_FLAW", flaw),
        b"",
    );
    (exit.code, String::from_utf8(exit.stdout).unwrap())
}

#[test]
fn the_check_finds_each_kind_of_flaw() {
    let folder = Folder::empty();
    let toy = folder.write("toy.so", library("toy_plugin"));
    let (code, report) = check(&toy, folder.path(), "", &[]);
    assert_eq!(code, Some(0), "{report}");
    assert_mentions(
        &report,
        &[
            "ok    toy: reverse on cpu",
            "ok    chunked",
            "ok    batched",
            "ok    cancellation",
        ],
    );
    for (flaw, timeout, line) in [
        ("streams", "600", "FAIL  chunked against whole"),
        ("remembers", "600", "FAIL  batched against alone"),
        ("remembers", "600", "FAIL  cancellation"),
        ("crashes", "600", "the plugin ended its process"),
        ("hangs", "1", "had not finished"),
    ] {
        let (code, report) = check(&toy, folder.path(), flaw, &["--timeout", timeout]);
        assert_eq!(code, Some(1), "{flaw}: {report}");
        assert!(report.contains(line), "{flaw}: {report}");
    }
    let (code, report) = check(
        &folder.write("text.so", "no library"),
        folder.path(),
        "",
        &[],
    );
    assert_eq!(code, Some(1), "{report}");
    assert!(report.starts_with("FAIL  ABI"), "{report}");

    for gpu in [Gpu::emulated(), Gpu::wgpu()].into_iter().flatten() {
        for (direction, verdict) in [("1", "ok  "), ("0", "FAIL")] {
            let exit = run(
                gpu.engine(&["plugin", "check", &toy])
                    .env("TOY_KERNEL_FLAW", direction),
                b"",
            );
            assert_mentions(
                &String::from_utf8(exit.stdout).unwrap(),
                &[&format!("{verdict}  toy: reverse on {}", gpu.name())],
            );
        }
    }
}

#[test]
fn every_family_passes_the_check() {
    let families = [
        ("descant_qwen3_tts", Folder::checkpoint("tiny-custom")),
        ("descant_cosyvoice3", crate::cosyvoice3::checkpoint()),
        ("descant_qwen2_5_omni", crate::qwen_omni::checkpoint()),
    ];
    for (name, checkpoint) in &families {
        let plugin = checkpoint.write("plugin.so", library(name));
        let (code, report) = check(&plugin, checkpoint.path(), "", &[]);
        assert_eq!(code, Some(0), "{report}");
    }
    let plugin = families[0].1.join("plugin.so");
    let checkpoint = &families[0].1;
    checkpoint.edit_tensors("model.safetensors", |tensors| {
        tensors.remove("talker.model.norm.weight");
    });
    assert_mentions(
        &check(&plugin, checkpoint.path(), "", &[]).1,
        &["FAIL  weight table", "is missing"],
    );
}
