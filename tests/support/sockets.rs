//! Clients of the WebSocket and Wyoming protocols.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use descant_server::wyoming_frames::{Decoder, Frame};
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message};

use super::Server;

pub const STREAM: &str = "/v1/audio/speech/stream";
pub const REALTIME: &str = "/v1/realtime";

/// Opens a socket. The read timeout is only there to end a test that hangs.
fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(300)))
        .unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

pub struct WebSocket {
    pub socket: tungstenite::WebSocket<TcpStream>,
    /// All binary frames so far.
    pub audio: Vec<u8>,
}

impl WebSocket {
    pub fn open(server: &Server, route: &str) -> Self {
        Self::with(server, route, &[]).unwrap()
    }

    /// Opens a session with extra headers. If the server refuses, the error is the HTTP status.
    pub fn with(
        server: &Server,
        route: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Self, u16> {
        let mut request = format!("ws://{}{route}", server.address)
            .into_client_request()
            .unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match tungstenite::client(request, connect(&server.address)) {
            Ok((socket, _)) => Ok(Self {
                socket,
                audio: Vec::new(),
            }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub fn send(&mut self, kind: &str, mut fields: Value) {
        fields["type"] = kind.into();
        self.socket.send(fields.to_string().into()).unwrap();
    }

    /// A binary frame comes as `{"type": "binary"}`, and the end as `{"type": "close", "code": …}`.
    pub fn next(&mut self) -> Value {
        loop {
            match self.socket.read().unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                Message::Binary(bytes) => {
                    self.audio.extend(bytes);
                    return json!({"type": "binary"});
                }
                Message::Close(frame) => {
                    return json!({"type": "close", "code": frame.map(|it| u16::from(it.code))});
                }
                _ => {}
            }
        }
    }

    /// Reads the JSON messages up to and including one of type `kind`. An error message or a close
    /// frame fails the test, unless `kind` asks for it.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut messages = Vec::new();
        loop {
            let message = self.next();
            let is_last = message["type"] == kind;
            let is_fatal = message["type"] == "error" || message["type"] == "close";
            assert!(is_last || !is_fatal, "{message} after {messages:?}");
            if message["type"] != "binary" {
                messages.push(message);
            }
            if is_last {
                return messages;
            }
        }
    }

    /// As [`Self::until`], but returns only the last message.
    #[track_caller]
    pub fn last(&mut self, kind: &str) -> Value {
        self.until(kind).pop().unwrap_or_default()
    }

    /// Sends the pieces as one utterance, and gives its audio and its messages.
    pub fn utter(
        &mut self,
        pieces: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> (Vec<u8>, Vec<Value>) {
        for piece in pieces {
            self.send("input.text", json!({"text": piece.as_ref()}));
        }
        self.send("input.done", json!({}));
        let messages = self.until("session.done");
        (std::mem::take(&mut self.audio), messages)
    }
}

pub struct Wyoming {
    pub socket: TcpStream,
    decoder: Decoder,
}

impl Wyoming {
    pub fn open(server: &Server) -> Self {
        let log = server.log();
        let (_, rest) = log.split_once("Wyoming on tcp://").unwrap();
        let address = rest.lines().next().unwrap();
        Self {
            socket: connect(address),
            decoder: Decoder::new(1 << 24),
        }
    }

    pub fn send(&mut self, kind: &str, data: Value) {
        self.socket
            .write_all(&Frame::new(kind, data).to_bytes())
            .unwrap();
    }

    /// The frames up to and with one of this type.
    pub fn until(&mut self, kind: &str) -> Vec<Frame> {
        let mut frames = Vec::<Frame>::new();
        let mut bytes = [0; 4096];
        while frames.last().is_none_or(|last| last.kind != kind) {
            if let Some(frame) = self.decoder.next_frame() {
                frames.push(frame.unwrap());
                continue;
            }
            let count = self.socket.read(&mut bytes).unwrap();
            if count == 0 {
                let seen: Vec<_> = frames.iter().map(|it| (&it.kind, &it.data)).collect();
                panic!("the connection closed after {seen:?}");
            }
            self.decoder.push(&bytes[..count]);
        }
        frames
    }
}
