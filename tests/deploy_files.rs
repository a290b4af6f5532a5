//! Deploy files, right and wrong.

use crate::command_line::utf16;
use crate::support::*;

#[test]
fn every_shipped_file_is_valid() {
    let files: Vec<_> = std::fs::read_dir(repository().join("configs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(files.len() >= 3);
    for file in files {
        assert!(succeeds(engine(&["check", "--config"]).arg(file)).ends_with(b"ok\n"));
    }
}

#[test]
fn the_default_address_is_loopback() {
    let deploy = descant_config::Deploy::default();
    let address: std::net::SocketAddr = deploy.server.listen.0.parse().unwrap();
    assert!(address.ip().is_loopback());
}

#[test]
fn a_mistake_is_shown_with_its_file_its_line_and_a_suggestion() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    for (rest, line, hint) in [
        ("precison = 'f32'", 3, "did you mean `precision`?"),
        ("precision = 'bf17'", 3, "did you mean `bf16`?"),
        ("backend = ['cuda:0', 'cpuu']", 3, "did you mean `cpu`?"),
        ("backend = 'onnx'", 3, "`talker` has graphs of its own"),
        ("backend = 'cuda:one'", 3, "did you mean `cuda`?"),
        (
            "stages.talker.kernels = 'plugins'",
            3,
            "did you mean `plugin`?",
        ),
        ("stages.talker.buckets = [1, 0]", 3, "such as [1, 2, 4, 8]"),
        ("[devices.cuda]\nmemory = 6", 4, "such as \"6 GiB\""),
        ("[devices.cdua]", 3, "did you mean `cuda`?"),
        ("backend = 3", 3, "such as \"cpu\""),
        ("\n[sever]", 4, "did you mean `server`?"),
        ("[server]\nlisten = '8000'", 4, "127.0.0.1:8000"),
        ("[server]\nthreads = 0", 4, "from 1 to"),
        (
            "[server]\nplugin_dirs = ['absent']",
            4,
            "absent is not a folder",
        ),
        ("[models.tts.stages.talkr]", 3, "did you mean `talker`?"),
        (
            "[models.tts.stages.talker]\nmax_request = 2",
            4,
            "did you mean `max_requests`?",
        ),
        (
            "[models.tts.stages.talker]\nmax_requests = 0",
            4,
            "from 1 up",
        ),
        (
            "[models.tts.options]\ntop_k = 5\ntemprature = 1",
            5,
            "did you mean `temperature`?",
        ),
        ("[models.tts.options]\ntop_p = 2", 4, "from 0 to 1"),
        (
            "[models.tts.options]\n\nvoice = 'eve'",
            5,
            "ada, old_tom, lan",
        ),
        ("weights.files.talk = 'x'", 3, "did you mean `talker`?"),
        (
            "[models.other]\ncheckpoint = './absent'",
            4,
            "neither a folder nor a hub id",
        ),
        (
            "[models.other]\ncheckpoint = 'a/b'\noptions.top_kk = 1",
            5,
            "did you mean `top_k`?",
        ),
        ("[models.other]", 3, "checkpoint"),
        ("plugin = qwen3-tts", 3, "quoted"),
    ] {
        let config = checkpoint.write(
            "deploy.toml",
            format!("[models.tts]\ncheckpoint = '.'\n{rest}\n"),
        );
        let error = fails(&mut engine(&["check", "--config", &config]));
        assert_mentions(&error, &[&format!("deploy.toml:{line}:"), hint]);
    }
    let error = fails(&mut engine(&[
        "check",
        "--config",
        &checkpoint.write("empty.toml", ""),
    ]));
    assert_mentions(&error, &["empty.toml", "[models.NAME]"]);
    let error = fails(&mut engine(&["serve", "--config", "absent.toml"]));
    assert_mentions(&error, &["absent.toml"]);

    // `conf/absent` has the form of a hub id, and is not one.
    checkpoint.write("conf/deploy.toml", "[models.tts]\ncheckpoint = 'absent'");
    let error =
        fails(engine(&["check", "--config", "conf/deploy.toml"]).current_dir(checkpoint.path()));
    assert_mentions(&error, &["deploy.toml:2:", "neither a folder nor a hub id"]);
}

#[test]
fn a_file_as_windows_saves_it_is_read_and_flags_win_over_it() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let text = "\u{feff}[models.tts]\r\n\
     checkpoint = '..'\r\n\
     options.voice = 'LAN'\r\n\
     [models.tts.stages.talker]\r\n\
     backend = ['cuda:0', 'wgpu', 'cpu']\r\n\
     precision = 'f32'\r\n";
    let config = checkpoint.write("conf/deploy.toml", utf16(text));
    let by_flags = |precision| {
        succeeds(&mut say_hello(&[
            "--model",
            checkpoint.path(),
            "--voice",
            "lan",
            "--precision",
            precision,
        ]))
    };
    let mut overridden = say_hello(&["--config", &config, "--precision", "bf16"]);
    assert!(succeeds(&mut overridden) == by_flags("bf16"));

    let server = Server::start(&[
        "--config",
        &config,
        "--threads",
        "3",
        "--voices-dir",
        "voices",
    ]);
    let placed = [
        "cannot use cuda:0",
        "cannot use wgpu",
        "talker is on cpu (3 threads",
        "precision f32",
        "precision auto",
    ];
    assert_mentions(&server.log(), &placed);
}
