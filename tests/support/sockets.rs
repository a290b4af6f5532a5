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

/// The limit only ends a hung test.
fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(300)))
        .and(socket.set_nodelay(true))
        .unwrap();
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

    /// A refusal gives its status.
    pub fn with(
        server: &Server,
        route: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Self, u16> {
        let mut request = format!("ws://{}{route}", server.address)
            .into_client_request()
            .unwrap();
        headers.iter().for_each(|(name, value)| {
            _ = request.headers_mut().insert(*name, value.parse().unwrap())
        });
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

    /// The JSON messages up to and with one of this type. An error or the end must be that one.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut messages = Vec::new();
        loop {
            let message = self.next();
            let (found, is_last) = (
                message["type"].as_str().unwrap().to_owned(),
                message["type"] == kind,
            );
            assert!(
                is_last || !["error", "close"].contains(&&*found),
                "{message} after {messages:?}"
            );
            messages.extend((found != "binary").then_some(message));
            if is_last {
                return messages;
            }
        }
    }

    #[track_caller]
    pub fn last(&mut self, kind: &str) -> Value {
        self.until(kind).pop().unwrap_or_default()
    }

    /// Sends the pieces as one utterance, and gives its audio and its messages.
    pub fn utter(
        &mut self,
        pieces: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> (Vec<u8>, Vec<Value>) {
        pieces
            .into_iter()
            .for_each(|piece| self.send("input.text", json!({"text": piece.as_ref()})));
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
        let address = log
            .split_once("Wyoming on tcp://")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap();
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
        let (mut frames, mut bytes) = (Vec::<Frame>::new(), [0; 4096]);
        while frames.last().is_none_or(|last| last.kind != kind) {
            match self.decoder.next_frame() {
                Some(frame) => frames.push(frame.unwrap()),
                None => match self.socket.read(&mut bytes).unwrap() {
                    0 => panic!(
                        "it closed after {:?}",
                        Vec::from_iter(frames.iter().map(|it| (&it.kind, &it.data)))
                    ),
                    count => self.decoder.push(&bytes[..count]),
                },
            }
        }
        frames
    }
}
