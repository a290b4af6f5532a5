//! Spoken conversations over Realtime. The toy listens and speaks, and the test itself is the chat
//! server, so it sees every prompt and decides when each reply ends.

mod chat_server;
mod history;
mod input;
mod mock;
mod models;
mod turns;

use base64::prelude::*;
use descant_audio::{decode, pcm16};
use serde_json::{Value, json};

use self::mock::{Exchange, MockChat};
use crate::plugins::{toy_audio, toy_deployment};
use crate::support::*;
use crate::transcription::{EARS, TOY_RATE};

const SPEECH_STARTED: &str = "input_audio_buffer.speech_started";
const TRANSCRIBED: &str = "conversation.item.input_audio_transcription.completed";
const AUDIO: &str = "response.output_audio.delta";
const KEY: &str = "sk-0123456789abcdef";

/// A server whose pipeline `agent` hears, asks `chat` and speaks.
struct Agent {
    server: Server,
    chat: MockChat,
    _folder: Folder,
}

impl Agent {
    /// `settings` continue the chat server's table.
    fn start(settings: &str) -> Self {
        let chat = MockChat::start();
        let folder = Folder::empty();
        let tables = format!(
            "{EARS}[pipelines.agent]\nsteps = ['ears', 'llm', 'toy']\n\
             [chat_servers.llm]\nurl = '{}'\nmodel = 'big'\napi_key_env = 'LLM_KEY'\n{settings}",
            chat.url()
        );
        let mut command = engine(&["serve", "--config", &toy_deployment(&folder, &tables)]);
        command.env("LLM_KEY", KEY).env("RUST_LOG", "trace");
        Self {
            server: Server::ready(command),
            chat,
            _folder: folder,
        }
    }

    /// A session at the toy's rate, whose instructions are "Be brief."
    fn connect(&self) -> WebSocket {
        let mut socket = connect(&self.server, "?model=gpt-realtime");
        update(&mut socket, json!({"instructions": "Be brief."}));
        socket
    }

    /// Types a question and asks for its answer, which is then for the test to give.
    fn ask(&self, socket: &mut WebSocket, question: &str) -> Exchange {
        type_in(socket, question);
        socket.send("response.create", json!({}));
        self.chat.accept()
    }
}

/// Opens a session whose audio is at the toy's rate in both directions.
fn connect(server: &Server, query: &str) -> WebSocket {
    let mut socket = WebSocket::open(server, &format!("{REALTIME}{query}"));
    let side = json!({"format": {"type": "audio/pcm", "rate": TOY_RATE}});
    update(
        &mut socket,
        json!({"audio": {"input": side, "output": side}}),
    );
    socket
}

/// Updates the session, and returns it.
fn update(socket: &mut WebSocket, session: Value) -> Value {
    socket.send("session.update", json!({"session": session}));
    socket.last("session.updated")["session"].take()
}

fn set_turn_detection(socket: &mut WebSocket, detection: Value) -> Value {
    let session = update(
        socket,
        json!({"audio": {"input": {"turn_detection": detection}}}),
    );
    session["audio"]["input"]["turn_detection"].clone()
}

fn message(role: &str, text: &str) -> Value {
    json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]})
}

/// Adds a user's message, and returns its id.
fn type_in(socket: &mut WebSocket, text: &str) -> Value {
    socket.send(
        "conversation.item.create",
        json!({"item": message("user", text)}),
    );
    socket.last("conversation.item.done")["item"]["id"].take()
}

/// Sends samples in pieces of 20 ms.
fn append(socket: &mut WebSocket, samples: &[f32]) {
    for piece in samples.chunks(TOY_RATE as usize / 50) {
        append_bytes(socket, &pcm16(piece));
    }
}

fn append_bytes(socket: &mut WebSocket, bytes: &[u8]) {
    let audio = BASE64_STANDARD.encode(bytes);
    socket.send("input_audio_buffer.append", json!({"audio": audio}));
}

fn silence(milliseconds: usize) -> Vec<f32> {
    vec![0.0; milliseconds * TOY_RATE as usize / 1000]
}

/// A second of a voice, which turn detection hears and which is too soft for the toy. The toy hears
/// `text`, which is a click in the middle of it.
fn voice_saying(text: &str) -> Vec<f32> {
    let file = std::fs::read(Kit("qwen3-tts").path("media/voice-a.wav")).unwrap();
    let clip = decode::decode(&file, 10.0).unwrap();
    let mut samples = decode::resample(&clip.samples, clip.rate, TOY_RATE).unwrap();
    let peak = samples.iter().copied().fold(0.0, f32::max);
    for sample in &mut samples {
        *sample *= 0.11 / peak;
    }
    let middle = samples.len() * 3 / 4;
    samples.splice(middle..middle, toy_audio(text));
    samples
}

/// Speaks a whole turn, with the silence that ends it.
fn say(socket: &mut WebSocket, text: &str) {
    append(socket, &[voice_saying(text), silence(1000)].concat());
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

/// The samples of all the audio among `events`.
fn audio_in(events: &[Value]) -> Vec<f32> {
    let deltas = of_type(events, AUDIO).map(|event| from_base64(&event["delta"]));
    floats(&Vec::from_iter(deltas.flatten()))
}

/// Reads up to the end of a response, and returns that response.
fn response(socket: &mut WebSocket) -> Value {
    socket.last("response.done")["response"].take()
}

/// Sends a message that must be refused, and returns the error.
fn refused(socket: &mut WebSocket, kind: &str, fields: Value) -> Value {
    socket.send(kind, fields);
    socket.last("error")["error"].take()
}
