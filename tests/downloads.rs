//! Checkpoints by hub id, from a mock hub on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::checkpoints::change_weights;
use crate::support::*;

const ID: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const NEXT_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
const TOKEN: &str = "hf_test";

/// How the mock hub misbehaves, and a record of what it has served.
#[derive(Default)]
struct Behaviour {
    /// Of the talker's file, only the bytes before this offset get through.
    cut_at: Option<usize>,
    /// The last byte of the talker's file is wrong.
    corrupt: bool,
    /// Every request gets a 403.
    refuse: bool,
    /// The commit is `NEXT_COMMIT`.
    is_updated: bool,
    /// Look-ups after so many more get a 429.
    look_ups_left: Option<usize>,
    /// So many more look-ups get a 503.
    busy_for: usize,
    /// A look-up gets no answer, for as long as its client waits.
    hangs: bool,
    /// Each GET of a file's bytes: its name and its first byte.
    served: Vec<(String, usize)>,
}

/// A mock hub. As on the real hub, a small file redirects within the site, and a large one to
/// storage.
struct Hub {
    address: String,
    files: Folder,
    home: Folder,
    behaviour: Mutex<Behaviour>,
}

impl Hub {
    fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let hub = Arc::new(Self {
            address,
            files: Folder::checkpoint("tiny-custom"),
            home: Folder::empty(),
            behaviour: Mutex::default(),
        });
        let weak = Arc::downgrade(&hub);
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let Some(hub) = weak.upgrade() else { break };
                hub.answer(socket.unwrap());
            }
        });
        hub
    }

    fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap()
    }

    fn answer(&self, mut socket: TcpStream) {
        let lines: Vec<_> = BufReader::new(&socket)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| {
            lines
                .iter()
                .find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.to_owned()))
        };
        let [method, path, _] = lines[0].split(' ').collect::<Vec<_>>()[..] else {
            panic!("{lines:?}")
        };
        let mut behaviour = self.behaviour();
        if behaviour.hangs {
            drop(behaviour);
            let _ = std::io::copy(&mut socket, &mut std::io::sink());
            return;
        }
        let mut send = |status: &str, headers: String, length: usize, body: &[u8]| {
            let head = format!(
                "HTTP/1.1 {status}\r\n\
                 Connection: close\r\n\
                 Content-Length: {length}\r\n\
                 {headers}\r\n"
            );
            let body: &[u8] = if method == "GET" { body } else { b"" };
            let _ = socket.write_all(&[head.as_bytes(), body].concat());
        };

        if let Some(rest) = path.strip_prefix("/moved") {
            return send(
                "308 Permanent Redirect",
                format!("Location: {}{rest}\r\n", self.address),
                0,
                b"",
            );
        }
        let resolved = path
            .strip_prefix(&format!("/{ID}/resolve/"))
            .map(|rest| rest.split_once('/').unwrap().1);
        let has_token = header("authorization: bearer ").as_deref() == Some(TOKEN);
        if behaviour.refuse || (resolved.is_some() && !has_token) {
            return send("403 Forbidden", String::new(), 0, b"");
        }
        let Some(name) = resolved.or(path.strip_prefix("/bytes/")) else {
            return send(
                "404 Not Found",
                "X-Error-Code: RepoNotFound\r\n".into(),
                0,
                b"",
            );
        };
        if resolved.is_some() && method == "HEAD" {
            if behaviour.busy_for > 0 {
                behaviour.busy_for -= 1;
                return send("503 Service Unavailable", String::new(), 0, b"");
            }
            match &mut behaviour.look_ups_left {
                Some(0) => {
                    return send(
                        "429 Too Many Requests",
                        "Retry-After: 300\r\n".into(),
                        0,
                        b"",
                    );
                }
                Some(left) => *left -= 1,
                None => {}
            }
        }
        let Ok(mut bytes) = std::fs::read(self.files.join(&name.replace("%C3%A3", "ã"))) else {
            return send(
                "404 Not Found",
                "X-Error-Code: EntryNotFound\r\n".into(),
                0,
                b"",
            );
        };
        let hash = hex(&Sha256::digest(&bytes));
        let size = bytes.len();
        let revision = if behaviour.is_updated {
            NEXT_COMMIT
        } else {
            COMMIT
        };
        let commit = format!("X-Repo-Commit: {revision}\r\n");
        if resolved.is_some() && name.ends_with(".safetensors") {
            let headers = format!(
                "{commit}X-Linked-Etag: \"{hash}\"\r\n\
                 X-Linked-Size: {size}\r\n\
                 Location: {}/bytes/{name}\r\n",
                self.address
            );
            return send("302 Found", headers, 0, b"");
        } else if resolved.is_some() {
            return send(
                "307 Temporary Redirect",
                format!("Location: /bytes/{name}\r\n"),
                0,
                b"",
            );
        }

        let start: usize =
            header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        if method == "GET" {
            behaviour.served.push((name.into(), start));
        }
        if name == TALKER {
            bytes[size - 1] ^= u8::from(behaviour.corrupt);
            bytes.truncate(behaviour.cut_at.unwrap_or(size));
        }
        let status = if start > 0 {
            "206 Partial Content"
        } else {
            "200 OK"
        };
        send(
            status,
            format!("{commit}ETag: W/\"{}\"\r\n", &hash[..40]),
            size - start,
            &bytes[start..],
        );
    }

    /// Makes a command use this hub, with its token and its cache.
    fn point_here(&self, mut command: Command) -> Command {
        command
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", &self.address)
            .env("HF_HOME", self.home.path())
            .env("HF_TOKEN", TOKEN);
        command
    }

    /// A `say` command with no `--model`, which therefore downloads the default model.
    fn say(&self) -> Command {
        self.point_here(say_hello(&[]))
    }

    /// Adds the files of a tiny Piper voice to the hub, with the model at `path`.
    fn add_piper_voice(&self, path: &str) {
        for ending in ["", ".json"] {
            let source = Kit("piper").path(&format!("tiny-low.onnx{ending}"));
            self.files
                .write(&format!("{path}{ending}"), std::fs::read(source).unwrap());
        }
    }

    /// The audio that the hub's checkpoint gives when it is read from a folder.
    fn expected(&self) -> Vec<u8> {
        succeeds(&mut say_hello(&["--model", self.files.path()]))
    }
}

#[test]
fn a_model_is_downloaded_once_into_the_usual_cache_and_then_works_without_the_hub() {
    let hub = Hub::start();
    let expected = hub.expected();
    let error = fails(hub.say().env("HF_HUB_OFFLINE", "1"));
    assert_mentions(&error, &["not in the cache", "HF_HUB_OFFLINE"]);
    assert!(hub.behaviour().served.is_empty());

    // Two downloads at once must not spoil each other's files.
    assert!(concurrently(0..2, |_| succeeds(&mut hub.say())) == [&expected[..]; 2]);
    let cached = format!("hub/models--{}", ID.replace('/', "--"));
    assert_eq!(
        hub.home.read(&format!("{cached}/refs/main")),
        COMMIT.as_bytes()
    );
    let snapshot = format!("{cached}/snapshots/{COMMIT}/{CODEC}");
    assert!(hub.home.read(&snapshot) == hub.files.read(CODEC));
    let hash = hex(&Sha256::digest(hub.files.read(TALKER)));
    let blob = hub.home.join(&format!("{cached}/blobs/{hash}"));
    assert!(Path::new(&blob).is_file());
    assert_eq!(
        hub.behaviour().served.len(),
        8,
        "each needed file once, and no other"
    );

    assert!(succeeds(&mut hub.say()) == expected);
    assert!(succeeds(hub.say().env("HF_HUB_OFFLINE", "1")) == expected);
    hub.behaviour().refuse = true;
    assert!(succeeds(&mut hub.say()) == expected);
    assert_eq!(hub.behaviour().served.len(), 8);
}

#[test]
fn a_broken_download_resumes_and_a_corrupt_one_is_not_kept() {
    let hub = Hub::start();
    hub.behaviour().corrupt = true;
    assert_mentions(&fails(&mut hub.say()), &[TALKER, "checksum"]);
    *hub.behaviour() = Behaviour {
        cut_at: Some(100_000),
        ..Behaviour::default()
    };
    let error = fails(&mut hub.say());
    assert_mentions(&error, &[TALKER, "resumes from byte 100000"]);
    *hub.behaviour() = Behaviour::default();
    assert!(succeeds(&mut hub.say()) == hub.expected());
    assert_eq!(hub.behaviour().served, [(TALKER.into(), 100_000)]);
}

#[test]
fn a_refused_download_says_what_to_do_instead() {
    let hub = Hub::start();
    let error = fails(hub.say().env_remove("HF_TOKEN"));
    assert_mentions(
        &error,
        &[
            ID,
            "403",
            "HF_TOKEN",
            "HF_ENDPOINT",
            "engine say --model piper",
        ],
    );
    let error = fails(hub.say().args(["--model", "nobody/nothing"]));
    assert_mentions(&error, &["nobody/nothing", "404", "no folder"]);
    hub.home.write("token", format!("{TOKEN}\n"));
    assert!(succeeds(hub.say().env_remove("HF_TOKEN")) == hub.expected());
}

#[test]
fn health_is_503_until_the_model_is_loaded() {
    let hub = Hub::start();
    let held = hub.behaviour();
    let server = Server::spawn(hub.point_here(engine(&["serve"])));
    assert_eq!(server.get("/health").status, 503);
    assert_eq!(server.get("/health").json(), json!({"status": "starting"}));
    let early = server.speak(&json!({"input": "Hi"}));
    assert!(early.error(503, None).contains("loading"));
    assert_eq!(early.header("retry-after"), "1");
    drop(held);
    server.wait_until_ready();
    assert_eq!(server.get("/health").status, 200);
    assert_mentions(&server.log(), &["spoken"]);
}

#[test]
fn a_hub_that_fails_part_of_the_way_leaves_the_cached_commit_in_use() {
    let hub = Hub::start();
    let expected = succeeds(&mut hub.say());
    let reference = || {
        hub.home
            .read(&format!("hub/models--{}/refs/main", ID.replace('/', "--")))
    };
    hub.behaviour().look_ups_left = Some(1);
    assert!(
        succeeds(&mut hub.say()) == expected,
        "a file that the commit lacks is not asked for again"
    );

    change_weights(&hub.files);
    *hub.behaviour() = Behaviour {
        is_updated: true,
        look_ups_left: Some(3),
        ..Behaviour::default()
    };
    assert!(succeeds(&mut hub.say()) == expected);
    assert!(reference() == COMMIT.as_bytes());
    hub.behaviour().look_ups_left = None;
    assert!(succeeds(&mut hub.say()) == hub.expected());
    assert!(reference() == NEXT_COMMIT.as_bytes());

    hub.behaviour().hangs = true;
    let said = run(hub.say().env("HF_HUB_ETAG_TIMEOUT", "1"), b"");
    assert_mentions(&said.stderr, &["using the cached copy", "timeout: global"]);
}

#[test]
fn a_busy_hub_an_absolute_redirect_and_an_accent_stop_no_download() {
    let hub = Hub::start();
    hub.behaviour().busy_for = 2;
    let moved = format!("{}/moved", hub.address);
    assert!(succeeds(hub.say().env("HF_ENDPOINT", moved)) == hub.expected());

    let voice = "pt/pt_PT/tugão/medium/pt_PT-tugão-medium.onnx";
    hub.add_piper_voice(voice);
    for name in ["pt_PT-tugão-medium", "pt_PT-tuga\u{303}o-medium"] {
        let deploy = format!(
            "[models.piper]\ncheckpoint = '{ID}'\nplugin = 'piper'\noptions.voice = '{name}'"
        );
        succeeds(&mut hub.point_here(say_hello(&[
            "--config",
            &hub.home.write("deploy.toml", deploy),
        ])));
    }
}

/// Joins each client to `target`, whichever host it asks for. It speaks just enough of RFC 1928.
fn socks_proxy(target: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let relay = move |mut client: TcpStream| {
        let read = |client: &mut TcpStream, count: usize| {
            let mut bytes = vec![0; count];
            client.read_exact(&mut bytes).map(|()| bytes)
        };
        let methods = read(&mut client, 2)?[1];
        read(&mut client, methods.into())?;
        client.write_all(&[5, 0])?;
        let name_length = read(&mut client, 5)?[4];
        read(&mut client, usize::from(name_length) + 2)?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let mut server = TcpStream::connect(&target)?;
        let mut from_client = client.try_clone()?;
        let mut to_server = server.try_clone()?;
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        std::io::copy(&mut server, &mut client)?;
        client.shutdown(std::net::Shutdown::Both)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A client that hangs up must not stop the proxy.
            let _ = relay(client);
        }
    });
    address
}

#[test]
fn a_socks_proxy_reaches_the_hub_and_a_token_can_be_held_back() {
    let hub = Hub::start();
    let error = fails(hub.say().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"));
    assert_mentions(&error, &["403"]);

    let voice = "en/en_GB/tiny/low/en_GB-tiny-low.onnx";
    hub.add_piper_voice(voice);
    let deploy = format!(
        "[models.piper]\ncheckpoint = '{ID}'\nplugin = 'piper'\noptions.voice = 'en_GB-tiny-low'"
    );
    let mut say = hub.point_here(say_hello(&[
        "--config",
        &hub.home.write("deploy.toml", deploy),
    ]));
    let proxy = socks_proxy(hub.address.trim_start_matches("http://").into());
    // The endpoint is the proxy's own port, so a client that went there directly would get no
    // answer in HTTP.
    let endpoint = format!("http://{}", proxy.replace("127.0.0.1", "localhost"));
    succeeds(
        say.env("HF_ENDPOINT", endpoint)
            .env("ALL_PROXY", format!("socks5://{proxy}")),
    );
}

#[test]
fn a_model_is_pulled_listed_and_removed_by_its_short_name() {
    let hub = Hub::start();
    let models = |arguments: &[&str]| hub.point_here(engine(&[&["models"], arguments].concat()));
    let here = || {
        let list = String::from_utf8(succeeds(&mut models(&["list"]))).unwrap();
        let row = list
            .lines()
            .find(|row| row.starts_with("qwen3-tts "))
            .unwrap();
        assert_mentions(
            row,
            &["2.5 GB", "10 languages", "Apache-2.0", "nine voices"],
        );
        row.split_whitespace().nth(3).unwrap() != "no"
    };
    assert!(!here());
    succeeds(&mut models(&["pull", "qwen3-tts"]));
    assert!(here());
    let mut say = hub.point_here(say_hello(&["--model", "qwen3-tts"]));
    succeeds(say.env("HF_HUB_OFFLINE", "1"));

    let unasked = fails(&mut models(&["remove", "qwen3-tts"]));
    assert_mentions(
        &unasked,
        &["Other programs", "engine models remove qwen3-tts --yes"],
    );
    assert!(here());
    succeeds(&mut models(&["remove", "qwen3-tts", "--yes"]));
    assert!(!here());
    assert_mentions(
        &fails(&mut models(&["remove", ID, "--yes"])),
        &["not in the cache"],
    );
}
