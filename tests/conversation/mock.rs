//! A chat server that a test plays step by step.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::eventually;

pub struct MockChat(TcpListener);

/// A request that has been read. Dropping it closes the connection.
pub struct Exchange {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    socket: TcpStream,
    has_begun: bool,
}

impl MockChat {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.0.local_addr().unwrap())
    }

    /// Waits for the next request.
    pub fn accept(&self) -> Exchange {
        let mut accepted = None;
        eventually("the chat server is asked", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        let (socket, _) = accepted.unwrap();
        socket.set_nonblocking(false).unwrap();

        let mut reader = BufReader::new(&socket);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(reader.read_line(&mut head).unwrap() > 0, "{head}");
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        Exchange {
            head,
            body: serde_json::from_slice(&body).unwrap(),
            socket,
            has_begun: false,
        }
    }
}

impl Exchange {
    /// Each message of the request, as `ROLE: CONTENT`.
    pub fn prompt(&self) -> Vec<String> {
        let messages = self.body["messages"].as_array().unwrap();
        let line = |message: &Value| {
            let [role, content] = ["role", "content"].map(|key| message[key].as_str().unwrap());
            format!("{role}: {content}")
        };
        messages.iter().map(line).collect()
    }

    /// Sends a server-sent event, and returns whether the connection is still open.
    pub fn send(&mut self, data: impl std::fmt::Display) -> bool {
        let mut text = String::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            text +=
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";
        }
        text += &format!("data: {data}\r\n\r\n");
        self.socket.write_all(text.as_bytes()).is_ok()
    }

    pub fn send_delta(&mut self, delta: Value) -> bool {
        self.send(json!({"choices": [{"delta": delta, "finish_reason": null}]}))
    }

    pub fn write(&mut self, text: &str) -> bool {
        self.send_delta(json!({"content": text}))
    }

    pub fn finish(mut self, reason: &str) {
        self.send(json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
        self.send(json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}}));
        self.send("[DONE]");
    }

    /// Gives a whole reply, word by word.
    pub fn answer(mut self, text: &str) {
        for word in text.split_inclusive(' ') {
            self.write(word);
        }
        self.finish("stop");
    }

    pub fn refuse(mut self, status: u16, error: Value) {
        let body = json!({"error": error});
        let reply = format!("HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n{body}");
        self.socket.write_all(reply.as_bytes()).unwrap();
    }
}
