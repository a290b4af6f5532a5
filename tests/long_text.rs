//! Segments, pauses, the lexicon, subtitles, and `engine say` on a book.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::command_line::utf16;
use crate::http::{WAV_HEADER, serve};
use crate::plugins::{serve_toy, toy_deployment, toy_text};
use crate::support::*;

/// Numbered sentences with periods that end no sentence, followed by an unfinished one.
fn chapter(sentence_count: usize) -> String {
    let sentences: Vec<_> = (0..sentence_count)
        .map(|number| format!("Dr. Li paid 3.14 for item {number}."))
        .collect();
    sentences.join(" ") + " And a tail"
}

/// Wraps lines after 60 columns, with Windows line endings.
fn hard_wrap(text: &str) -> String {
    let mut wrapped = String::new();
    let mut column = 0;
    for letter in text.chars() {
        if letter == '\n' || (letter == ' ' && column > 60) {
            wrapped.push_str("\r\n");
            column = 0;
        } else {
            wrapped.push(letter);
            column += 1;
        }
    }
    wrapped
}

/// The finished segments and any other files that an unfinished `say` keeps for `output`.
fn partial_files(output: &str) -> Vec<std::path::PathBuf> {
    let Ok(entries) = std::fs::read_dir(format!("{output}.partial")) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn a_chapter_is_generated_as_a_batch_and_delivered_whole_and_in_order() {
    let (server, _folder) = serve_toy("", "");
    let text = chapter(300);
    let whole = server.speak(&json!({"input": text})).samples();
    assert_eq!(without_spaces(&toy_text(&whole)), without_spaces(&text));
    assert!(
        server.log().matches("spoken").count() > 25,
        "it was not split"
    );
    let streamed = server.speak(&json!({"input": text, "stream_format": "audio"}));
    assert!(streamed.samples() == whole);
    for unsplit in [
        json!({"max_new_tokens": 5}),
        json!({"split_granularity": "none"}),
    ] {
        let reply = server.speak(&with(&json!({"input": text}), unsplit));
        assert_eq!(toy_text(&reply.samples()), text);
    }
    server.assert_drains();

    let (server, checkpoint) = serve("tiny-custom");
    let request = json!({
        "input": "One. Two. Three. Four.",
        "seed": 2,
        "max_new_tokens": 30,
        "ignore_eos": true,
    });
    let together = server
        .speak(&with(&request, json!({"split_granularity": "sentence"})))
        .samples();
    let talker = |figure: &str| {
        server.metric(&format!(
            "descant_batch_sequences_{figure}{{model={:?},stage=\"talker\"",
            checkpoint.path()
        ))
    };
    assert!(
        talker("sum") > 2.0 * talker("count"),
        "{} sequences in {} batches",
        talker("sum"),
        talker("count")
    );
    let solo = |text| {
        server
            .speak(&with(&request, json!({"input": text})))
            .samples()
    };
    assert!(together == ["One.", "Two.", "Three.", "Four."].map(solo).concat());
}

#[test]
fn later_segments_wait_for_room_in_a_full_queue() {
    let (server, _folder) = serve_toy("", "stages.spell = { max_requests = 1, max_waiting = 0 }");
    let text = chapter(60);
    assert_eq!(
        without_spaces(&toy_text(&server.speak(&json!({"input": text})).samples())),
        without_spaces(&text)
    );
}

#[test]
fn a_pause_is_exactly_its_silence_and_the_lexicon_rewrites_only_what_is_spoken() {
    let (server, _folder) = serve_toy("", "[lexicon]\nSQL = 'sequel'\n'st. john' = 'Sinjun'");
    let heard = |text: &str| toy_text(&server.speak(&json!({"input": text})).samples());
    assert_eq!(
        heard("[pause 1ms]St. John knows SQL, [Pause 2 ms] not SQLite [pause]"),
        "__Sinjun knows sequel,____not SQLite [pause]"
    );
    assert_eq!(heard("[S2] Well [pause 1ms] yes."), "[S2] Well__[S2] yes.");
    assert_eq!(heard("[pause 1.5s]"), "_".repeat(3000));
    let fast = server
        .speak(&json!({"input": format!("{0} [pause 1.5s] {0}", "a".repeat(500)), "speed": 2}))
        .samples();
    assert_eq!(fast.len(), 14_000);
    assert!(fast[1000..13_000].iter().all(|&sample| sample == 0.0));
    assert!(fast[500] > 0.0);

    let request =
        json!({"input": "I use SQL. [pause 1s] <x>So</x> do you.", "subtitle_format": "vtt"});
    let reply = server.speak(&request).json();
    let expected = json!([
        {"start": 0.0, "end": 0.0065, "text": "I use SQL."},
        {"start": 1.0065, "end": 1.015, "text": "<x>So</x> do you."},
    ]);
    assert_eq!(reply["segments"], expected);
    assert_eq!(from_base64(&reply["audio"]).len(), WAV_HEADER + 2 * 8120);
    assert_mentions(
        reply["subtitles"].as_str().unwrap(),
        &["WEBVTT", "--> 00:00:01.015\n&lt;x"],
    );
    let done = server
        .speak(&with(
            &request,
            json!({"stream": true, "subtitle_format": "srt"}),
        ))
        .events()
        .pop()
        .unwrap();
    assert_mentions(
        done["subtitles"].as_str().unwrap(),
        &["1\n00:00:00,000 --> ", "I use SQL.\n\n2\n"],
    );
    server
        .speak(&with(&request, json!({"stream_format": "audio"})))
        .error(400, Some("subtitle_format"));
}

#[test]
fn a_runaway_is_tried_again_only_if_nothing_fixes_its_result_and_none_of_it_was_sent() {
    for (fields, expected) in [
        (json!({}), "ab~cd"),
        (json!({"seed": 1}), "ab"),
        (json!({"max_new_tokens": 9}), "ab"),
        (json!({"input": "ab~~cd"}), "ab"),
    ] {
        let (server, _folder) = serve_toy("", "");
        let reply = server.speak(&with(&json!({"input": "ab~cd"}), fields.clone()));
        let reason = if expected == "ab" { "length" } else { "stop" };
        assert_eq!(toy_text(&reply.samples()), expected, "{fields}");
        assert_eq!(reply.header("x-finish-reason"), reason, "{fields}");
    }
    let (server, folder) = serve_toy("", "");
    let rest = server.begin(
        SPEECH,
        &json!({"input": "ab|~cd", "stream_format": "audio", "gate": folder.join("gate")}),
    );
    folder.write("gate", "");
    let cut = rest();
    assert!(cut.cut);
    assert_eq!(toy_text(&floats(&cut.body[WAV_HEADER..])), "ab|");
}

#[test]
fn a_designed_voice_is_kept_by_cloning_its_first_segment() {
    let design = Folder::checkpoint("tiny-design");
    let base = Folder::checkpoint("tiny-base");
    let config = design.write(
        "deploy.toml",
        format!(
            "models.design.checkpoint = '.'\nmodels.base.checkpoint = {:?}",
            base.path()
        ),
    );
    let server = Server::start(&["--config", &config]);
    let shared =
        json!({"seed": 4, "max_new_tokens": 15, "ignore_eos": true, "instructions": "An old man."});
    let speak = |fields: Value| server.speak(&with(&shared, fields));
    let first = speak(json!({"input": "One."}));
    // The limit cuts it short, so its words are not known to be in the clip.
    let second = speak(json!({
        "input": "Two.",
        "model": "base",
        "ref_audio": data_url(&first.body),
        "x_vector_only_mode": true,
    }));
    let expected = [first.samples(), vec![0.0; 2400], second.samples()].concat();
    for way in [Value::Null, json!("audio")] {
        let request = json!({
            "input": "One. [pause 0.1s] Two.",
            "task_type": "VoiceDesign",
            "stream_format": way,
        });
        assert!(speak(request).samples() == expected, "{way}");
    }
    let flags = [
        "--seed",
        "4",
        "--set",
        "max_new_tokens=15",
        "--set",
        "ignore_eos=true",
        "--instructions",
        "An old man.",
        "-o",
        "-",
    ];
    let said =
        succeeds(engine(&["say", "One. [pause 0.1s] Two.", "--config", &config]).args(flags));
    assert!(floats(&said[WAV_HEADER..]) == expected);
}

#[test]
fn say_goes_on_where_it_was_killed() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    let text = format!("{}.\n\nHere| it waits.\n\n{}", chapter(20), chapter(3));
    let book = folder.write("book.txt", &text);
    let out = folder.join("book.wav");
    let gate = format!("gate={}", folder.join("gate"));
    let say = || {
        let mut command = engine(&[
            "say", "--config", &config, "--file", &book, "-o", &out, "--set", &gate,
        ]);
        command
            .args(["--subtitles", &folder.join("book.srt")])
            .env("RUST_LOG", "info");
        command
    };
    let mut first = say().stderr(Stdio::null()).spawn().unwrap();
    let segments = || {
        let mut files = partial_files(&out);
        files.retain(|path| path.extension().is_some());
        files
    };
    // The second chapter's sentences are the first's again, except for its tail.
    eventually("all the other segments are done", || segments().len() == 22);
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!std::path::Path::new(&out).exists());
    std::fs::write(&segments()[0], "damaged\n").unwrap();

    folder.write("gate", "");
    let second = run(&mut say(), b"");
    assert_mentions(&second.stderr, &["resuming", "of 26 segments", "wrote"]);
    assert!(
        (2..=3).contains(&second.stderr.matches("spoken").count().saturating_sub(1)),
        "{}",
        second.stderr
    );
    assert_eq!(
        without_spaces(&toy_text(&floats(&folder.read("book.wav")[WAV_HEADER..]))).replace('_', ""),
        without_spaces(&text)
    );
    assert!(partial_files(&out).is_empty());
    let subtitles = String::from_utf8(folder.read("book.srt")).unwrap();
    assert_eq!(subtitles.matches(" --> ").count(), 26);
}

#[test]
fn say_reads_a_hard_wrapped_file_as_the_same_book() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    let text = format!("Title\n\n{}.\n\n{}", chapter(30), chapter(5));
    let wrapped = format!("\u{feff}{}", hard_wrap(&text));
    let files = [text.into_bytes(), utf16(&wrapped)];
    let [plain, saved] = files.map(|bytes| {
        succeeds(&mut engine(&[
            "say",
            "--config",
            &config,
            "--file",
            &folder.write("book.txt", bytes),
            "-o",
            &folder.join("book.mp3"),
        ]));
        folder.read("book.mp3")
    });
    assert!(plain == saved);
    let decoded = descant_audio::decode::decode(&plain, 60.0).unwrap();
    assert!(decoded.samples.len() > 4000);
}
