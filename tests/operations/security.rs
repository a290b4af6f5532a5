//! Keys, origins, and users' text in logs.

use serde_json::{Value, json};

use crate::plugins::{serve_toy, toy_deployment};
use crate::support::*;

const HELLO: &[u8] = br#"{"input": "Hello."}"#;

#[test]
fn every_route_but_the_probes_and_the_page_needs_a_key() {
    let (server, folder) =
        serve_toy("api_keys = ['first', 'second']\npublic_routes = ['/v1/audio/voices', '/v1/realtime']", "");
    let document = server.ask("GET", "/openapi.json", &[("authorization", "Bearer first")], b"").json();
    let paths = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        ["get", "post", "delete"]
            .into_iter()
            .filter(|method| item.get(method).is_some())
            .map(move |method| (method, &**path))
    });
    let mut closed = 0;
    for (method, path) in paths.chain([("get", "/nowhere"), ("get", "/v1/")]) {
        let is_open =
            ["/health", "/readyz", "/livez", "/", "/page/{name}", VOICES, REALTIME].contains(&path) && method == "get";
        let status = |key: &str| {
            server.ask(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[("authorization", key)], b"").status
        };
        assert_eq!(
            ["", "Bearer firs", "Bearer firstly", "Basic first", "first"].map(|key| status(key) == 401),
            [!is_open; 5],
            "{path}"
        );
        assert!(["Bearer first", "bearer  second"].into_iter().all(|key| status(key) != 401), "{path}");
        closed += usize::from(!is_open);
    }
    assert!(closed >= 12);
    assert_eq!(server.post(SPEECH, HELLO).json()["error"]["code"], "invalid_api_key");
    for route in [STREAM, REALTIME] {
        assert_eq!(WebSocket::with(&server, route, &[("authorization", "Bearer third")]).err(), Some(401));
        assert!(WebSocket::with(&server, route, &[("authorization", "Bearer first")]).is_ok());
        assert!(
            WebSocket::with(&server, route, &[("sec-websocket-protocol", "realtime, openai-insecure-api-key.second")])
                .is_ok()
        );
    }
    let mut command = engine(&["serve", "--config", &toy_deployment(&folder, "")]);
    command.env("DESCANT_API_KEY", "a, b\r\n");
    let server = Server::ready(command);
    assert_eq!(
        ["Bearer b", "Bearer "].map(|key| server.ask("POST", SPEECH, &[("authorization", key)], HELLO).status),
        [200, 401]
    );
    let wrong = folder.write("wrong.toml", "server.api_keys = ['secret one']");
    let error = fails(&mut engine(&["check", "--config", &wrong]));
    assert!(error.contains("no spaces") && !error.contains("secret"), "{error}");
}

#[test]
fn other_sites_get_nothing_unless_they_are_listed() {
    for (settings, is_listed) in [("", false), ("cors_origins = ['https://app.example/']", true)] {
        let (server, _folder) = serve_toy(settings, "");
        for (origin, is_allowed) in
            [("https://app.example", is_listed), ("https://app.example.org", false), ("null", false)]
        {
            let (headers, expected) = (
                [("origin", origin), ("access-control-request-headers", "authorization")],
                if is_allowed { origin } else { "" },
            );
            let (preflight, reply) =
                (server.ask("OPTIONS", SPEECH, &headers, b""), server.ask("POST", SPEECH, &headers, HELLO));
            assert_eq!([&preflight, &reply].map(|it| it.header("access-control-allow-origin")), [expected; 2]);
            assert_eq!(preflight.status == 204, is_allowed);
            assert_eq!(server.ask("POST", VOICES, &headers, b"").status == 403, !is_allowed);
            assert_eq!(WebSocket::with(&server, STREAM, &headers).err(), (!is_allowed).then_some(403));
        }
        assert!(WebSocket::with(&server, REALTIME, &[("origin", &format!("http://{}", server.address))]).is_ok());
    }
}

#[test]
fn users_text_is_not_logged_and_cannot_forge_a_line_a_header_or_a_series() {
    let (folder, hostile) = (Folder::empty(), "private\r\nFORGED \u{1b}[2J\"} 1");
    for (format, filter) in [("text", "info"), ("json", "info"), ("text", "debug"), ("json", "debug")] {
        let mut command = engine(&["serve", "--config", &toy_deployment(&folder, ""), "--log-format", format]);
        command.env("RUST_LOG", filter);
        let server = Server::ready(command);
        for field in ["input", "voice", "model", "response_format", "ref_audio", "seed"] {
            server.speak(&with(&json!({"input": "private"}), json!({field: hostile})));
        }
        server.get("/private%0aFORGED");
        let ids = ["mine-1", "not mine\""].map(|id| server.ask("POST", SPEECH, &[("x-request-id", id)], HELLO));
        assert!(ids[0].header("x-request-id") == "mine-1" && ids[1].header("x-request-id").starts_with("req_"));
        let log = server.log();
        assert!(log.lines().any(|line| line.contains("mine-1") && line.contains("spoken")), "{log}");
        assert!(
            log.contains("private") == (filter == "debug") && !log.contains("\nFORGED") && !log.contains('\u{1b}'),
            "{log}"
        );
        assert!(
            format == "text"
                || log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|it| it["level"].is_string()))
        );
        assert!(!String::from_utf8(server.get("/metrics").body).unwrap().contains("private"));
    }
}
