//! `say`, `bench` and `synth`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn say_gives_the_servers_audio_wherever_the_text_comes_from() {
    let (checkpoint, folder) = (Folder::checkpoint("tiny-custom"), Folder::empty());
    let request = json!({"input": "Grüße out there.", "voice": "lan", "language": "German", "seed": -4, "max_new_tokens": 4});
    let expected = Server::start(&["--model", checkpoint.path()])
        .speak(&request)
        .body;

    let flags = [
        "say",
        "--model",
        checkpoint.path(),
        "--voice",
        "Lan",
        "--language",
        "german",
        "--seed",
        "-4",
        "--set",
        "max_new_tokens=4",
    ];
    let saved = "\u{feff}Grüße \t\r\nout\u{a0}there.\r\n\r\n";
    let file = folder.write(
        "text.txt",
        saved
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    for (source, stdin) in [
        (&["Grüße out there."][..], ""),
        (&["--file", &file], ""),
        (&[], saved),
        (&["-"], saved),
    ] {
        let exit = run(
            engine(&flags)
                .args(source)
                .args(["-o", &folder.join("out.wav")]),
            stdin.as_bytes(),
        );
        assert!(
            exit.code == Some(0) && folder.read("out.wav") == expected,
            "{source:?}: {}",
            exit.stderr
        );
        std::fs::remove_file(folder.join("out.wav")).unwrap();
    }
    succeeds(engine(&flags).args(["--file", &file, "-o", &folder.join("out.pcm")]));
    assert!(folder.read("out.pcm") == expected[44..]);
}

#[test]
fn a_refused_say_leaves_the_old_file_alone() {
    let (checkpoint, folder) = (Folder::checkpoint("tiny-custom"), Folder::empty());
    let (old, new) = (folder.write("old.wav", "precious"), folder.join("new.wav"));
    for (arguments, hint) in [
        (&[" ", "-o", &old][..], "blank"),
        (&["Hi", "-o", &old, "--voice", "eve"], "ada, old_tom, lan"),
        (
            &["Hi", "-o", &new, "--set", "temprature=1"],
            "did you mean `temperature`?",
        ),
        (
            &["Hi", "-o", &new, "--precision", "q3"],
            "auto, f32, bf16, q8, q4",
        ),
        (&["Hi", "-o", &new, "--backend", "cuda"], "cannot use cuda"),
        (&["Hi", "-o", &folder.join("out.wma")], ".wav, .pcm, .mp3"),
        (
            &["Hi", "-o", &folder.join("absent/out.wav")],
            "absent/out.wav",
        ),
        (
            &["--file", &folder.join("absent.txt"), "-o", &old],
            "absent.txt",
        ),
    ] {
        assert_mentions(
            &fails(engine(&["say", "--model", checkpoint.path()]).args(arguments)),
            &[hint],
        );
    }
    assert_eq!(folder.read("old.wav"), b"precious");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn bench_reports_every_figure_on_a_checkpoint_from_synth() {
    let (folder, recipe) = (Folder::empty(), fixture("recipes/tiny-design"));
    succeeds(engine(&["synth"]).arg(&recipe).arg(folder.path()));
    assert_mentions(
        &fails(engine(&["synth"]).arg(&recipe).arg(folder.path())),
        &["not empty"],
    );

    let flags = "--frames 4 --rounds 1 --json --streams 1,3 --rate 200 --requests 5".split(' ');
    let report = succeeds(engine(&["bench", "--model", folder.path()]).args(flags));
    let report: Value = serde_json::from_slice(&report).unwrap();
    let figures = [
        "/rtf",
        "/first_audio_ms",
        "/stage_ms_per_frame/talker",
        "/stage_ms_per_frame/code2wav",
        "/bandwidth_gb_per_s",
        "/gflop_per_s",
        "/integer_gop_per_s",
        "/traffic/1/audio_s_per_s",
        "/traffic/2/first_audio_p50_ms",
        "/traffic/2/first_audio_p95_ms",
    ];
    let counts = |name: &str| [0, 1, 2].map(|at| report["traffic"][at][name].as_u64().unwrap());
    assert_eq!((counts("requests"), counts("refused")), ([1, 3, 5], [0; 3]));
    assert!(
        counts("streams_with_underruns")
            .iter()
            .zip(counts("underruns"))
            .all(|(&streams, gaps)| streams <= gaps)
    );
    assert_mentions(
        &fails(&mut engine(&["bench", "--rate", "0"])),
        &["--rate", "from 0.001"],
    );
    for figure in figures
        .into_iter()
        .chain(cfg!(target_os = "linux").then_some("/peak_memory_gib"))
    {
        assert!(
            report
                .pointer(figure)
                .and_then(Value::as_f64)
                .is_some_and(|value| value > 0.0),
            "{figure} in {report}"
        );
    }
}

#[test]
fn a_port_in_use_is_reported() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_mentions(
        &fails(&mut engine(&["serve", "--listen", &address])),
        &[&address, "--listen"],
    );
}
