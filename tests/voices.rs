//! Stored voices.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

const TRANSCRIPT: &str = "The gulls follow it.";

fn clip() -> Vec<u8> {
    std::fs::read(fixture("media/voice-b.wav")).unwrap()
}

fn serve(checkpoint: &Folder, voices: &str) -> Server {
    Server::start(&[
        "--model",
        checkpoint.path(),
        "--precision",
        "f32",
        "--voices-dir",
        voices,
    ])
}

/// Checks that the stored case `name` gives its audio with `voice` in place of its reference.
#[track_caller]
fn assert_speaks_as(server: &Server, voice: Value, name: &str) {
    let case = case(name, "tiny-base");
    let named = json!({"voice": voice, "ref_audio": null, "ref_text": null,
                       "x_vector_only_mode": null, "speaker_embedding": null});
    let snr = snr(
        &case.stored["audio"].values,
        &server.speak(&with(&case.request, named)).samples(),
    );
    assert!(snr >= case.min_snr_db, "{name}: {snr:.1} dB");
}

fn names(server: &Server) -> Value {
    server.get(VOICES).json()["voices"].take()
}

#[test]
fn a_voice_is_added_used_and_removed_through_any_process_that_shares_the_folder() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let custom = Folder::checkpoint("tiny-custom");
    let folder = checkpoint.join("new/voices");
    let one = serve(&checkpoint, &folder);
    let other = serve(&checkpoint, &folder);
    let cannot_clone = serve(&custom, &folder);
    let parts: [(_, &[u8]); 4] = [
        ("name", "Zoë 2".as_bytes()),
        ("consent", b"c1"),
        ("ref_text", TRANSCRIPT.as_bytes()),
        ("audio_sample", &clip()),
    ];
    let added = one.upload(&parts).json();
    assert_eq!(added["success"], json!(true));
    assert_eq!(added["id"], json!("Zoë 2"));
    assert_eq!(added["object"], json!("audio.voice"));
    assert_speaks_as(&other, json!({"id": "ZOË 2"}), "icl-long-text");
    let listed = other.get(VOICES).json();
    assert_eq!(listed["voices"], json!(["Zoë 2", "default"]));
    assert_eq!(listed["uploaded_voices"], json!([added["voice"]]));
    let voice = &added["voice"];
    assert_eq!(voice["consent"], "c1");
    assert_eq!(voice["mime_type"], "audio/wav");
    assert_eq!(voice["file_size"], clip().len());
    assert_eq!(voice["ref_text"], TRANSCRIPT);

    let embedding = case("embedding", "tiny-base").request["speaker_embedding"].to_string();
    let given = other.upload(&[
        ("name", b"given"),
        ("speaker_embedding", embedding.as_bytes()),
    ]);
    assert_eq!(given.json()["voice"]["embedding_dim"], 96);
    assert_speaks_as(&one, json!("given"), "embedding");

    // With no transcript the model clones from the embedding alone.
    succeeds(&mut engine(&[
        "voices",
        "add",
        "zoë 2",
        fixture("media/voice-b.wav").to_str().unwrap(),
        "--voices-dir",
        &folder,
    ]));
    assert_speaks_as(&one, json!("Zoë 2"), "xvector");
    let lines = succeeds(&mut engine(&["voices", "list", "--voices-dir", &folder]));
    assert_eq!(
        String::from_utf8(lines).unwrap(),
        "given\tembedding\tno transcript\nzoë 2\taudio/wav\tno transcript\n"
    );
    let error = cannot_clone
        .speak(&json!({"input": "Hi", "voice": "given"}))
        .error(400, Some("voice"));
    assert_mentions(&error, &["cannot clone"]);
    let error = cannot_clone
        .upload(&[("name", b"Ada"), ("audio_sample", &clip())])
        .error(400, Some("name"));
    assert_mentions(&error, &["built-in"]);

    let deleted = one.delete(&format!("{VOICES}/Zo%C3%AB%202")).json();
    assert_eq!(deleted["success"], true);
    assert_eq!(deleted["deleted"], true);
    succeeds(&mut engine(&[
        "voices",
        "remove",
        "GIVEN",
        "--voices-dir",
        &folder,
    ]));
    assert_eq!(names(&other), json!(["default"]));
    other
        .speak(&json!({"input": "Hi", "voice": "given"}))
        .error(400, Some("voice"));
    other.delete(&format!("{VOICES}/given")).error(404, None);
    let error = fails(&mut engine(&[
        "voices",
        "remove",
        "given",
        "--voices-dir",
        &folder,
    ]));
    assert_mentions(&error, &["no voice"]);
}

#[test]
fn a_refused_or_broken_upload_leaves_the_old_voice_whole_and_no_name_leaves_the_folder() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let server = serve(&checkpoint, &checkpoint.join("voices"));
    let clip = clip();
    let outside = checkpoint.write("outside.voice", "");
    let added = server.upload(&[
        ("name", b"gulls"),
        ("ref_text", TRANSCRIPT.as_bytes()),
        ("audio_sample", &clip),
    ]);
    assert_eq!(added.status, 200);
    let stored = checkpoint.read("voices/gulls.voice");

    let short = wav(24_000, &sound(1, 12_000));
    for (part, field, hint) in [
        (("audio_sample", &clip[..49_000]), "audio_sample", "cut"),
        (("audio_sample", b""), "audio_sample", "empty"),
        (("audio_sample", &short), "audio_sample", "least is 1 s"),
        (
            ("speaker_embedding", b"[1, 2]"),
            "speaker_embedding",
            "takes 96",
        ),
        (("speaker_embedding", b"one"), "speaker_embedding", "JSON"),
        (("consent", b"only"), "audio_sample", "missing"),
    ] {
        let error = server
            .upload(&[("name", b"gulls"), part])
            .error(400, Some(field));
        assert_mentions(&error, &[hint]);
    }
    for name in [
        "../outside",
        "..",
        "/tmp/x",
        "a\\b",
        "a\nb",
        " ",
        "Default",
        &"n".repeat(81),
    ] {
        server
            .upload(&[("name", name.as_bytes()), ("audio_sample", &clip)])
            .error(400, Some("name"));
    }
    server
        .delete(&format!("{VOICES}/..%2Foutside"))
        .error(404, None);
    server
        .delete(&format!("{VOICES}/%ff"))
        .error(400, Some("name"));
    assert_mentions(&server.post(VOICES, b"{}").error(400, None), &["multipart"]);

    let body = form(&[
        ("name", b"gulls"),
        ("audio_sample", &wav(24_000, &sound(1, 90_000))),
    ]);
    let head = format!(
        "POST {VOICES} HTTP/1.1\r\n\
         Host: x\r\n\
         Content-Type: multipart/form-data; boundary=cut-here\r\n\
         Content-Length: {}\r\n\
         \r\n",
        body.len()
    );
    std::net::TcpStream::connect(&server.address)
        .unwrap()
        .write_all(&[head.as_bytes(), &body[..body.len() - 100]].concat())
        .unwrap();

    assert_speaks_as(&server, json!("gulls"), "icl-long-text");
    assert!(checkpoint.read("voices/gulls.voice") == stored);
    assert!(std::fs::exists(outside).unwrap());
    assert_eq!(
        std::fs::read_dir(checkpoint.join("voices"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn a_writer_that_is_killed_at_any_moment_leaves_a_whole_voice() {
    let folder = Folder::empty();
    let clips = [1, 2].map(|seed| wav(48_000, &sound(seed, 20 * 48_000)));
    let add = |at: usize| {
        engine(&[
            "voices",
            "add",
            "v",
            &folder.write(&format!("{at}.wav"), &clips[at]),
            "--voices-dir",
            folder.path(),
        ])
    };
    let store = descant_session::voices::Store::new(folder.path().into());
    let start = std::time::Instant::now();
    succeeds(&mut add(0));
    let usual = start.elapsed();
    for round in 0..30 {
        let mut writer = add(round % 2)
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let deadline = std::time::Instant::now() + usual * round as u32 / 20;
        while std::time::Instant::now() < deadline {
            assert!(clips.contains(&store.get("v").unwrap().unwrap().1));
        }
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert!(clips.contains(&store.get("v").unwrap().unwrap().1));
        assert_eq!(store.list().unwrap().len(), 1);
    }
}

#[test]
fn a_file_of_format_1_opens_and_a_damaged_or_newer_one_is_named() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let header = r#"{"name":"Gulls","created_at":1798192800,"consent":null,
        "transcript":"The gulls follow it.",
        "description":null,"media_type":"audio/wav","clip_bytes":50266,
        "clip_sha256":"92e6d2bf06ecb137c8756eeaf6370f0cb88bc7b77dce8981069547e1f4752300",
        "embedding":[]}"#;
    let file = |version, name: &str| {
        let header = header.replace('\n', "").replace("Gulls", name);
        let mut bytes = format!("descant-voice {version}\n{header}\n").into_bytes();
        bytes.extend(clip());
        bytes
    };
    checkpoint.write("voices/gulls.voice", file(1, "Gulls"));
    checkpoint.write("voices/newer.voice", file(2, "newer"));
    checkpoint.write("voices/cut.voice", &file(1, "cut")[..40_000]);
    checkpoint.write("voices/notes.txt", "");

    let server = serve(&checkpoint, &checkpoint.join("voices"));
    assert_speaks_as(&server, json!("gulls"), "icl-long-text");
    assert_eq!(names(&server), json!(["cut", "Gulls", "default"]));
    let error = server
        .speak(&json!({"input": "Hi", "voice": "newer"}))
        .error(500, None);
    assert_mentions(&error, &["newer engine"]);
    let error = server
        .speak(&json!({"input": "Hi", "voice": "cut"}))
        .error(500, None);
    assert_mentions(&error, &["\"cut\"", "damaged"]);
}

#[test]
fn a_folder_of_vllm_omnis_voices_loads_as_it_is() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let kit = fixture("media/voices");
    let server = serve(&checkpoint, kit.to_str().unwrap());
    assert_speaks_as(&server, json!("plain"), "xvector");
    assert_speaks_as(&server, json!("Gulls"), "icl-long-text");

    checkpoint.write(
        "theirs/good.safetensors",
        std::fs::read(kit.join("gulls-icl.safetensors")).unwrap(),
    );
    let voices = json!({
        "good": {"mode": "icl", "ref_text": "Not this."},
        "untold": {"file": "good.safetensors", "mode": "icl"},
        "away": {"filename": "../model.safetensors"},
        "absent": {},
        "odd": 7,
    });
    checkpoint.write(
        "theirs/custom_voice_manifest.json",
        json!({"model_type": "qwen3_tts", "voices": voices}).to_string(),
    );
    let settings = "server.custom_voice_dir = 'theirs'\n\
     [models.tts]\n\
     checkpoint = '.'\n\
     precision = 'f32'\n\
     options.voice = 'good'";
    let server = Server::start(&["--config", &checkpoint.write("deploy.toml", settings)]);
    assert_eq!(names(&server), json!(["good", "default"]));
    assert_mentions(
        &server.log(),
        &[
            "no ref_text",
            "outside the folder",
            "absent.safetensors",
            "\"odd\"",
        ],
    );
    // The request's own transcript wins, and with no name it gets the deployment's voice.
    let case = case("icl-long-text", "tiny-base");
    let reply = server.speak(&with(&case.request, json!({"ref_audio": null})));
    assert!(snr(&case.stored["audio"].values, &reply.samples()) > 50.0);
}

#[test]
fn a_designed_voice_is_kept_as_its_sample() {
    let design = Folder::checkpoint("tiny-design");
    let base = Folder::checkpoint("tiny-base");
    let config = design.write(
        "deploy.toml",
        "server.voices_dir = 'voices'\n[models.tts]\ncheckpoint = '.'\noptions.min_tokens = 15",
    );
    let text = ["--config", &config, "--seed", "4"];
    succeeds(
        engine(&[
            "voices",
            "add",
            "calm",
            "--describe",
            "A calm voice.",
            "--ref-text",
            TRANSCRIPT,
        ])
        .args(text),
    );
    let sample = succeeds(
        engine(&[
            "say",
            TRANSCRIPT,
            "--instructions",
            "A calm voice.",
            "-o",
            "-",
        ])
        .args(text),
    );

    let by_name = succeeds(&mut say_hello(&[
        "--model",
        base.path(),
        "--voice",
        "calm",
        "--voices-dir",
        &design.join("voices"),
    ]));
    let by_clip = succeeds(&mut say_hello(&[
        "--model",
        base.path(),
        "--ref-audio",
        &base.write("s.wav", sample),
        "--ref-text",
        TRANSCRIPT,
    ]));
    assert!(by_name == by_clip);
    let refused = fails(&mut engine(&[
        "voices",
        "add",
        "calm",
        "--describe",
        "Loud.",
        "--model",
        base.path(),
        "--voices-dir",
        base.path(),
    ]));
    assert_mentions(&refused, &["cannot design", "VoiceDesign"]);
}

#[test]
fn silence_is_no_voice() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let server = serve(&checkpoint, &checkpoint.join("voices"));
    let dither: Vec<_> = (0..48_000)
        .map(|at| (at % 3 - 1) as f32 / 32768.0)
        .collect();
    for samples in [vec![0.0; 48_000], vec![0.25; 48_000], dither] {
        let clip = wav(24_000, &samples);
        let stored = server.upload(&[("name", b"mute"), ("audio_sample", &clip)]);
        assert_mentions(&stored.error(400, Some("audio_sample")), &["silent"]);
        let error = server.speak(&cloning(&clip)).error(400, Some("ref_audio"));
        assert_mentions(&error, &["silent"]);
    }
    let quiet: Vec<_> = sound(1, 48_000)
        .iter()
        .map(|sample| sample / 100.0)
        .collect();
    assert_eq!(
        server
            .upload(&[("name", b"quiet"), ("audio_sample", &wav(24_000, &quiet))])
            .status,
        200
    );
}

#[test]
fn an_accent_names_one_voice_however_it_is_typed_and_old_pairs_both_open() {
    let composed = "Ren\u{e9}";
    let decomposed = "Rene\u{301}";
    let checkpoint = Folder::checkpoint("tiny-base");
    let server = serve(&checkpoint, &checkpoint.join("voices"));
    let store = |name: &str, seed| {
        let clip = wav(24_000, &sound(seed, 24_000));
        assert_eq!(
            server
                .upload(&[("name", name.as_bytes()), ("audio_sample", &clip)])
                .status,
            200
        );
    };
    let audio = |name: &str| {
        server
            .speak(&with(&crate::http::hello(), json!({"voice": name})))
            .samples()
    };
    store(decomposed, 1);
    let first = audio(decomposed);
    let first_file = checkpoint.read("voices/rene%cc%81.voice");
    assert!(audio(composed) == first);
    store(composed, 2);
    let second = audio(composed);
    assert!(second != first);
    assert!(audio(decomposed) == second);
    assert!(names(&server) == json!([composed, "default"]));

    // An earlier release kept a file for each spelling.
    checkpoint.write("voices/rene%cc%81.voice", first_file);
    assert!(audio(decomposed) == first);
    assert!(audio(composed) == second);
}
