//! Keys, origins, and users' text in logs.

use serde_json::{Value, json};

use crate::plugins::{serve_toy, toy_deployment};
use crate::support::*;

const HELLO: &[u8] = br#"{"input": "Hello."}"#;

/// The routes that answer a GET with no key, in the deployment of the test of keys.
const OPEN_ROUTES: [&str; 7] = [
    "/health",
    "/readyz",
    "/livez",
    "/",
    "/page/{name}",
    VOICES,
    REALTIME,
];

/// Every method and path in an OpenAPI document.
fn documented_routes(document: &Value) -> Vec<(&str, &str)> {
    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in ["get", "post", "delete"] {
            if item.get(method).is_some() {
                routes.push((method, path.as_str()));
            }
        }
    }
    routes
}

#[test]
fn every_route_but_the_probes_and_the_page_needs_a_key() {
    let (server, folder) = serve_toy(
        "api_keys = ['first', 'second']\npublic_routes = ['/v1/audio/voices', '/v1/realtime']",
        "",
    );
    let key = [("authorization", "Bearer first")];
    let document = server.ask("GET", "/openapi.json", &key, b"").json();
    let mut routes = documented_routes(&document);
    routes.extend([("get", "/nowhere"), ("get", "/v1/")]);
    let mut closed = 0;
    for (method, path) in routes {
        let is_open = method == "get" && OPEN_ROUTES.contains(&path);
        let method = method.to_uppercase();
        let route = path.replace(['{', '}'], "");
        let status = |key: &str| {
            server
                .ask(&method, &route, &[("authorization", key)], b"")
                .status
        };
        for wrong in ["", "Bearer firs", "Bearer firstly", "Basic first", "first"] {
            assert_eq!(status(wrong) == 401, !is_open, "{path} with {wrong:?}");
        }
        for right in ["Bearer first", "bearer  second"] {
            assert_ne!(status(right), 401, "{path} with {right:?}");
        }
        if !is_open {
            closed += 1;
        }
    }
    assert!(closed >= 12);
    assert_eq!(
        server.post(SPEECH, HELLO).json()["error"]["code"],
        "invalid_api_key"
    );
    for route in [STREAM, REALTIME] {
        assert_eq!(
            WebSocket::with(&server, route, &[("authorization", "Bearer third")]).err(),
            Some(401)
        );
        assert!(WebSocket::with(&server, route, &[("authorization", "Bearer first")]).is_ok());
        let protocols = "realtime, openai-insecure-api-key.second";
        assert!(WebSocket::with(&server, route, &[("sec-websocket-protocol", protocols)]).is_ok());
    }
    let mut command = engine(&["serve", "--config", &toy_deployment(&folder, "")]);
    command.env("DESCANT_API_KEY", "a, b\r\n");
    let server = Server::ready(command);
    for (key, status) in [("Bearer b", 200), ("Bearer ", 401)] {
        let reply = server.ask("POST", SPEECH, &[("authorization", key)], HELLO);
        assert_eq!(reply.status, status, "{key:?}");
    }

    let wrong = folder.write("wrong.toml", "server.api_keys = ['secret one']");
    let error = fails(&mut engine(&["check", "--config", &wrong]));
    assert!(error.contains("no spaces"), "{error}");
    assert!(!error.contains("secret"), "{error}");
}

#[test]
fn other_sites_get_nothing_unless_they_are_listed() {
    for (settings, is_listed) in [
        ("", false),
        ("cors_origins = ['https://app.example/']", true),
    ] {
        let (server, _folder) = serve_toy(settings, "");
        for (origin, is_allowed) in [
            ("https://app.example", is_listed),
            ("https://app.example.org", false),
            ("null", false),
        ] {
            let headers = [
                ("origin", origin),
                ("access-control-request-headers", "authorization"),
            ];
            let expected = if is_allowed { origin } else { "" };
            let preflight = server.ask("OPTIONS", SPEECH, &headers, b"");
            let reply = server.ask("POST", SPEECH, &headers, HELLO);
            assert_eq!(preflight.header("access-control-allow-origin"), expected);
            assert_eq!(reply.header("access-control-allow-origin"), expected);
            assert_eq!(preflight.status == 204, is_allowed);
            assert_eq!(
                server.ask("POST", VOICES, &headers, b"").status == 403,
                !is_allowed
            );
            assert_eq!(
                WebSocket::with(&server, STREAM, &headers).err(),
                (!is_allowed).then_some(403)
            );
        }
        let own_origin = format!("http://{}", server.address);
        assert!(WebSocket::with(&server, REALTIME, &[("origin", &own_origin)]).is_ok());
    }
}

#[test]
fn users_text_is_not_logged_and_cannot_forge_a_line_a_header_or_a_series() {
    let folder = Folder::empty();
    let hostile = "private\r\nFORGED \u{1b}[2J\"} 1";
    for (format, filter) in [
        ("text", "info"),
        ("json", "info"),
        ("text", "debug"),
        ("json", "debug"),
    ] {
        let mut command = engine(&[
            "serve",
            "--config",
            &toy_deployment(&folder, ""),
            "--log-format",
            format,
        ]);
        command.env("RUST_LOG", filter);
        let server = Server::ready(command);
        for field in [
            "input",
            "voice",
            "model",
            "response_format",
            "ref_audio",
            "seed",
        ] {
            server.speak(&with(&json!({"input": "private"}), json!({field: hostile})));
        }
        server.get("/private%0aFORGED");
        let send_with_id = |id: &str| server.ask("POST", SPEECH, &[("x-request-id", id)], HELLO);
        assert_eq!(send_with_id("mine-1").header("x-request-id"), "mine-1");
        let replaced = send_with_id("not mine\"");
        assert!(replaced.header("x-request-id").starts_with("req_"));

        let log = server.log();
        assert!(
            log.lines()
                .any(|line| line.contains("mine-1") && line.contains("spoken")),
            "{log}"
        );
        assert!(log.contains("private") == (filter == "debug"), "{log}");
        assert!(!log.contains("\nFORGED"), "{log}");
        assert!(!log.contains('\u{1b}'), "{log}");
        if format == "json" {
            for line in log.lines() {
                let entry: Value = serde_json::from_str(line).expect(line);
                assert!(entry["level"].is_string(), "{line}");
            }
        }
        let metrics = String::from_utf8(server.get("/metrics").body).unwrap();
        assert!(!metrics.contains("private"));
    }
}

#[test]
fn with_no_key_a_foreign_page_gets_nothing_by_its_own_name_or_origin() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    folder.write(
        "deploy.toml",
        format!(
            "server.allowed_hosts = ['tts.example.com']\n{}",
            std::fs::read_to_string(&config).unwrap()
        ),
    );
    let server = Server::start(&["--config", &config, "--allow-host", "other.example.com"]);
    let status =
        |method, route, headers: &[(&str, &str)]| server.ask(method, route, headers, HELLO).status;
    let rebound = [
        ("host", "evil.example:8000"),
        ("origin", "http://evil.example:8000"),
        ("sec-fetch-site", "same-origin"),
    ];
    for (method, route) in [
        ("POST", SPEECH),
        ("GET", VOICES),
        ("POST", VOICES),
        ("DELETE", "/v1/audio/voices/a"),
    ] {
        assert_eq!(status(method, route, &rebound), 403, "{method} {route}");
        assert_eq!(
            status(method, route, &[("origin", "https://evil.example")]),
            403,
            "{method} {route}"
        );
    }
    assert_eq!(status("GET", "/health", &rebound), 200);
    for host in [
        "localhost:8000",
        "descant:8000",
        "descant.speech.svc",
        "tts.example.com",
        "other.example.com",
    ] {
        let origin = format!("https://{host}");
        let headers = [("host", host), ("origin", origin.as_str())];
        assert_eq!(status("POST", SPEECH, &headers), 200, "{host}");
    }
    // A proxy that rewrites the host.
    assert_eq!(
        status("POST", SPEECH, &[("origin", "https://tts.example.com")]),
        200
    );
    let forwarded = [
        ("origin", "https://a.example"),
        ("x-forwarded-host", "a.example"),
    ];
    assert_eq!(status("POST", SPEECH, &forwarded), 200);

    let (keyed, _folder) = serve_toy("api_keys = ['key']", "");
    let headers = [("host", "any.example"), ("authorization", "Bearer key")];
    assert_eq!(keyed.ask("POST", SPEECH, &headers, HELLO).status, 200);
}

#[test]
fn wyoming_speaks_only_for_its_peers() {
    for (settings, answer) in [
        ("api_keys = ['key']", "audio-stop"),
        ("wyoming_peers = ['192.0.2.0/24']", "error"),
    ] {
        let (server, _folder) =
            serve_toy(&format!("wyoming_listen = '127.0.0.1:0'\n{settings}"), "");
        let mut client = Wyoming::open(&server);
        client.send("synthesize", json!({"text": "Hello."}));
        let frames = client.until(answer);
        let has_audio = frames.iter().any(|frame| frame.kind == "audio-chunk");
        assert_eq!(has_audio, answer != "error");
    }
}

#[test]
fn stored_voices_are_private_on_the_disk_and_in_a_public_list() {
    use std::os::unix::fs::PermissionsExt;
    let checkpoint = Folder::checkpoint("tiny-base");
    let mode = |name: &str| {
        std::fs::metadata(checkpoint.join(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    let set_mode = |name: &str, mode| {
        std::fs::set_permissions(checkpoint.join(name), PermissionsExt::from_mode(mode)).unwrap()
    };
    let clip = wav(24_000, &sound(1, 24_000));
    let serve = || {
        let settings = "server = { voices_dir = 'voices', api_keys = ['key'], \
            public_routes = ['/v1/audio/voices'] }";
        Server::start(&[
            "--config",
            &checkpoint.write(
                "deploy.toml",
                format!("{settings}\nmodels.tts.checkpoint = '.'"),
            ),
        ])
    };
    let key = ("authorization", "Bearer key");
    let upload = |server: &Server, name: &[u8]| {
        let body = form(&[
            ("name", name),
            ("ref_text", b"My secret words."),
            ("consent", b"secret"),
            ("audio_sample", &clip),
        ]);
        let headers = [
            key,
            ("content-type", "multipart/form-data; boundary=cut-here"),
        ];
        assert_eq!(server.ask("POST", VOICES, &headers, &body).status, 200);
    };
    let server = serve();
    upload(&server, b"ann");
    assert_eq!(mode("voices"), 0o700);
    assert_eq!(mode("voices/ann.voice"), 0o600);
    let public = server.get(VOICES);
    assert_eq!(public.json()["voices"][0], "ann");
    assert!(!String::from_utf8(public.body).unwrap().contains("secret"));
    assert_eq!(
        server.ask("GET", VOICES, &[key], b"").json()["uploaded_voices"][0]["consent"],
        "secret"
    );

    // The files of an earlier release, in a folder that a group shares.
    set_mode("voices/ann.voice", 0o644);
    set_mode("voices", 0o2770);
    upload(&serve(), b"bob");
    assert_eq!(mode("voices/ann.voice"), 0o640);
    assert_eq!(mode("voices/bob.voice"), 0o640);
}
