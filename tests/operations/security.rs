//! Keys, origins, and users' text in logs.

use serde_json::{Value, json};

use crate::plugins::{serve_toy, toy_deployment};
use crate::support::*;

const HELLO: &[u8] = br#"{"input": "Hello."}"#;

#[test]
fn every_route_but_the_probes_and_the_page_needs_a_key() {
    let (server, folder) = serve_toy(
        "api_keys = ['first', 'second']\npublic_routes = ['/v1/audio/voices', '/v1/realtime']",
        "",
    );
    let document = server
        .ask(
            "GET",
            "/openapi.json",
            &[("authorization", "Bearer first")],
            b"",
        )
        .json();
    let paths = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, item)| {
            ["get", "post", "delete"]
                .into_iter()
                .filter(|method| item.get(method).is_some())
                .map(move |method| (method, &**path))
        });
    let mut closed = 0;
    for (method, path) in paths.chain([("get", "/nowhere"), ("get", "/v1/")]) {
        let is_open = [
            "/health",
            "/readyz",
            "/livez",
            "/",
            "/page/{name}",
            VOICES,
            REALTIME,
        ]
        .contains(&path)
            && method == "get";
        let status = |key: &str| {
            server
                .ask(
                    &method.to_uppercase(),
                    &path.replace(['{', '}'], ""),
                    &[("authorization", key)],
                    b"",
                )
                .status
        };
        assert_eq!(
            ["", "Bearer firs", "Bearer firstly", "Basic first", "first"]
                .map(|key| status(key) == 401),
            [!is_open; 5],
            "{path}"
        );
        assert!(
            ["Bearer first", "bearer  second"]
                .into_iter()
                .all(|key| status(key) != 401),
            "{path}"
        );
        closed += usize::from(!is_open);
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
        assert!(
            WebSocket::with(
                &server,
                route,
                &[(
                    "sec-websocket-protocol",
                    "realtime, openai-insecure-api-key.second"
                )]
            )
            .is_ok()
        );
    }
    let mut command = engine(&["serve", "--config", &toy_deployment(&folder, "")]);
    command.env("DESCANT_API_KEY", "a, b\r\n");
    let server = Server::ready(command);
    assert_eq!(
        ["Bearer b", "Bearer "].map(|key| server
            .ask("POST", SPEECH, &[("authorization", key)], HELLO)
            .status),
        [200, 401]
    );
    let wrong = folder.write("wrong.toml", "server.api_keys = ['secret one']");
    let error = fails(&mut engine(&["check", "--config", &wrong]));
    assert!(
        error.contains("no spaces") && !error.contains("secret"),
        "{error}"
    );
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
            let (headers, expected) = (
                [
                    ("origin", origin),
                    ("access-control-request-headers", "authorization"),
                ],
                if is_allowed { origin } else { "" },
            );
            let (preflight, reply) = (
                server.ask("OPTIONS", SPEECH, &headers, b""),
                server.ask("POST", SPEECH, &headers, HELLO),
            );
            assert_eq!(
                [&preflight, &reply].map(|it| it.header("access-control-allow-origin")),
                [expected; 2]
            );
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
        assert!(
            WebSocket::with(
                &server,
                REALTIME,
                &[("origin", &format!("http://{}", server.address))]
            )
            .is_ok()
        );
    }
}

#[test]
fn users_text_is_not_logged_and_cannot_forge_a_line_a_header_or_a_series() {
    let (folder, hostile) = (Folder::empty(), "private\r\nFORGED \u{1b}[2J\"} 1");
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
        let ids = ["mine-1", "not mine\""]
            .map(|id| server.ask("POST", SPEECH, &[("x-request-id", id)], HELLO));
        assert!(
            ids[0].header("x-request-id") == "mine-1"
                && ids[1].header("x-request-id").starts_with("req_")
        );
        let log = server.log();
        assert!(
            log.lines()
                .any(|line| line.contains("mine-1") && line.contains("spoken")),
            "{log}"
        );
        assert!(
            log.contains("private") == (filter == "debug")
                && !log.contains("\nFORGED")
                && !log.contains('\u{1b}'),
            "{log}"
        );
        assert!(
            format == "text"
                || log.lines().all(|line| serde_json::from_str::<Value>(line)
                    .is_ok_and(|it| it["level"].is_string()))
        );
        assert!(
            !String::from_utf8(server.get("/metrics").body)
                .unwrap()
                .contains("private")
        );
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
        assert_eq!(
            status(
                "POST",
                SPEECH,
                &[("host", host), ("origin", &format!("https://{host}"))]
            ),
            200,
            "{host}"
        );
    }
    // A proxy that rewrites the host.
    assert_eq!(
        status("POST", SPEECH, &[("origin", "https://tts.example.com")]),
        200
    );
    assert_eq!(
        status(
            "POST",
            SPEECH,
            &[
                ("origin", "https://a.example"),
                ("x-forwarded-host", "a.example")
            ]
        ),
        200
    );

    let (keyed, _folder) = serve_toy("api_keys = ['key']", "");
    assert_eq!(
        keyed
            .ask(
                "POST",
                SPEECH,
                &[("host", "any.example"), ("authorization", "Bearer key")],
                HELLO
            )
            .status,
        200
    );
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
        assert_eq!(
            client
                .until(answer)
                .iter()
                .any(|frame| frame.kind == "audio-chunk"),
            answer != "error"
        );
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
        let settings = "server = { voices_dir = 'voices', api_keys = ['key'], public_routes = ['/v1/audio/voices'] }";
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
    assert_eq!([mode("voices"), mode("voices/ann.voice")], [0o700, 0o600]);
    let public = server.get(VOICES);
    assert!(
        public.json()["voices"][0] == "ann"
            && !String::from_utf8(public.body).unwrap().contains("secret")
    );
    assert_eq!(
        server.ask("GET", VOICES, &[key], b"").json()["uploaded_voices"][0]["consent"],
        "secret"
    );

    // The files of an earlier release, in a folder that a group shares.
    set_mode("voices/ann.voice", 0o644);
    set_mode("voices", 0o2770);
    upload(&serve(), b"bob");
    assert_eq!(
        [mode("voices/ann.voice"), mode("voices/bob.voice")],
        [0o640; 2]
    );
}
