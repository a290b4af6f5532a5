//! Cloning from what a request brings.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use descant_backend::Precision;
use descant_session::Engine;
use serde_json::{Value, json};

use crate::http::WAV_HEADER;
use crate::support::*;

/// The bytes that each stage of the first model holds in its cache.
fn cached_bytes(engine: &Engine) -> Vec<usize> {
    engine.models()[0]
        .stats()
        .map(|(_, stats)| stats.gauges.cached_bytes)
        .collect()
}

#[test]
fn eight_clips_at_once_equal_their_solo_runs_and_a_hit_equals_a_miss() {
    let checkpoint = Folder::checkpoint("tiny-base");
    // The clips range from shorter than the codec's receptive field to several of the speaker
    // encoder's windows, and the requests cover every mode.
    let request = |seed: i64| {
        let mode =
            json!({"x_vector_only_mode": seed % 4 == 3, "non_streaming_mode": seed % 2 == 1});
        let samples = sound(seed, 24_000 + 17_001 * seed as usize);
        with(&cloning(&wav(24_000, &samples)), mode)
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
        for audio in &alone {
            assert_eq!(audio.len(), 4 * FRAME);
        }
        // An embedding reaches the audio only through the codes picked, so requests 3 and 7, which
        // bring only an embedding, may agree.
        for index in 1..7 {
            assert!(!alone[..index].contains(&alone[index]), "request {index}");
        }
        assert_eq!(cached_bytes(&uncached), [0, 0]);

        // The driver is held at its first step until every request has arrived, so that they must
        // meet.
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
            let together = concurrently(replies, |reply| reply.collect().unwrap().0);
            assert!(together == alone, "{precision}, {round}");
        }
        for (_, stats) in engine.models()[0].stats() {
            assert!(stats.counters.widest_batch > 1, "nothing was batched");
        }
    }
}

#[test]
fn a_cached_voice_runs_neither_encoder_and_decodes_no_reference_frame() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let engine = Probed::load(checkpoint.path(), "");
    let uncached = Probed::load(checkpoint.path(), UNCACHED);
    let first = cloning(&wav(24_000, &sound(1, 40 * FRAME)));
    let missed = engine.record(&first);
    assert_eq!(missed["ref_codes"].len(), 40);
    assert_eq!(missed["codes"].len(), 44);
    // Only the last reference frames go through the costly convolutions, each as four rows.
    assert!(missed["dec_upsampled"].len() <= 4 * (11 + 4));
    assert!(missed.contains_key("mel"));

    let second = with(&first, json!({"input": "Quite another text."}));
    let hit = engine.record(&second);
    let plain = uncached.record(&second);
    for label in ["mel", "speaker_embedding", "ref_conv", "ref_codes"] {
        assert!(!hit.contains_key(label), "{label}");
    }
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
        for bytes in cached_bytes(&engine) {
            assert!((1..=300_000).contains(&bytes), "{bytes} bytes");
        }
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
    // The stored answer is from one pass in f64, by an implementation that gives the publisher's on
    // the short clips.
    let stored = std::fs::read(fixture("vectors/long-clip-embedding.json")).unwrap();
    let expected: Vec<f32> = serde_json::from_slice(&stored).unwrap();
    let pcm = ["a", "b"].map(|name| {
        std::fs::read(fixture(&format!("media/voice-{name}.wav")))
            .unwrap()
            .split_off(WAV_HEADER)
    });
    let clip = wav_around(&pcm.concat().repeat(3));
    let checkpoint = Folder::checkpoint("tiny-base");
    let made = Probed::load(checkpoint.path(), "precision = 'f32'").record(&cloning(&clip));
    assert!(made["mel"].len() > 2 * 256);
    assert!(snr(&expected, &made["speaker_embedding"][0]) > 100.0);
}

#[test]
fn a_long_clip_is_encoded_between_a_playing_streams_frames() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let order = Arc::<Mutex<Vec<(String, usize)>>>::default();
    let seen = order.clone();
    let tap = move |label: &str, rows: plugin_api::Rows| {
        seen.lock().unwrap().push((label.into(), rows.len()))
    };
    let engine = load(checkpoint.path(), "", Some(Arc::new(tap)));
    speak(&engine, &cloning(&wav(24_000, &sound(1, 29 * 24_000))));
    // The scheduler chooses again after each call, so no stream waits for more than one call.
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
    assert_eq!(longest("mel"), 260);
    assert_eq!(longest("ref_conv"), 16);
    assert_eq!(longest("talker_input"), 64);
    assert_eq!(longest("dec_upsampled"), 32);
}

/// A server that may read clips from its folder `clips`, and from `clip_url` on loopback.
struct Site {
    server: Server,
    folder: Folder,
    clip_url: String,
}

/// Answers every request on a loopback port with `clip`, and returns the port's address.
fn serve_clip(clip: &[u8]) -> std::net::SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", clip.len());
    let answer = [head.as_bytes(), clip].concat();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client
                .read(&mut [0; 4096])
                .and_then(|_| client.write_all(&answer));
        }
    });
    address
}

fn site(clip: &[u8]) -> Site {
    let folder = Folder::checkpoint("tiny-base");
    let host = serve_clip(clip);
    folder.write("clips/a clip.mp3", clip);
    folder.write("elsewhere.wav", clip);
    let server = format!(
        "[server]\n\
         allowed_media_dirs = ['clips']\n\
         allowed_media_hosts = ['{host}']\n\
         max_media_size = '2 MB'"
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

/// Puts the WAV header of 16-bit mono at 24 kHz in front of `data`.
fn wav_around(data: &[u8]) -> Vec<u8> {
    let silence = descant_audio::wav_file(24_000, &vec![0.0; data.len() / 2]);
    [&silence[..WAV_HEADER], data].concat()
}

/// Rewrites a 16-bit mono WAV file as the same samples in 32-bit floats, in two channels.
fn float_stereo(pcm_wav: &[u8]) -> Vec<u8> {
    let mut data: Vec<u8> = Vec::new();
    for sample in floats(&pcm_wav[WAV_HEADER..]) {
        data.extend(sample.to_le_bytes());
        data.extend(sample.to_le_bytes());
    }
    let mut file = wav_around(&data);
    file[20] = 3; // The format tag of IEEE floats.
    file[22] = 2; // Channels.
    file[28..32].copy_from_slice(&192_000u32.to_le_bytes()); // Bytes per second.
    file[32] = 8; // Bytes per frame.
    file[34] = 32; // Bits per sample.
    file
}

#[test]
fn every_way_of_bringing_the_same_samples_gives_the_same_speech() {
    let clip = wav(24_000, &sound(2, 30_000));
    let Site {
        server,
        folder,
        clip_url,
    } = site(&clip);
    let request = cloning(&clip);
    let expected = server.speak(&request).samples();
    let bare = BASE64_STANDARD.encode(&clip);
    for source in [
        &bare,
        &data_url(&float_stereo(&clip)),
        &clip_url,
        &format!("file://{}/clips/a%20clip.mp3", folder.path()),
    ] {
        let reply = server.speak(&with(&request, json!({"ref_audio": source})));
        assert!(reply.samples() == expected, "{source:.60}");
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
        let mut piped: Vec<&str> = Vec::new();
        for argument in say.get_args() {
            let argument = argument.to_str().unwrap();
            if argument.ends_with(".wav") {
                piped.push("/dev/stdin");
            } else {
                piped.push(argument);
            }
        }
        let exit = run(&mut engine(&piped), &clip);
        assert!(exit.stdout == wav(24_000, &expected));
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
    let Site { server, folder, .. } = site(&clip);
    let good = cloning(&clip);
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
            "ref_text",
            "has to be cut",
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
        let error = server.speak(&with(&good, change)).error(400, Some(field));
        assert_mentions(&error, &[hint]);
    }
    assert!(server.speak(&good).body == expected.body);
    assert!(expected.header("x-warning").is_empty());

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
    assert!(by_default == laid_out(true));
    assert!(by_default != laid_out(false));
}
