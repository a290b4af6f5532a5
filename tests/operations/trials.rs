//! Long runs under load. Those that are ignored take minutes, or need a quiet machine:
//! `docs/operations.md` has their command and their figures.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use descant_audio::playback::Player;
use descant_session::voices::Store;
use plugin_api::random::Stream;
use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

/// Random choices for one request, which depend only on the request's number.
struct Dice {
    stream: Stream,
    rolls: usize,
}

impl Dice {
    fn new(purpose: &str, number: usize) -> Self {
        Self {
            stream: Stream::seeded(number as i64, purpose),
            rolls: 0,
        }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.rolls += 1;
        let scaled = self.stream.uniform(self.rolls) * bound as f32;
        (scaled as usize).min(bound - 1)
    }

    fn one_of<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// A route and a valid request. Consecutive numbers go to each of the six models in turn.
fn mixed_request(number: usize) -> (&'static str, Value) {
    let mut dice = Dice::new("request", number);
    let text = dice.one_of(&[
        "Tea?",
        "The ferry leaves at seven.",
        "你好，世界。",
        "One. [pause 0.1s] Two, and three.",
    ]);
    let seed = dice.below(1000);
    let frames = 1 + dice.below(8);
    let is_streamed = dice.below(2) == 0;
    let clip = wav(24_000, &sound(dice.below(3) as i64, 26_000));
    let clip = json!({"ref_audio": data_url(&clip), "ref_text": "The gulls follow it."});
    let voice = match number % 6 {
        0 => json!({"model": "custom", "voice": dice.one_of(&["ada", "lan", "nova"])}),
        1 => with(&clip, json!({"model": "base"})),
        2 => with(&clip, json!({"model": "cosy"})),
        3 => json!({"model": "moss"}),
        4 => with(&clip, json!({"model": "realtime"})),
        _ => {
            let chat = json!({
                "model": "omni",
                "messages": [{"role": "user", "content": text}],
                "audio": {"voice": "Ethan"},
            });
            let limits = json!({
                "seed": seed,
                "max_tokens": 3,
                "max_audio_tokens": frames,
                "ignore_eos": true,
                "stream": is_streamed,
            });
            return (CHAT, with(&chat, limits));
        }
    };
    let fields = json!({
        "input": text,
        "seed": seed,
        "max_new_tokens": frames,
        "ignore_eos": true,
        "speed": dice.one_of(&[1.0, 1.0, 1.25]),
        "response_format": dice.one_of(&["wav", "pcm", "mp3", "opus", "flac"]),
        "stream": is_streamed,
        "stream_format": is_streamed.then(|| dice.one_of(&["audio", "sse"])),
    });
    (SPEECH, with(&fields, voice))
}

/// A reply's text and audio, without the ids and dates of a chat, or the places at which a stream
/// was cut into events.
fn content(reply: &Response) -> (String, Vec<u8>) {
    let body = || String::from_utf8_lossy(&reply.body);
    assert_eq!(reply.status, 200, "{:.300}", body());
    assert!(!reply.cut, "the reply was cut short: {:.300}", body());
    let events = match reply.header("content-type") {
        "text/event-stream" => reply.events(),
        "application/json" => vec![reply.json()],
        _ => return (String::new(), reply.body.clone()),
    };
    assert!(
        events.iter().all(|event| event["error"].is_null()),
        "{events:?}"
    );
    let found = |paths: [&'static str; 3]| {
        events
            .iter()
            .flat_map(move |event| paths.into_iter().filter_map(|path| event.pointer(path)))
    };
    let text = found([
        "/choices/0/delta/audio/transcript",
        "/choices/0/message/audio/transcript",
        "/finish_reason",
    ]);
    let audio = found([
        "/choices/0/delta/audio/data",
        "/choices/0/message/audio/data",
        "/audio",
    ]);
    (
        text.filter_map(Value::as_str).collect(),
        audio.flat_map(from_base64).collect(),
    )
}

/// A body that must be refused: a truncated request, random bytes, or a request with a wrong field.
fn malformed(request: &Value, dice: &mut Dice) -> Vec<u8> {
    let (field, value) = dice.one_of(&[
        ("seed", json!("7")),
        ("model", json!("other")),
        ("speed", json!(9)),
        ("extra_params", json!(1)),
    ]);
    let whole = request.to_string().into_bytes();
    match dice.below(3) {
        0 => whole[..dice.below(whole.len())].into(),
        1 => Vec::from_iter((0..200).map(|_| dice.below(256) as u8)),
        _ => with(request, json!({field: value})).to_string().into(),
    }
}

/// Drops a request while it is sent, while it waits, or part of the way through its reply.
fn abort(server: &Server, route: &str, request: &Value, dice: &mut Dice) {
    let body = request.to_string();
    if dice.below(5) == 0 {
        let whole = format!(
            "POST {route} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut socket = TcpStream::connect(&server.address).unwrap();
        let sent = dice.below(whole.len());
        socket.write_all(&whole.as_bytes()[..sent]).unwrap();
        return;
    }
    let mut socket = server.send_only(route, &body);
    if dice.below(2) == 0 {
        std::thread::sleep(Duration::from_micros(dice.below(60_000) as u64));
    } else {
        let mut start_of_reply = vec![0; 1 + dice.below(6000)];
        // The whole reply may be shorter than the buffer.
        let _ = socket.read_exact(&mut start_of_reply);
    }
}

/// Sends `requests` requests of `kinds` different kinds, some malformed and some aborted. Returns
/// the server's resident memory in MiB after each fifth of the requests.
fn soak(requests: usize, kinds: usize) -> Vec<f64> {
    let models = [
        ("custom", "qwen3-tts", "tiny-custom"),
        ("base", "qwen3-tts", "tiny-base"),
        ("cosy", "cosyvoice3", "tiny-base"),
        ("moss", "moss-tts", "tiny-tts"),
        ("realtime", "moss-tts", "tiny-realtime"),
        ("omni", "qwen2_5-omni", "tiny-omni"),
    ];
    let folders = models.map(|(name, kit, recipe)| (name, Kit(kit).checkpoint(recipe)));
    let mut config = String::new();
    for (name, folder) in &folders {
        config += &format!("models.{name}.checkpoint = {:?}\n", folder.path());
    }
    let config = folders[0].1.write("deploy.toml", config);
    let send = |server: &Server, (route, request): &(&str, Value)| {
        content(&server.post(route, request.to_string().as_bytes()))
    };
    let pool: Vec<_> = (0..kinds).map(mixed_request).collect();
    let alone = Server::start(&["--config", &config]);
    let solo: Vec<_> = pool.iter().map(|request| send(&alone, request)).collect();
    assert!(solo.iter().all(|(_, audio)| !audio.is_empty()));
    drop(alone);

    let server = Server::start(&["--config", &config]);
    let tally = Mutex::new(BTreeMap::<_, usize>::new());
    let attempt = |number: usize| {
        let mut dice = Dice::new("fate", number);
        let kind = dice.below(kinds);
        let (route, request) = &pool[kind];
        let roll = dice.below(30);
        let fate = if roll < 3 {
            let status = server.post(route, &malformed(request, &mut dice)).status;
            assert!([400, 404].contains(&status), "request {number}");
            "malformed"
        } else if roll < 13 {
            abort(&server, route, request, &mut dice);
            "aborted"
        } else {
            assert!(
                send(&server, &pool[kind]) == solo[kind],
                "kind {kind} differs from its solo run: {:.400}",
                request.to_string()
            );
            "good"
        };
        *tally.lock().unwrap().entry(fate).or_default() += 1;
    };
    let fifth = |part: usize| {
        let next = AtomicUsize::new(part * requests / 5);
        let end = (part + 1) * requests / 5;
        concurrently(0..12, |_| {
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                if number >= end {
                    break;
                }
                attempt(number);
            }
        });
        server.assert_drains();
        // The device gives its memory back after its last request has ended.
        std::thread::sleep(Duration::from_millis(200));
        server.metric("process_resident_memory_bytes") / f64::from(1 << 20)
    };
    let memory: Vec<f64> = (0..5).map(fifth).collect();
    println!(
        "{:?}; resident MiB after each fifth: {memory:.1?}",
        tally.lock().unwrap()
    );
    for line in server.log().lines() {
        assert!(!line.contains("ERROR"), "{line}");
    }
    memory
}

#[test]
fn mixed_aborted_and_malformed_requests_leave_the_good_ones_exact_and_nothing_behind() {
    soak(150, 24);
}

#[test]
#[ignore = "it takes minutes"]
fn ten_thousand_requests_do_not_grow_the_memory() {
    let memory = soak(10_000, 240);
    assert!(
        memory[1..].iter().all(|&later| later < 1.05 * memory[0]),
        "the first fifth is the warm-up: {memory:?}"
    );
}

#[test]
#[ignore = "it needs a quiet machine"]
fn at_ten_times_capacity_no_admitted_stream_has_a_gap() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let model = std::env::var("DESCANT_OVERLOAD_MODEL").unwrap_or(checkpoint.path().into());
    let config = checkpoint.write(
        "deploy.toml",
        format!("server.admission = 'realtime'\nmodels.tts.checkpoint = {model:?}"),
    );
    let server = Server::start(&["--config", &config]);
    let capacity = server.metric("descant_max_streams");
    let frames = 50;
    let text = "The morning train leaves the harbour at seven, so please be on time.";
    let request = json!({
        "input": text,
        "max_new_tokens": frames,
        "ignore_eos": true,
        "response_format": "pcm",
    });
    let request = request.to_string();
    let listen = || {
        let start = Instant::now();
        let mut player = Player::default();
        let mut bytes = vec![0; 1 << 16];
        let mut reply = ureq::post(format!("http://{}{SPEECH}", server.address))
            .config()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .send(&request)
            .unwrap();
        let status = reply.status().as_u16();
        let has_advice = reply.headers().contains_key("retry-after");
        let mut body = reply.body_mut().as_reader();
        if status != 200 {
            // The body is read so that the connection ends in good order.
            let _ = body.read(&mut bytes).unwrap();
            assert!([429, 503].contains(&status), "{status}");
            assert!(has_advice, "a refusal has no retry-after");
            return None;
        }
        loop {
            let count = body.read(&mut bytes).unwrap();
            if count == 0 {
                break;
            }
            // A second of 16-bit audio at 24 kHz is 48,000 bytes.
            player.receive(
                start.elapsed(),
                Duration::from_secs_f64(count as f64 / 48_000.0),
            );
        }
        assert!(player.audio.as_millis().abs_diff(80 * frames) < 2);
        Some(player)
    };
    // The rate that the server can sustain is that of its full number of streams, each replaced as
    // it ends.
    let start = Instant::now();
    let sustained = concurrently(0..capacity as usize, |_| {
        (0..2).filter_map(|_| listen()).count()
    })
    .into_iter()
    .sum::<usize>();
    let rate = 10.0 * sustained as f64 / start.elapsed().as_secs_f64();
    let players: Vec<_> = std::thread::scope(|scope| {
        let start = Instant::now();
        let mut due = 0.0;
        let mut clients = Vec::new();
        while due < 30.0 {
            std::thread::sleep(Duration::from_secs_f64(due).saturating_sub(start.elapsed()));
            clients.push(scope.spawn(listen));
            due -= f64::from(1.0 - Stream::named("arrivals").uniform(clients.len())).ln() / rate;
        }
        clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .collect()
    });
    let admitted = players.iter().flatten().count();
    let worst = players.iter().flatten().map(|it| it.stalled).max().unwrap();
    let slowest = players
        .iter()
        .flatten()
        .filter_map(|player| player.first_audio)
        .max()
        .unwrap();
    println!(
        "{capacity} streams; {rate:.1} requests a second; {admitted} of {} admitted; \
         the most silence {worst:?}; the latest first audio {slowest:?}",
        players.len()
    );
    server.assert_drains();
    assert!(worst <= Duration::from_millis(100));
    assert!(admitted < players.len() / 2);
    assert!(listen().is_some());
}

/// Kills a server `kills` times while it stores a voice, and checks the store after each kill.
fn kill_during_uploads(kills: usize) {
    let folder = Folder::empty();
    let voices = Folder::empty();
    let config = crate::plugins::toy_deployment(&folder, "");
    let store = Store::new(voices.path().into());
    let clips = [1, 2, 3].map(|seed| wav(48_000, &sound(seed, 20 * 48_000)));
    let unfinished = || {
        std::fs::read_dir(voices.path())
            .unwrap()
            .filter(|it| it.as_ref().unwrap().path().extension().is_none())
            .count()
    };
    let start = || Server::start(&["--config", &config, "--voices-dir", voices.path()]);
    let server = start();
    let names = ["first", "second"];
    for name in names {
        let reply = server.upload(&[("name", name.as_bytes()), ("audio_sample", &clips[0])]);
        assert_eq!(reply.status, 200);
    }
    let mut window = Duration::from_millis(4);
    let mut answered = 0;
    for round in 0..kills {
        let server = start();
        let mut dice = Dice::new("kill", round);
        let before = unfinished();
        let name = dice.one_of(&names);
        let clip = &clips[round % 3];
        let body = form(&[("name", name.as_bytes()), ("audio_sample", clip)]);
        let head = format!(
            "POST {VOICES} HTTP/1.1\r\nHost: test\r\n\
             Content-Type: multipart/form-data; boundary=cut-here\r\n\
             Content-Length: {}\r\n\r\n",
            body.len()
        );
        let mut socket = TcpStream::connect(&server.address).unwrap();
        socket
            .write_all(&[head.as_bytes(), &body].concat())
            .unwrap();
        socket.set_nonblocking(true).unwrap();
        // The kill is aimed at the moments in which the file is written and renamed.
        while unfinished() == before && socket.peek(&mut [0]).is_err() {}
        std::thread::sleep(window * dice.below(1000) as u32 / 1000);
        let was_answered = socket.peek(&mut [0]).is_ok();
        drop(server);
        // Disks differ, so the window moves until it spans the write and a little more.
        window = window.mul_f32(if was_answered { 0.7 } else { 1.1 });
        answered += usize::from(was_answered);
        for name in names {
            let stored_clip = store.get(name).unwrap().unwrap().1;
            assert!(clips.contains(&stored_clip), "{name} is damaged");
        }
        assert_eq!(store.list().unwrap().len(), 2);
        if was_answered {
            assert!(store.get(name).unwrap().unwrap().1 == *clip);
        }
    }
    println!(
        "{} of {kills} kills came before the rename, and {answered} after the reply",
        unfinished()
    );
}

#[test]
fn a_server_that_is_killed_during_an_upload_leaves_every_voice_whole() {
    kill_during_uploads(10);
}

#[test]
#[ignore = "it takes a minute"]
fn two_hundred_kills_leave_every_voice_whole() {
    kill_during_uploads(200);
}
