//! Decodes frames from bytes that arrive in pieces.

use std::collections::VecDeque;
use std::mem::take;

use serde_json::{Map, Value};

use super::frame::Frame;

/// An incremental decoder. A malformed frame gives one error, and decoding goes on with the next
/// frame. If the caller takes every frame after each push, the decoder never holds more than its
/// limit.
pub struct Decoder {
    max_frame_bytes: usize,
    state: State,
    /// The header or the body so far.
    part: Vec<u8>,
    ready: Option<Result<Frame, String>>,
    /// The bytes that came after `ready`. They stay undecoded, since bytes take far less room than
    /// the errors that they may turn into.
    unread: VecDeque<u8>,
}

#[derive(Default)]
enum State {
    #[default]
    Header,
    Body(PendingFrame),
    /// Discards the remainder of a header line that is too long.
    SkipLine,
    /// Discards this many more bytes of a refused frame's body.
    Skip(u64),
}

/// A frame whose header has been read. Its body is its data and then its payload.
struct PendingFrame {
    frame: Frame,
    data_length: usize,
    body_length: usize,
}

impl Decoder {
    /// `max_frame_bytes` limits a frame's header, data and payload together.
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            max_frame_bytes,
            state: State::Header,
            part: Vec::new(),
            ready: None,
            unread: VecDeque::new(),
        }
    }

    /// Adds bytes that have arrived. They may begin and end anywhere in a frame.
    pub fn push(&mut self, bytes: &[u8]) {
        let used = if self.unread.is_empty() {
            self.read(bytes)
        } else {
            0
        };
        self.unread.extend(&bytes[used..]);
    }

    /// The next frame or the reason that it is malformed, or `None` if more bytes are needed.
    pub fn next_frame(&mut self) -> Option<Result<Frame, String>> {
        let mut unread = take(&mut self.unread);
        while self.ready.is_none() && !unread.is_empty() {
            let used = self.read(unread.as_slices().0);
            unread.drain(..used);
        }
        if !unread.is_empty() {
            self.unread = unread;
        }
        self.ready.take()
    }

    /// Reads until a result is ready and the bytes of a refused frame are skipped. Returns the
    /// number of bytes used.
    fn read(&mut self, bytes: &[u8]) -> usize {
        let mut used = 0;
        while used < bytes.len()
            && (self.ready.is_none() || matches!(self.state, State::SkipLine | State::Skip(_)))
        {
            used += self.step(&bytes[used..]);
        }
        used
    }

    /// Consumes what the current state can use of `bytes`, and returns how many that was.
    fn step(&mut self, bytes: &[u8]) -> usize {
        match take(&mut self.state) {
            State::Header => self.read_header(bytes),
            State::Body(pending) => self.read_body(pending, bytes),
            State::SkipLine => self.skip_line(bytes),
            State::Skip(left) => {
                let used = left.min(bytes.len() as u64);
                self.skip(left - used);
                used as usize
            }
        }
    }

    fn read_header(&mut self, bytes: &[u8]) -> usize {
        let line_length = line_length(bytes);
        let used = line_length.unwrap_or(bytes.len());
        let limit = self.max_frame_bytes;
        if self.part.len() + used > limit {
            self.ready = Some(Err(format!(
                "the header is over the limit of {limit} bytes"
            )));
            self.part = Vec::new();
            self.state = State::SkipLine;
            return 0;
        }
        self.part.extend(&bytes[..used]);
        if line_length.is_some() {
            self.end_header();
        }
        used
    }

    fn read_body(&mut self, pending: PendingFrame, bytes: &[u8]) -> usize {
        let used = bytes.len().min(pending.body_length - self.part.len());
        self.part.extend(&bytes[..used]);
        if self.part.len() == pending.body_length {
            self.ready = Some(pending.complete(take(&mut self.part)));
        } else {
            self.state = State::Body(pending);
        }
        used
    }

    fn skip_line(&mut self, bytes: &[u8]) -> usize {
        if let Some(length) = line_length(bytes) {
            return length;
        }
        self.state = State::SkipLine;
        bytes.len()
    }

    fn skip(&mut self, length: u64) {
        self.state = if length == 0 {
            State::Header
        } else {
            State::Skip(length)
        };
    }

    fn end_header(&mut self) {
        let line = take(&mut self.part);
        if line.trim_ascii().is_empty() {
            return;
        }
        let header = match parse_object("the header", &line) {
            Ok(header) => header,
            Err(error) => {
                self.ready = Some(Err(error));
                return;
            }
        };
        // The body of a refused frame is skipped, as far as the header states valid lengths.
        let data_length = stated_length(&header, "data_length").unwrap_or(0);
        let payload_length = stated_length(&header, "payload_length").unwrap_or(0);
        let body_length = data_length.saturating_add(payload_length);
        let frame_length = body_length.saturating_add(line.len() as u64);
        match self.check_header(header, frame_length) {
            Ok(frame) if body_length == 0 => self.ready = Some(Ok(frame)),
            Ok(frame) => {
                self.state = State::Body(PendingFrame {
                    frame,
                    data_length: data_length as usize,
                    body_length: body_length as usize,
                });
            }
            Err(error) => {
                self.ready = Some(Err(error));
                self.skip(body_length);
            }
        }
    }

    /// The frame that `header` begins, without its body.
    fn check_header(
        &self,
        mut header: Map<String, Value>,
        frame_length: u64,
    ) -> Result<Frame, String> {
        let Some(Value::String(kind)) = header.remove("type") else {
            return Err("the header has no `type` that is a string".into());
        };
        let data = header.remove("data").unwrap_or_default();
        if !data.is_object() && !data.is_null() {
            return Err("the header's `data` is not a JSON object".into());
        }
        stated_length(&header, "data_length")?;
        stated_length(&header, "payload_length")?;
        let limit = self.max_frame_bytes;
        if frame_length > limit as u64 {
            return Err(format!(
                "the frame has {frame_length} bytes, and the limit is {limit}"
            ));
        }
        Ok(Frame::new(&kind, data))
    }
}

impl PendingFrame {
    fn complete(self, mut body: Vec<u8>) -> Result<Frame, String> {
        let mut frame = self.frame;
        if self.data_length > 0 {
            let data = parse_object("the data", &body[..self.data_length])?;
            frame.data.extend(data);
            body.drain(..self.data_length);
        }
        frame.payload = body;
        Ok(frame)
    }
}

/// The length of the first line with its line break, or `None` if the line has not ended.
fn line_length(bytes: &[u8]) -> Option<usize> {
    let line_break = bytes.iter().position(|&byte| byte == b'\n')?;
    Some(line_break + 1)
}

/// A length that is absent or null is zero.
fn stated_length(header: &Map<String, Value>, name: &str) -> Result<u64, String> {
    match header.get(name) {
        None | Some(Value::Null) => Ok(0),
        Some(length) => length
            .as_u64()
            .ok_or_else(|| format!("`{name}` is not a number of bytes")),
    }
}

fn parse_object(name: &str, bytes: &[u8]) -> Result<Map<String, Value>, String> {
    match serde_json::from_slice(bytes) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(format!("{name} is not a JSON object")),
        Err(error) => Err(format!("{name} is not JSON: {error}")),
    }
}

#[cfg(test)]
mod tests;
