//! The built binary, driven as a user would drive it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use ureq::Agent;
use ureq::http::HeaderMap;

use super::{Folder, eventually};

pub const SPEECH: &str = "/v1/audio/speech";
pub const VOICES: &str = "/v1/audio/voices";

/// The size of the header of the engine's WAV files.
pub const WAV_HEADER_BYTES: usize = 44;

/// Builds a multipart form with the boundary `cut-here`. The part `audio_sample` is a file.
pub fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(name, bytes) in parts {
        let mut head = format!("--cut-here\r\nContent-Disposition: form-data; name=\"{name}\"");
        if name == "audio_sample" {
            head.push_str("; filename=\"clip.bin\"");
        }
        head.push_str("\r\n\r\n");
        body.extend_from_slice(head.as_bytes());
        body.extend_from_slice(bytes);
        body.extend_from_slice(b"\r\n");
    }
    body.extend_from_slice(b"--cut-here--\r\n");
    body
}

/// A command that cannot reach a hub, a proxy, a GPU or the user's cache, unless the test points
/// the command at one of its own.
pub fn command(binary: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command
        .args(arguments)
        .env_clear()
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HOME", "/nonexistent")
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("WGPU_BACKEND", "none")
        .env("XDG_DATA_HOME", "/nonexistent");
    command.env(
        "DESCANT_CACHE",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"),
    );
    command
}

/// The engine's binary as a [`command`]. `DESCANT_ENGINE` names another binary to test, such as a
/// release build.
pub fn engine(arguments: &[&str]) -> Command {
    let binary = std::env::var("DESCANT_ENGINE").unwrap_or_else(|_| BUILT_ENGINE.clone());
    command(&binary, arguments)
}

/// A link to the built binary in the folder of the tests' own binary. Cargo keeps the fresh plugin
/// libraries there, and the engine finds those that lie beside it.
static BUILT_ENGINE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let link = std::env::current_exe()
        .unwrap()
        .with_file_name("engine-under-test");
    // An earlier run has left a link to an older binary.
    let _ = std::fs::remove_file(&link);
    std::fs::hard_link(env!("CARGO_BIN_EXE_engine"), &link).unwrap();
    link.to_str().unwrap().into()
});

/// How a command ended, and what it wrote.
pub struct Exit {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Runs a command to its end, with `stdin` as its input.
pub fn run(command: &mut Command, stdin: &[u8]) -> Exit {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early may never read it.
    let _ = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    Exit {
        code: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Vec<u8> {
    let exit = run(command, b"");
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    exit.stdout
}

/// Runs a command that must fail without a panic or a signal, and returns its standard error.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let exit = run(command, b"");
    assert!(
        matches!(exit.code, Some(1 | 2)),
        "exit {:?}: {}",
        exit.code,
        exit.stderr
    );
    exit.stderr
}

/// `engine say` with a fixed request, writing WAV to standard output.
pub fn say_hello(flags: &[&str]) -> Command {
    let mut command = engine(&["say", "Hello there.", "--seed", "1"]);
    command.args(["--set", "max_new_tokens=3", "-o", "-"]);
    command.args(flags);
    command
}

/// A running `engine serve`, which is killed when the value is dropped.
pub struct Server {
    child: Child,
    folder: Folder,
    pub address: String,
    agent: Agent,
}

/// An HTTP response that has been read to its end.
pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection ended before the body did.
    pub cut: bool,
}

impl Server {
    /// Runs `engine serve` with `flags`, and waits until the server is ready.
    pub fn start(flags: &[&str]) -> Self {
        Self::ready(engine(&[&["serve"], flags].concat()))
    }

    /// Runs a command that serves, and waits until the server is ready.
    pub fn ready(command: Command) -> Self {
        let server = Self::spawn(command);
        server.wait_until_ready();
        server
    }

    /// Runs a command that serves, and returns as soon as the server listens on a free port.
    pub fn spawn(mut command: Command) -> Self {
        let folder = Folder::empty();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let child = command
            .args(["--listen", "127.0.0.1:0"])
            .stderr(log)
            .spawn()
            .unwrap();
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let mut server = Self {
            child,
            folder,
            address: String::new(),
            agent,
        };
        eventually("the engine listens", || {
            listening_address(&server.live_log()).is_some()
        });
        server.address = listening_address(&server.log()).unwrap();
        server
    }

    pub fn wait_until_ready(&self) {
        eventually("the engine is ready", || {
            [": ready", ":\"ready\""]
                .iter()
                .any(|line| self.live_log().contains(line))
        });
    }

    /// Everything that the server has written to standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.folder.read("log")).into()
    }

    /// As [`Self::log`], but fails the test if the server has ended with an error.
    fn live_log(&self) -> String {
        let log = self.log();
        assert!(
            !log.lines().any(|line| line.starts_with("error: ")),
            "{log}"
        );
        log
    }

    /// Sends SIGHUP, and says whether the deploy file was accepted.
    #[cfg(unix)]
    pub fn reload(&self) -> bool {
        let accepted = || self.log().matches(": reloaded").count();
        let refused = || self.log().matches("nothing has changed").count();
        let accepted_before = accepted();
        let refused_before = refused();
        self.signal("HUP");
        eventually("the reload ends", || {
            accepted() > accepted_before || refused() > refused_before
        });
        accepted() > accepted_before
    }

    /// Sends a signal by its short name, such as `TERM`.
    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        succeeds(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
    }

    /// Waits for the server to end. There is no code if a signal ended the process.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }

    /// The sum of all series whose name and labels start with `series`.
    pub fn metric(&self, series: &str) -> f64 {
        let text = String::from_utf8(self.get("/metrics").body).unwrap();
        let values = text
            .lines()
            .filter(|line| line.starts_with(series))
            .map(|line| line.rsplit(' ').next().unwrap());
        values.map(|value| value.parse::<f64>().unwrap()).sum()
    }

    /// Waits until the server holds nothing for any request.
    pub fn assert_drains(&self) {
        let gauges = [
            "requests_running",
            "requests_waiting",
            "lanes_in_use",
            "reserved_bytes",
            "buffer_bytes",
        ];
        eventually("every gauge returns to 0", || {
            gauges
                .iter()
                .all(|name| self.metric(&format!("descant_{name}")) == 0.0)
        });
    }

    fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.address)
    }

    /// Sends a request with any method and headers.
    pub fn ask(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response {
        let mut request = ureq::http::Request::builder()
            .method(method)
            .uri(self.url(route));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        Response::read(self.agent.run(request.body(body).unwrap()).unwrap())
    }

    /// Sends a request on a socket of its own, and reads nothing.
    pub fn send_only(&self, route: &str, body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let head = format!(
            "POST {route} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        socket
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        socket
    }

    /// Returns once the reply has begun. The returned function reads the reply to its end.
    pub fn begin(&self, route: &str, request: &Value) -> impl FnOnce() -> Response + use<> {
        let response = self
            .agent
            .post(self.url(route))
            .send(request.to_string())
            .unwrap();
        move || Response::read(response)
    }

    /// The server's peak resident memory, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        let kibibytes: usize = line.trim().trim_end_matches(" kB").parse().unwrap();
        kibibytes * 1024
    }

    #[cfg(target_os = "linux")]
    pub fn thread_count(&self) -> usize {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id()));
        threads.unwrap().count()
    }

    #[cfg(target_os = "linux")]
    pub fn mapped_files(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap()
    }

    pub fn get(&self, route: &str) -> Response {
        Response::read(self.agent.get(self.url(route)).call().unwrap())
    }

    pub fn post(&self, route: &str, body: &[u8]) -> Response {
        Response::read(self.agent.post(self.url(route)).send(body).unwrap())
    }

    /// Uploads a voice as a multipart [`form`].
    pub fn upload(&self, parts: &[(&str, &[u8])]) -> Response {
        let request = self.agent.post(self.url(VOICES));
        Response::read(
            request
                .content_type("multipart/form-data; boundary=cut-here")
                .send(form(parts))
                .unwrap(),
        )
    }

    pub fn delete(&self, route: &str) -> Response {
        Response::read(self.agent.delete(self.url(route)).call().unwrap())
    }

    pub fn speak(&self, request: &Value) -> Response {
        self.post(SPEECH, request.to_string().as_bytes())
    }
}

/// Finds the server's address in its log, which may be text or JSON.
fn listening_address(log: &str) -> Option<String> {
    let (_, rest) = log.split_once("listening on http://")?;
    let (address, _) = rest.split_once(['\n', '"'])?;
    Some(address.to_owned())
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Response {
    fn read(response: ureq::http::Response<ureq::Body>) -> Self {
        let (head, reader) = response.into_parts();
        let mut body = Vec::new();
        let cut = reader.into_reader().read_to_end(&mut body).is_err();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            cut,
        }
    }

    /// A header's value, or an empty string if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The data of each server-sent event. Data that is not JSON becomes a JSON string.
    pub fn events(&self) -> Vec<Value> {
        let lines = std::str::from_utf8(&self.body)
            .unwrap()
            .lines()
            .filter_map(|line| line.strip_prefix("data: "));
        lines
            .map(|data| serde_json::from_str(data).unwrap_or(data.into()))
            .collect()
    }

    /// The audio of a WAV or PCM reply, which must be successful and complete.
    #[track_caller]
    pub fn samples(&self) -> Vec<f32> {
        let text = || String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, 200, "{}", text());
        assert!(!self.cut, "the reply was cut short: {}", text());
        let pcm = if self.header("content-type") == "audio/wav" {
            &self.body[WAV_HEADER_BYTES..]
        } else {
            &self.body
        };
        super::floats(pcm)
    }

    /// Checks the status and OpenAI's shape, and gives the message.
    #[track_caller]
    pub fn error(&self, status: u16, param: Option<&str>) -> String {
        assert_eq!(
            self.status,
            status,
            "{:.300}",
            String::from_utf8_lossy(&self.body)
        );
        let error = &self.json()["error"];
        assert_eq!(error["param"].as_str(), param, "{error}");
        let kind = if status < 500 {
            "invalid_request_error"
        } else {
            "server_error"
        };
        assert_eq!(error["type"], kind);
        assert!(error.get("code").is_some());
        error["message"].as_str().unwrap().into()
    }
}
