//! `say`, `bench` and `synth`.

use serde_json::{Value, json};

use crate::http::WAV_HEADER;
use crate::support::*;

/// Encodes a text as little-endian UTF-16, as Windows tools may save it.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn say_gives_the_servers_audio_wherever_the_text_comes_from() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let folder = Folder::empty();
    let request = json!({
        "input": "Grüße out there.",
        "voice": "lan",
        "language": "German",
        "seed": -4,
        "max_new_tokens": 4,
    });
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
    let file = folder.write("text.txt", utf16(saved));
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
        assert_eq!(exit.code, Some(0), "{source:?}: {}", exit.stderr);
        assert!(
            folder.read("out.wav") == expected,
            "{source:?}: {}",
            exit.stderr
        );
        std::fs::remove_file(folder.join("out.wav")).unwrap();
    }
    succeeds(engine(&flags).args(["--file", &file, "-o", &folder.join("out.pcm")]));
    assert!(folder.read("out.pcm") == expected[WAV_HEADER..]);
}

#[test]
fn a_refused_say_leaves_the_old_file_alone() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let folder = Folder::empty();
    let old = folder.write("old.wav", "precious");
    let new = folder.join("new.wav");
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
        let error = fails(engine(&["say", "--model", checkpoint.path()]).args(arguments));
        assert_mentions(&error, &[hint]);
    }
    assert_eq!(folder.read("old.wav"), b"precious");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn bench_reports_every_figure_on_a_checkpoint_from_synth() {
    let folder = Folder::empty();
    let recipe = fixture("recipes/tiny-design");
    succeeds(engine(&["synth"]).arg(&recipe).arg(folder.path()));
    let error = fails(engine(&["synth"]).arg(&recipe).arg(folder.path()));
    assert_mentions(&error, &["not empty"]);

    let flags = "--frames 4 --rounds 1 --json --streams 1,3 --rate 200 --requests 5".split(' ');
    let report = succeeds(engine(&["bench", "--model", folder.path()]).args(flags));
    let report: Value = serde_json::from_slice(&report).unwrap();
    let mut figures = vec![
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
    if cfg!(target_os = "linux") {
        figures.push("/peak_memory_gib");
    }
    let counts = |name: &str| [0, 1, 2].map(|at| report["traffic"][at][name].as_u64().unwrap());
    assert_eq!(counts("requests"), [1, 3, 5]);
    assert_eq!(counts("refused"), [0; 3]);
    let streams_with_underruns = counts("streams_with_underruns");
    for (streams, underruns) in streams_with_underruns.into_iter().zip(counts("underruns")) {
        assert!(streams <= underruns);
    }
    let error = fails(&mut engine(&["bench", "--rate", "0"]));
    assert_mentions(&error, &["--rate", "from 0.001"]);
    for figure in figures {
        let value = report.pointer(figure).and_then(Value::as_f64);
        assert!(
            value.is_some_and(|value| value > 0.0),
            "{figure} in {report}"
        );
    }
}

#[test]
fn bench_sweeps_over_thread_counts() {
    let folder = Folder::checkpoint("tiny-custom");
    let flags = [
        "--frames",
        "2",
        "--rounds",
        "1",
        "--thread-sweep",
        "1,2",
        "--json",
    ];
    let output = succeeds(engine(&["bench", "--model", folder.path()]).args(flags));
    let reports = serde_json::Deserializer::from_slice(&output).into_iter::<serde_json::Value>();
    let [one, two] = &reports.map(Result::unwrap).collect::<Vec<_>>()[..] else {
        panic!("there are not two reports");
    };
    assert_eq!((&one["threads"], &two["threads"]), (&json!(1), &json!(2)));
    assert_eq!(one["barriers_per_frame"], 0.0);
    assert!(two["barriers_per_frame"].as_f64().unwrap() > 0.0);
    assert!(two["serial_share"].as_f64().unwrap() < 1.0);
}

/// The quota is in files of the test's own, which a mount namespace puts in place of the system's.
#[test]
fn the_threads_follow_a_cgroups_quota() {
    const SCRIPT: &str = r#"
        mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup || exit
        own=./$(sed -n 's/^0:://p' /proc/self/cgroup)
        mkdir -p "$own" cpu && touch cgroup.controllers "$own/cgroup.controllers"
        echo '100000 100000' > "$own/cpu.max"
        own=cpu/$(sed -n 's/^[0-9]*:cpu\(,cpuacct\)\?://p' /proc/self/cgroup)
        mkdir -p "$own"
        echo 100000 | tee "$own/cpu.cfs_quota_us" > "$own/cpu.cfs_period_us"
        exec "$0" selftest --backend cpu --only delay"#;
    let unshare = |arguments: &[&str]| {
        let mut command = command("/usr/bin/unshare", &["--map-root-user", "--mount"]);
        command.args(arguments).env("PATH", "/usr/bin:/bin");
        command
    };
    if !unshare(&["true"])
        .status()
        .is_ok_and(|status| status.success())
    {
        return say_skipped("it needs a mount namespace");
    }
    let report = succeeds(&mut unshare(&[
        "sh",
        "-c",
        SCRIPT,
        env!("CARGO_BIN_EXE_engine"),
    ]));
    assert_mentions(&String::from_utf8_lossy(&report), &["cpu (1 threads"]);
}

#[test]
fn a_port_in_use_is_reported() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = fails(&mut engine(&["serve", "--listen", &address]));
    assert_mentions(&error, &[&address, "--listen"]);
}
