//! Cloning from what a request brings.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use descant_backend::Precision;
use descant_session::Engine;
use serde_json::{Value, json};

use crate::support::*;

fn cached_bytes(engine: &Engine) -> Vec<usize> {
    engine.models()[0]
        .stats()
        .map(|(_, stats)| stats.gauges.cached_bytes)
        .collect()
}

#[test]
fn eight_clips_at_once_equal_their_solo_runs_and_a_hit_equals_a_miss() {
    let checkpoint = Folder::checkpoint("tiny-base");
    // From under the codec's reach to several of the speaker encoder's windows, and in every mode.
    let request = |seed: i64| {
        let mode =
            json!({"x_vector_only_mode": seed % 4 == 3, "non_streaming_mode": seed % 2 == 1});
        with(
            &cloning(&wav(24_000, &sound(seed, 24_000 + 17_001 * seed as usize))),
            mode,
        )
    };
    let requests: Vec<_> = (0..8).map(request).collect();
    for precision in Precision::NAMES {
        let uncached = load(
            checkpoint.path(),
            &format!("precision = '{precision}'\n{UNCACHED}"),
            None,
        );
        let alone: Vec<_> = requests
            .iter()
            .map(|request| speak(&uncached, request))
            .collect();
        // An embedding reaches the audio only through the codes picked, so the two that have nothing else may agree.
        assert!(
            alone.iter().all(|audio| audio.len() == 4 * FRAME)
                && (1..7).all(|at| !alone[..at].contains(&alone[at]))
        );
        assert_eq!(cached_bytes(&uncached), [0, 0]);

        // The driver is held at its first step until every request has arrived, so that they must meet.
        let gate = Arc::new(Mutex::new(()));
        let passed = gate.clone();
        let engine = load(
            checkpoint.path(),
            &format!("precision = '{precision}'"),
            Some(Arc::new(move |_: &str, _| drop(passed.lock()))),
        );
        for round in ["missed", "hit"] {
            let closed = gate.lock();
            let replies: Vec<_> = requests
                .iter()
                .map(|request| start(&engine, request, round == "hit"))
                .collect();
            drop(closed);
            assert!(
                concurrently(replies, |reply| reply.collect().unwrap().0) == alone,
                "{precision}, {round}"
            );
        }
        assert!(
            engine.models()[0]
                .stats()
                .all(|(_, stats)| stats.counters.widest_batch > 1)
        );
    }
}

#[test]
fn a_cached_voice_runs_neither_encoder_and_decodes_no_reference_frame() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let (engine, uncached) = (
        Probed::load(checkpoint.path(), ""),
        Probed::load(checkpoint.path(), UNCACHED),
    );
    let first = cloning(&wav(24_000, &sound(1, 40 * FRAME)));
    let missed = engine.record(&first);
    assert_eq!(
        ["ref_codes", "codes"].map(|label| missed[label].len()),
        [40, 44]
    );
    // Only the last reference frames go through the costly convolutions, each as four rows.
    assert!(missed["dec_upsampled"].len() <= 4 * (11 + 4) && missed.contains_key("mel"));

    let second = with(&first, json!({"input": "Quite another text."}));
    let (hit, plain) = (engine.record(&second), uncached.record(&second));
    assert!(
        ["mel", "speaker_embedding", "ref_conv", "ref_codes"]
            .iter()
            .all(|label| !hit.contains_key(*label))
    );
    assert_eq!(hit["codes"], plain["codes"][40..]);
    // The prompt's head and the transcript are not computed again.
    assert!(hit["talker_input"].len() + 15 < plain["talker_input"].len());

    for change in [
        json!({"ref_text": "The tea is there."}),
        json!({"language": "English"}),
        json!({"non_streaming_mode": true}),
    ] {
        let changed = with(&first, change);
        assert_eq!(
            engine.record(&changed)["hidden"],
            uncached.record(&changed)["hidden"]
        );
    }
}

#[test]
fn the_cache_stays_within_its_budget_and_leaves_no_lane_behind() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let engine = load(
        checkpoint.path(),
        "stages = { talker.cache_memory = '300 kB', code2wav.cache_memory = '300 kB' }",
        None,
    );
    let request = |seed| cloning(&wav(24_000, &sound(seed, 30_000)));
    let first = speak(&engine, &request(0));
    for seed in 1..12 {
        drop(start(&engine, &request(seed + 20), true));
        speak(&engine, &request(seed));
        assert!(
            cached_bytes(&engine)
                .iter()
                .all(|bytes| (1..=300_000).contains(bytes))
        );
    }
    assert!(speak(&engine, &request(0)) == first);
    eventually("only the cache holds pages", || {
        engine.models()[0].stats().all(|(_, stats)| {
            stats.gauges.running + stats.gauges.lanes == 0 && stats.gauges.pages < 20
        })
    });
}

#[test]
fn the_speaker_encoders_windows_join_without_a_seam() {
    // The stored answer is from one pass in f64, by an implementation that gives the publisher's on the short clips.
    let expected: Vec<f32> = serde_json::from_slice(
        &std::fs::read(fixture("vectors/long-clip-embedding.json")).unwrap(),
    )
    .unwrap();
    let pcm = ["a", "b"].map(|name| {
        std::fs::read(fixture(&format!("media/voice-{name}.wav")))
            .unwrap()
            .split_off(44)
    });
    let (clip, checkpoint) = (
        wav_around(&pcm.concat().repeat(3)),
        Folder::checkpoint("tiny-base"),
    );
    let made = Probed::load(checkpoint.path(), "precision = 'f32'").record(&cloning(&clip));
    assert!(made["mel"].len() > 2 * 256 && snr(&expected, &made["speaker_embedding"][0]) > 100.0);
}

#[test]
fn a_long_clip_is_encoded_between_a_playing_streams_frames() {
    let (checkpoint, order) = (
        Folder::checkpoint("tiny-base"),
        Arc::<Mutex<Vec<(String, usize)>>>::default(),
    );
    let seen = order.clone();
    let tap = move |label: &str, rows: plugin_api::Rows| {
        seen.lock().unwrap().push((label.into(), rows.len()))
    };
    let engine = load(checkpoint.path(), "", Some(Arc::new(tap)));
    speak(&engine, &cloning(&wav(24_000, &sound(1, 29 * 24_000))));
    // The scheduler chooses again after each call, so no stream waits for more than one of these.
    let longest = |name: &str| {
        order
            .lock()
            .unwrap()
            .iter()
            .filter(|(label, _)| label == name)
            .map(|(_, rows)| *rows)
            .max()
            .unwrap()
    };
    assert_eq!(
        ["mel", "ref_conv", "talker_input", "dec_upsampled"].map(longest),
        [260, 16, 64, 32]
    );
}

/// With a folder `clips` and a loopback server that requests may name.
struct Site {
    server: Server,
    folder: Folder,
    clip_url: String,
}

fn site(clip: &[u8]) -> Site {
    let (folder, listener) = (
        Folder::checkpoint("tiny-base"),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (host, head) = (
        listener.local_addr().unwrap(),
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", clip.len()),
    );
    let answer = [head.as_bytes(), clip].concat();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client
                .read(&mut [0; 4096])
                .and_then(|_| client.write_all(&answer));
        }
    });
    ["clips/a clip.mp3", "elsewhere.wav"]
        .iter()
        .for_each(|name| _ = folder.write(name, clip));
    let server = format!(
        "[server]\nallowed_media_dirs = ['clips']\nallowed_media_hosts = ['{host}']\nmax_media_size = '2 MB'"
    );
    let config = folder.write(
        "deploy.toml",
        format!("{server}\n[models.tts]\ncheckpoint = '.'"),
    );
    Site {
        server: Server::start(&["--config", &config]),
        folder,
        clip_url: format!("http://{host}/clip"),
    }
}

/// The same samples as 32-bit floats, in two channels.
/// The header of 16-bit mono at 24 kHz, and these bytes.
fn wav_around(data: &[u8]) -> Vec<u8> {
    [
        &descant_audio::wav_file(24_000, &vec![0.0; data.len() / 2])[..44],
        data,
    ]
    .concat()
}

fn float_stereo(pcm_wav: &[u8]) -> Vec<u8> {
    let samples = pcm_wav[44..]
        .as_chunks()
        .0
        .iter()
        .map(|&raw| (f32::from(i16::from_le_bytes(raw)) / 32768.0).to_le_bytes());
    let data: Vec<_> = samples.flat_map(|sample| [sample; 2]).flatten().collect();
    let mut file = wav_around(&data);
    (file[20], file[22], file[32], file[34]) = (3, 2, 8, 32);
    file[28..32].copy_from_slice(&192_000u32.to_le_bytes());
    file
}

#[test]
fn every_way_of_bringing_the_same_samples_gives_the_same_speech() {
    let clip = wav(24_000, &sound(2, 30_000));
    let (
        Site {
            server,
            folder,
            clip_url,
        },
        request,
    ) = (site(&clip), cloning(&clip));
    let expected = server.speak(&request).samples();
    let bare = BASE64_STANDARD.encode(&clip);
    for source in [
        &bare,
        &data_url(&float_stereo(&clip)),
        &clip_url,
        &format!("file://{}/clips/a%20clip.mp3", folder.path()),
    ] {
        assert!(
            server
                .speak(&with(&request, json!({"ref_audio": source})))
                .samples()
                == expected,
            "{source:.60}"
        );
    }
    let listed = json!({"ref_audio": null, "ref_text": "", "voice": "alloy",
                        "references": [{"audio_path": bare, "text": request["ref_text"]}]});
    assert!(server.speak(&with(&request, listed)).samples() == expected);

    let flags = [
        "say",
        "Tea there?",
        "--model",
        folder.path(),
        "--ref-audio",
        &folder.join("elsewhere.wav"),
        "-o",
        "-",
    ];
    let mut say = engine(&flags);
    say.args(["--ref-text", request["ref_text"].as_str().unwrap()])
        .args("--seed 5 --set max_new_tokens=4 --set ignore_eos=true".split(' '));
    assert!(succeeds(&mut say) == wav(24_000, &expected));
    #[cfg(unix)]
    {
        let piped = say
            .get_args()
            .map(|flag| flag.to_str().unwrap())
            .map(|flag| {
                if flag.ends_with(".wav") {
                    "/dev/stdin"
                } else {
                    flag
                }
            });
        assert!(
            run(&mut engine(&piped.collect::<Vec<_>>()), &clip).stdout == wav(24_000, &expected)
        );
    }

    for name in [
        "sweep.m4a",
        "sweep.mp3",
        "sweep.webm",
        "sweep.ogg",
        "sweep.opus",
        "sweep.flac",
    ] {
        let file =
            std::fs::read(repository().join("engine/crates/audio/fixtures").join(name)).unwrap();
        assert_eq!(
            server.speak(&cloning(&file)).samples().len(),
            4 * FRAME,
            "{name}"
        );
    }
}

#[test]
fn a_bad_reference_is_a_400_that_names_the_field_and_the_limit() {
    let clip = wav(24_000, &sound(2, 30_000));
    let (Site { server, folder, .. }, good) = (site(&clip), cloning(&clip));
    let expected = server.speak(&good);
    let with_clip = |clip: &[u8]| json!({"ref_audio": data_url(clip)});
    let embedding = |values: Value| json!({"ref_audio": null, "speaker_embedding": values});
    for (change, field, hint) in [
        (
            json!({"ref_audio": "data:audio/wav;base64,"}),
            "ref_audio",
            "empty",
        ),
        (with_clip(&clip[..55_000]), "ref_audio", "cut"),
        (
            with_clip(&wav(24_000, &sound(1, 23_999))),
            "ref_audio",
            "0.999 s, and the least is 1 s",
        ),
        (
            with_clip(&wav(8_000, &sound(1, 31 * 8_000))),
            "ref_audio",
            "30 s",
        ),
        (with_clip(&vec![7; 2_000_001]), "ref_audio", "limit"),
        (with_clip(b"<html>Not found</html>"), "ref_audio", "WAV"),
        (json!({"ref_audio": 7}), "ref_audio", "a string"),
        (
            json!({"ref_audio": format!("file://{}/clips/../elsewhere.wav", folder.path())}),
            "ref_audio",
            "allowed_media_dirs",
        ),
        (
            json!({"ref_audio": format!("http://{}/health", server.address)}),
            "ref_audio",
            "allowed_media_hosts",
        ),
        (json!({"ref_audio": null}), "ref_audio", "missing"),
        (json!({"ref_text": " "}), "ref_text", "x_vector_only_mode"),
        (json!({"ref_text": "a".repeat(9_000)}), "ref_text", "8192"),
        (
            json!({"references": [{"audio_path": good["ref_audio"]}]}),
            "references",
            "takes 1",
        ),
        (
            json!({"references": ["clip.wav"]}),
            "references",
            "audio_path",
        ),
        (embedding(json!([0.5, 1])), "speaker_embedding", "takes 96"),
        (
            embedding(json!(vec![1e39; 96])),
            "speaker_embedding",
            "finite",
        ),
        (
            embedding(json!("[1, 2]")),
            "speaker_embedding",
            "list of numbers",
        ),
        (
            json!({"speaker_embedding": vec![0.5; 96]}),
            "speaker_embedding",
            "clip",
        ),
        (json!({"task_type": "CustomVoice"}), "task_type", "Base"),
        (
            json!({"ref_audio": null, "voice": "ada"}),
            "voice",
            "default",
        ),
    ] {
        assert_mentions(
            &server.speak(&with(&good, change)).error(400, Some(field)),
            &[hint],
        );
    }
    assert!(server.speak(&good).body == expected.body && expected.header("x-warning").is_empty());

    let terse = server.speak(&with(&good, json!({"ref_text": "Hi"})));
    assert_mentions(terse.header("x-warning"), &["2 characters for 1.2 s"]);
    assert_mentions(&server.log(), &["WARN", "2 characters"]);
}

#[test]
fn a_text_that_is_known_is_all_in_the_prompt() {
    let (server, _checkpoint) = crate::http::serve("tiny-base");
    let request = cloning(&wav(24_000, &sound(1, 24_000)));
    let laid_out = |is_whole: bool| {
        server
            .speak(&with(&request, json!({"non_streaming_mode": is_whole})))
            .samples()
    };
    let by_default = server.speak(&request).samples();
    assert!(by_default == laid_out(true) && by_default != laid_out(false));
}
