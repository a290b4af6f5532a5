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

pub fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |&(name, bytes): &(&str, &[u8])| {
        let file = if name == "audio_sample" {
            "; filename=\"clip.bin\""
        } else {
            ""
        };
        [
            format!("--cut-here\r\nContent-Disposition: form-data; name=\"{name}\"{file}\r\n\r\n")
                .as_bytes(),
            bytes,
            b"\r\n",
        ]
        .concat()
    };
    parts
        .iter()
        .flat_map(part)
        .chain(*b"--cut-here--\r\n")
        .collect()
}

/// It cannot reach a hub, a proxy, a GPU or the user's cache, unless the test points it at its own.
pub fn command(binary: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command
        .args(arguments)
        .env_clear()
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HOME", "/nonexistent");
    command
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("WGPU_BACKEND", "none")
        .env("XDG_DATA_HOME", "/nonexistent");
    command.env(
        "DESCANT_CACHE",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"),
    );
    command
}

/// `DESCANT_ENGINE` names another binary to test, such as a release build.
pub fn engine(arguments: &[&str]) -> Command {
    command(
        &std::env::var("DESCANT_ENGINE").unwrap_or(env!("CARGO_BIN_EXE_engine").into()),
        arguments,
    )
}

pub struct Exit {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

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

/// Gives its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Vec<u8> {
    let exit = run(command, b"");
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    exit.stdout
}

/// Gives its error. A panic or a signal is not an orderly failure.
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
    engine(
        &[
            &[
                "say",
                "Hello there.",
                "--seed",
                "1",
                "--set",
                "max_new_tokens=3",
                "-o",
                "-",
            ],
            flags,
        ]
        .concat(),
    )
}

pub struct Server {
    child: Child,
    folder: Folder,
    pub address: String,
    agent: Agent,
}

pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection ended before the body did.
    pub cut: bool,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::ready(engine(&[&["serve"], flags].concat()))
    }

    pub fn ready(command: Command) -> Self {
        let server = Self::spawn(command);
        server.wait_until_ready();
        server
    }

    /// Returns as soon as it listens.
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
        let address = |log: String| {
            Some(
                log.split_once("listening on http://")?
                    .1
                    .split_once(['\n', '"'])?
                    .0
                    .to_owned(),
            )
        };
        eventually("the engine listens", || {
            address(server.live_log()).is_some()
        });
        server.address = address(server.log()).unwrap();
        server
    }

    pub fn wait_until_ready(&self) {
        eventually("the engine is ready", || {
            [": ready", ":\"ready\""]
                .iter()
                .any(|line| self.live_log().contains(line))
        });
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.folder.read("log")).into()
    }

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
        let counts =
            || [": reloaded", "nothing has changed"].map(|line| self.log().matches(line).count());
        let before = counts();
        self.signal("HUP");
        eventually("the reload ends", || counts() != before);
        counts()[0] > before[0]
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        succeeds(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }

    /// The sum of the series whose name and labels start so.
    pub fn metric(&self, series: &str) -> f64 {
        let text = String::from_utf8(self.get("/metrics").body).unwrap();
        let values = text
            .lines()
            .filter(|line| line.starts_with(series))
            .map(|line| line.rsplit(' ').next().unwrap());
        values.map(|value| value.parse::<f64>().unwrap()).sum()
    }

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

    pub fn ask(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://{}{route}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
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

    /// Returns once the reply has begun. The function reads the rest.
    pub fn begin(&self, route: &str, request: &Value) -> impl FnOnce() -> Response + use<> {
        let response = self
            .agent
            .post(format!("http://{}{route}", self.address))
            .send(request.to_string())
            .unwrap();
        move || Response::read(response)
    }

    /// The most memory that it has had resident, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        line.trim()
            .trim_end_matches(" kB")
            .parse::<usize>()
            .unwrap()
            << 10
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
        Response::read(
            self.agent
                .get(format!("http://{}{route}", self.address))
                .call()
                .unwrap(),
        )
    }

    pub fn post(&self, route: &str, body: &[u8]) -> Response {
        Response::read(
            self.agent
                .post(format!("http://{}{route}", self.address))
                .send(body)
                .unwrap(),
        )
    }

    /// As a multipart form. `audio_sample` is a file.
    pub fn upload(&self, parts: &[(&str, &[u8])]) -> Response {
        let request = self.agent.post(format!("http://{}{VOICES}", self.address));
        Response::read(
            request
                .content_type("multipart/form-data; boundary=cut-here")
                .send(form(parts))
                .unwrap(),
        )
    }

    pub fn delete(&self, route: &str) -> Response {
        Response::read(
            self.agent
                .delete(format!("http://{}{route}", self.address))
                .call()
                .unwrap(),
        )
    }

    pub fn speak(&self, request: &Value) -> Response {
        self.post(SPEECH, request.to_string().as_bytes())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Response {
    fn read(response: ureq::http::Response<ureq::Body>) -> Self {
        let ((head, reader), mut body) = (response.into_parts(), Vec::new());
        let cut = reader.into_reader().read_to_end(&mut body).is_err();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            cut,
        }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Of a stream of server-sent events.
    pub fn events(&self) -> Vec<Value> {
        let lines = std::str::from_utf8(&self.body)
            .unwrap()
            .lines()
            .filter_map(|line| line.strip_prefix("data: "));
        lines
            .map(|data| serde_json::from_str(data).unwrap_or(data.into()))
            .collect()
    }

    /// Of a whole, successful WAV or PCM reply.
    #[track_caller]
    pub fn samples(&self) -> Vec<f32> {
        assert_eq!(
            (self.status, self.cut),
            (200, false),
            "{}",
            String::from_utf8_lossy(&self.body)
        );
        let pcm = if self.header("content-type") == "audio/wav" {
            &self.body[44..]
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
        assert_eq!(
            error["type"],
            if status < 500 {
                "invalid_request_error"
            } else {
                "server_error"
            }
        );
        assert!(error.get("code").is_some());
        error["message"].as_str().unwrap().into()
    }
}
