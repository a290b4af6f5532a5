//! Tests of `fetch`. Every connection goes to a loopback server that the test itself starts.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::address::is_public;
use super::{Policy, fetch, web};

fn policy() -> Policy {
    Policy {
        allowed_dirs: vec![],
        allowed_hosts: vec![],
        max_bytes: 100,
        timeout: Duration::from_secs(10),
    }
}

fn allowing(host: &str) -> Policy {
    Policy {
        allowed_hosts: vec![host.into()],
        ..policy()
    }
}

#[track_caller]
fn assert_refused(reference: &str, policy: &Policy, words: &str) {
    let error = fetch(reference, policy).unwrap_err();
    assert!(error.contains(words), "{error}");
    assert!(error.len() < 200, "{error}");
}

/// Starts a server, and returns its `host:port`. `answer` gets the path of each request.
fn serve(answer: impl Fn(&str, &mut TcpStream) -> std::io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head[0].split(' ').nth(1).unwrap();
            // A client that refuses the answer hangs up, which is no fault of the server.
            answer(path, &mut stream).ok();
        }
    });
    host
}

fn respond(stream: &mut TcpStream, status: &str, rest: &str) -> std::io::Result<()> {
    stream.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n{rest}").as_bytes())
}

fn redirect(stream: &mut TcpStream, to: &str) -> std::io::Result<()> {
    respond(
        stream,
        "302 Found",
        &format!("Location: {to}\r\nContent-Length: 0\r\n\r\n"),
    )
}

#[test]
fn inline_data_is_read_in_every_spelling() {
    for reference in [
        "//uQxA==",
        " //uQ\r\nxA\n",
        "__uQxA",
        "data:audio/mpeg;base64,//uQxA==",
        "DATA:;BASE64,%2F%2FuQxA%3D%3D",
        "data:video/webm;codecs=vp8,opus;base64,//uQxA==",
        "data:,%FF%FB%90%c4",
    ] {
        assert_eq!(
            fetch(reference, &policy()).unwrap(),
            [0xFF, 0xFB, 0x90, 0xC4],
            "{reference}"
        );
    }
}

#[test]
fn bad_references_are_explained() {
    for path in [
        "/tmp/voice",
        "/tmp/voice.wav",
        "voice.wav",
        "~/voice",
        r"C:\voice",
    ] {
        assert_refused(path, &policy(), "use a `file:` URL");
    }
    assert_refused(" ", &policy(), "is empty");
    assert_refused("data:audio/wav;base64,", &policy(), "is empty");
    assert_refused("data:audio/wav", &policy(), "comma");
    assert_refused("data:;base64,!!!!", &policy(), "not valid");
    assert_refused(&"é".repeat(500), &policy(), "neither valid base64");
    assert_refused(&format!("{}://x", "s".repeat(500)), &policy(), "URL scheme");
    assert_refused("http://", &policy(), "not valid");
}

#[test]
fn inline_data_is_limited_exactly() {
    let at_the_limit = format!("{}==", "A".repeat(134));
    assert_eq!(fetch(&at_the_limit, &policy()).unwrap().len(), 100);
    for reference in [
        "A".repeat(135),
        "A".repeat(9001),
        format!("data:,{}", "A".repeat(101)),
    ] {
        assert_refused(&reference, &policy(), "limit of 100 bytes");
    }
}

#[test]
#[cfg(unix)]
fn files_are_read_only_inside_allowed_directories() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    let url = |name: &str| format!("file://{}", at(name).display());
    fs::create_dir_all(at("voices/sub")).unwrap();
    fs::create_dir(at("voices2")).unwrap();
    fs::write(at("voices/a b"), "inside").unwrap();
    fs::write(at("voices/large"), [0; 101]).unwrap();
    fs::write(at("voices2/secret"), "outside").unwrap();
    std::os::unix::fs::symlink(at("voices2/secret"), at("voices/link")).unwrap();
    std::os::unix::fs::symlink(at("voices"), at("alias")).unwrap();
    let allowed = Policy {
        allowed_dirs: vec![at("alias")],
        ..policy()
    };

    for name in [
        "voices/a%20b",
        "alias/sub/../a b",
        "voices2/../voices/a b",
        "missing/../voices/a b",
    ] {
        assert_eq!(fetch(&url(name), &allowed).unwrap(), b"inside");
    }
    assert_refused(&url("voices/large"), &allowed, "limit of 100 bytes");
    assert_refused("file://elsewhere/a", &allowed, "absolute local path");
    let refusal = fetch(&url("voices/a%20b"), &policy()).unwrap_err();
    assert!(refusal.contains("allowed_media_dirs"));
    for name in [
        "voices2/secret",
        "voices2/missing",
        "voices/link",
        "voices/%2E%2E/voices2/secret",
        "voices/sub",
    ] {
        assert_eq!(fetch(&url(name), &allowed).unwrap_err(), refusal);
    }
}

#[test]
fn only_global_addresses_are_public() {
    let special = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 127.0.0.2 169.254.0.1 172.31.0.1 \
        192.168.1.1 192.0.0.8 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
        ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:c0a8:101::1 2001::1 2001:db8::1 \
        fc00::1 fd12::1 fe80::1 fec0::1 ff02::1";
    for address in special.split(' ') {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
    let public = "1.1.1.1 100.128.0.0 172.32.0.0 223.255.255.255 2600::1 2001:4860::1 \
        ::ffff:1.1.1.1 64:ff9b::1.1.1.1";
    for address in public.split(' ') {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn hosts_are_listed_by_name_or_with_a_port() {
    let allowed = ["Media.Lan", "other:81", "::1", "[fd00::1]:80"].map(String::from);
    for (host, port) in [
        ("media.lan", 1),
        ("OTHER", 81),
        ("[::1]", 5),
        ("[fd00::1]", 80),
    ] {
        assert!(web::is_listed(&allowed, host, port), "{host}");
    }
    for (host, port) in [("a.media.lan", 1), ("other", 80), ("[fd00::1]", 81)] {
        assert!(!web::is_listed(&allowed, host, port), "{host}");
    }
}

#[test]
fn an_unlisted_host_is_never_connected_to() {
    let unlisted = TcpListener::bind("127.0.0.1:0").unwrap();
    unlisted.set_nonblocking(true).unwrap();
    let port = unlisted.local_addr().unwrap().port();
    let listed = serve(move |_, stream| redirect(stream, &format!("http://127.0.0.1:{port}/")));
    for url in [
        format!("http://127.0.0.1:{port}/"),
        format!("HTTPS://localhost:{port}/"),
        format!("http://{listed}@127.0.0.1:{port}/"),
        format!("http://{listed}/"),
    ] {
        assert_refused(&url, &allowing(&listed), "allowed_media_hosts");
    }
    assert!(unlisted.accept().is_err());
}

fn respond_without_end(stream: &mut TcpStream, pause: Duration) -> std::io::Result<()> {
    respond(stream, "200 OK", "\r\n")?;
    loop {
        stream.write_all(b"x")?;
        thread::sleep(pause);
    }
}

/// A path that is a number redirects that many times before it gives a body.
fn answer_by_path(path: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    match path {
        "/0" => respond(stream, "200 OK", "Content-Length: 5\r\n\r\nsound"),
        "/cut" => respond(stream, "200 OK", "Content-Length: 50\r\n\r\nsound"),
        "/large" => respond(stream, "200 OK", "Content-Length: 101\r\n\r\n"),
        "/file" => redirect(stream, "file:///voice.wav"),
        "/endless" => respond_without_end(stream, Duration::ZERO),
        "/slow" => respond_without_end(stream, Duration::from_millis(50)),
        other => match other[1..].parse::<u32>() {
            Ok(hops) => redirect(stream, &format!("/{}", hops - 1)),
            Err(_) => respond(stream, "404 Not Found", "\r\n"),
        },
    }
}

#[test]
fn downloads_are_limited() {
    let host = serve(answer_by_path);
    let policy = allowing(&host);
    let url = |path: &str| format!("http://{host}/{path}");
    assert_eq!(fetch(&url("5#fragment"), &policy).unwrap(), b"sound");
    assert_refused(&url("6"), &policy, "more than 5 times");
    assert_refused(&url("cut"), &policy, "closed the connection early");
    assert_refused(&url("missing"), &policy, "404");
    assert_refused(&url("file"), &policy, "cannot be downloaded");
    assert_refused(&url("large"), &policy, "limit of 100 bytes");
    assert_refused(&url("endless"), &policy, "limit of 100 bytes");
}

#[test]
fn a_slow_download_times_out() {
    let host = serve(answer_by_path);
    let policy = Policy {
        timeout: Duration::from_millis(300),
        ..allowing(&host)
    };
    let start = Instant::now();
    assert_refused(&format!("http://{host}/slow"), &policy, "limit of 0.3 s");
    assert!(start.elapsed() < Duration::from_secs(3));
}
