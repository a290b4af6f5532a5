//! Requests, on a stand-in voice whose samples spell out the inputs that its network was given.

use serde_json::{Map, Value, json};

use super::{LOW, folder_with};
use crate::support::*;

/// A sign's id is its place here.
const SIGNS: &str = "_^$ .,!?ˈˌːabdefhijklmnopstuvwzæðŋɐɑɒɔəɚɛɜɡɪɹɾʃʊʌʒθᵻ";
/// The network divides by it, so that every sample is in range.
const FULL_SCALE: f32 = 128.0;
/// The default of 0.2 s, at 1 kHz.
const SILENCE: [f32; 200] = [0.0; 200];

fn varint(value: usize) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 128], varint(value >> 7)].concat()
    }
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn message(field: usize, parts: &[Vec<u8>]) -> Vec<u8> {
    [
        varint(field << 3 | 2),
        varint(parts.concat().len()),
        parts.concat(),
    ]
    .concat()
}

fn string(field: usize, text: &str) -> Vec<u8> {
    message(field, &[text.into()])
}

/// Joins its inputs into one row. The numbers are those of onnx.proto.
fn network(has_speakers: bool) -> Vec<u8> {
    let (float, long) = (1, 7);
    let inputs = [
        ("input", long),
        ("input_lengths", long),
        ("scales", float),
        ("sid", long),
    ];
    let inputs = &inputs[..3 + usize::from(has_speakers)];
    let value = |field, name: &str, kind| {
        message(
            field,
            &[
                string(1, name),
                message(2, &[message(1, &[number(1, kind)])]),
            ],
        )
    };
    let int = |name: &str, value| message(5, &[string(1, name), number(3, value), number(20, 2)]);
    let node = |op: &str, from: &[String], to: &str, attribute| {
        message(
            1,
            &[
                from.iter().flat_map(|name| string(1, name)).collect(),
                string(2, to),
                string(4, op),
                attribute,
            ],
        )
    };
    let divisor = message(
        5,
        &[
            number(2, float),
            string(8, "divisor"),
            message(9, &[FULL_SCALE.to_le_bytes().into()]),
        ],
    );
    let (mut graph, mut rows) = (
        vec![string(2, "echo"), divisor, value(12, "output", float)],
        Vec::new(),
    );
    for &(name, kind) in inputs {
        let (cast, row) = (format!("{name}_cast"), format!("{name}_row"));
        graph.extend([
            value(11, name, kind),
            node("Cast", &[name.into()], &cast, int("to", float)),
        ]);
        graph.push(node("Flatten", &[cast], &row, int("axis", 0)));
        rows.push(row);
    }
    graph.push(node("Concat", &rows, "joined", int("axis", 1)));
    graph.push(node(
        "Div",
        &["joined".into(), "divisor".into()],
        "output",
        Vec::new(),
    ));
    [
        number(1, 8),
        message(7, &graph),
        message(8, &[number(2, 14)]),
    ]
    .concat()
}

fn voice(language: &str, speakers: Value) -> Folder {
    let ids: Map<_, _> = SIGNS
        .chars()
        .enumerate()
        .map(|(id, sign)| (String::from(sign), json!([id])))
        .collect();
    let count = speakers.as_object().unwrap().len().max(1);
    let config = json!({
        "audio": {"sample_rate": 1000},
        "espeak": {"voice": language},
        "inference": {"noise_scale": 0.5, "length_scale": 1, "noise_w": 0.25},
        "phoneme_id_map": ids,
        "num_speakers": count,
        "speaker_id_map": speakers,
    });
    let folder = Folder::empty();
    folder.write("echo.onnx", network(count > 1));
    folder.write("echo.onnx.json", config.to_string());
    folder
}

/// The samples for one sentence. `settings` are the three scales, and any speaker's id.
fn echo_with(phonemes: &str, settings: &[f32]) -> Vec<f32> {
    let id = |sign| SIGNS.chars().position(|known| known == sign).unwrap() as f32;
    let mut values: Vec<_> = format!("^{phonemes}")
        .chars()
        .flat_map(|sign| [id(sign), id('_')])
        .collect();
    values.push(id('$'));
    values.push(values.len() as f32);
    values
        .iter()
        .chain(settings)
        .map(|value| value / FULL_SCALE)
        .collect()
}

fn echo(phonemes: &str) -> Vec<f32> {
    echo_with(phonemes, &[0.5, 1.0, 0.25])
}

#[test]
fn phonemes_scales_and_speakers_reach_the_network() {
    let folder = voice("en-us", json!({"ann": 0, "bob": 1}));
    let engine = load(folder.path(), "options.noise_w = 0.75", None);
    assert_eq!(
        speak(&engine, &json!({"input": "2 cats!"})),
        echo_with("tˈuː kˈæts!", &[0.5, 1.0, 0.75, 0.0])
    );
    let request =
        json!({"input": "Go", "voice": "bob", "noise_scale": 0, "length_scale": 3, "speed": 2});
    assert_eq!(
        speak(&engine, &request),
        echo_with("ɡˈoʊ", &[0.0, 1.5, 0.75, 1.0])
    );
}

#[test]
fn a_sentence_is_spoken_before_the_text_ends() {
    let folder = voice("en", json!({}));
    let engine = load(folder.path(), "", None);
    let (mut reply, live) = start_live(&engine, &engine.models()[0], &json!({"input": "Go. St"}));
    assert!(matches!(reply.wait().unwrap(), Event::Audio(samples) if samples == echo("ɡˈəʊ.")));
    live.push("op!".into());
    drop(live);
    assert_eq!(
        reply.collect().unwrap().0,
        [SILENCE.to_vec(), echo("stˈɒp!")].concat()
    );
    assert_drains(&engine);
}

#[test]
fn a_limit_cuts_the_speech_or_repeats_it() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let say = |input: &str, more| {
        server.speak(&with(&json!({"input": input, "sentence_silence": 0}), more))
    };
    let (cut, whole) = (
        say(&"Go. ".repeat(9), json!({"max_new_tokens": 1})),
        say("Go.", json!({"max_new_tokens": 1})),
    );
    assert_eq!(
        (cut.header("x-finish-reason"), cut.samples().len()),
        ("length", 80)
    );
    assert_eq!(
        (whole.header("x-finish-reason"), whole.samples().len()),
        ("stop", echo("ɡˈəʊ.").len())
    );
    assert_eq!(
        say("Go.", json!({"max_new_tokens": 1, "ignore_eos": true})).samples(),
        cut.samples()
    );
    say("Go.", json!({"max_new_tokens": 7501, "ignore_eos": true}))
        .error(400, Some("max_new_tokens"));
}

#[test]
fn what_cannot_be_pronounced_is_skipped_or_refused() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let say = |input: &str| server.speak(&json!({"input": input}));
    assert_mentions(&say("你好。").error(400, Some("input")), &["pronounce"]);
    let one_word = say("Go to Αθήνα now.");
    assert_eq!(one_word.samples(), say("Go to now.").samples());
    assert_mentions(one_word.header("x-warning"), &["skipped \"%CE%91%CE%B8"]);
    let clean = say("\"Don't go,\" I said. The cafe is shut.").samples();
    assert_eq!(
        say("“Don’t\u{a0}go,” I said.\r\n\r\n你好。The café 😀 is\r\nshut.").samples(),
        clean
    );
}

#[test]
fn another_language_needs_espeak() {
    let folder = voice("de", json!({}));
    let complaint =
        fails(engine(&["say", "Hallo", "--model", folder.path()]).env("PATH", folder.path()));
    assert_mentions(&complaint, &["`de`", "espeak-ng", "PATH"]);
}

#[test]
fn espeak_reads_another_language() {
    let version = std::process::Command::new("espeak-ng")
        .arg("--version")
        .output()
        .ok();
    let Some(_) = needs(version, "espeak-ng") else {
        return;
    };
    let folder = voice("de", json!({}));
    assert_eq!(
        speak(
            &load(folder.path(), "", None),
            &json!({"input": "Kuh, Kuh!"})
        ),
        echo("kˈuː, kˈuː!")
    );
}

#[test]
fn a_paragraph_that_cannot_be_pronounced_is_skipped_and_reported() {
    let folder = folder_with(&[LOW]);
    let book = Kit("piper").path("foreign-paragraph.txt");
    let text = std::fs::read_to_string(&book).unwrap();
    let server = Server::start(&["--model", folder.path()]);
    let done = server
        .speak(&json!({"input": text, "stream": true, "subtitle_format": "srt"}))
        .events()
        .pop()
        .unwrap();
    assert_eq!(
        done["warnings"],
        json!(["skipped \"Γνῶθι σεαυτόν.\": the voice cannot pronounce it"])
    );
    assert_eq!(done["segments"].as_array().unwrap().len(), 10);

    let output = folder.join("book.wav");
    let said = run(
        &mut engine(&[
            "say",
            "--model",
            folder.path(),
            "--file",
            book.to_str().unwrap(),
            "-o",
            &output,
        ]),
        b"",
    );
    assert_mentions(&said.stderr, &["warning: skipped \"Γνῶθι", "wrote"]);
}

#[test]
fn slower_speech_on_onnx_is_made_in_shorter_runs() {
    let folder = voice("en", json!({}));
    let engine = load(folder.path(), "", None);
    // Each run's output ends with the number of its ids, and then the three scales.
    let longest_run = |speed: f32| {
        let mut reply = start(
            &engine,
            &json!({"input": "7".repeat(70), "speed": speed}),
            false,
        );
        let mut longest = 0;
        while let Event::Audio(samples) = reply.wait().unwrap() {
            longest = longest.max((samples[samples.len() - 4] * FULL_SCALE) as usize);
        }
        longest
    };
    assert!((500..=603).contains(&longest_run(1.0)));
    assert!((100..=153).contains(&longest_run(0.25)));
}

#[test]
fn the_silence_between_sentences_is_also_that_between_segments() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let request =
        json!({"input": "Go. Stop.", "sentence_silence": 1, "length_scale": 2, "speed": 0.25});
    let whole = server.speak(&request).samples();
    assert_eq!(
        whole,
        server
            .speak(&with(&request, json!({"split_granularity": "sentence"})))
            .samples()
    );
    assert_eq!(
        whole[whole.len() - 2] * FULL_SCALE,
        8.0,
        "both ways to slow a voice apply"
    );
}
