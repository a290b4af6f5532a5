//! Frames from bytes that arrive in pieces.

use std::collections::VecDeque;
use std::mem::take;

use serde_json::{Map, Value};

use crate::wyoming_frames::Frame;

/// A malformed frame gives one error, and decoding goes on with the next. A caller that takes every frame after each
/// push leaves at most the limit here.
pub struct Decoder {
    max_frame_bytes: usize,
    state: State,
    /// The header or the body so far.
    part: Vec<u8>,
    ready: Option<Result<Frame, String>>,
    /// What came after `ready`. It stays as bytes, which take far less room than the errors that they may hold.
    unread: VecDeque<u8>,
}

#[derive(Default)]
enum State {
    #[default]
    Header,
    Body {
        frame: Frame,
        data_length: usize,
        length: usize,
    },
    SkipLine,
    Skip(u64),
}

impl Decoder {
    /// The limit is on a frame's header, data and payload together.
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            max_frame_bytes,
            state: State::Header,
            part: Vec::new(),
            ready: None,
            unread: VecDeque::new(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let used = if self.unread.is_empty() {
            self.read(bytes)
        } else {
            0
        };
        self.unread.extend(&bytes[used..]);
    }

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

    /// Reads until a result is ready and what it refused is passed. Gives the number of bytes used.
    fn read(&mut self, bytes: &[u8]) -> usize {
        let mut used = 0;
        while used < bytes.len()
            && (self.ready.is_none() || matches!(self.state, State::SkipLine | State::Skip(_)))
        {
            used += self.step(&bytes[used..]);
        }
        used
    }

    fn step(&mut self, bytes: &[u8]) -> usize {
        let line_length = || {
            bytes
                .iter()
                .position(|&byte| byte == b'\n')
                .map(|at| at + 1)
        };
        match take(&mut self.state) {
            State::Header => {
                let end = line_length();
                let used = end.unwrap_or(bytes.len());
                if self.part.len() + used > self.max_frame_bytes {
                    self.ready = Some(Err(format!(
                        "the header is over the limit of {} bytes",
                        self.max_frame_bytes
                    )));
                    (self.part, self.state) = (Vec::new(), State::SkipLine);
                    return 0;
                }
                self.part.extend(&bytes[..used]);
                if end.is_some() {
                    self.end_header();
                }
                used
            }
            State::Body {
                frame,
                data_length,
                length,
            } => {
                let used = bytes.len().min(length - self.part.len());
                self.part.extend(&bytes[..used]);
                if self.part.len() == length {
                    self.ready = Some(with_body(frame, take(&mut self.part), data_length));
                } else {
                    self.state = State::Body {
                        frame,
                        data_length,
                        length,
                    };
                }
                used
            }
            State::SkipLine => line_length().unwrap_or_else(|| {
                self.state = State::SkipLine;
                bytes.len()
            }),
            State::Skip(left) => {
                let used = left.min(bytes.len() as u64);
                self.skip(left - used);
                used as usize
            }
        }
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
        let header = match object("the header", &line) {
            Ok(header) => header,
            Err(error) => return self.ready = Some(Err(error)),
        };
        let lengths = ["data_length", "payload_length"].map(|name| match header.get(name) {
            None | Some(Value::Null) => Ok(0),
            Some(length) => length
                .as_u64()
                .ok_or_else(|| format!("`{name}` is not a number of bytes")),
        });
        let length = lengths
            .iter()
            .flatten()
            .fold(0, |sum: u64, &length| sum.saturating_add(length));
        let (total, limit) = (
            length.saturating_add(line.len() as u64),
            self.max_frame_bytes,
        );
        let checked = without_body(header).and_then(|frame| match lengths {
            [Err(error), _] | [_, Err(error)] => Err(error),
            _ if total > limit as u64 => Err(format!(
                "the frame has {total} bytes, and the limit is {limit}"
            )),
            [Ok(data_length), _] => Ok((frame, data_length as usize)),
        });
        match checked {
            Ok((frame, _)) if length == 0 => self.ready = Some(Ok(frame)),
            Ok((frame, data_length)) => {
                self.state = State::Body {
                    frame,
                    data_length,
                    length: length as usize,
                }
            }
            Err(error) => {
                self.ready = Some(Err(error));
                self.skip(length);
            }
        }
    }
}

fn without_body(mut header: Map<String, Value>) -> Result<Frame, String> {
    match (
        header.remove("type"),
        header.remove("data").unwrap_or_default(),
    ) {
        (Some(Value::String(kind)), data @ (Value::Object(_) | Value::Null)) => {
            Ok(Frame::new(&kind, data))
        }
        (Some(Value::String(_)), _) => Err("the header's `data` is not a JSON object".into()),
        _ => Err("the header has no `type` that is a string".into()),
    }
}

fn with_body(mut frame: Frame, mut body: Vec<u8>, data_length: usize) -> Result<Frame, String> {
    if data_length > 0 {
        frame
            .data
            .extend(object("the data", body.drain(..data_length).as_slice())?);
    }
    Ok(Frame {
        payload: body,
        ..frame
    })
}

fn object(name: &str, bytes: &[u8]) -> Result<Map<String, Value>, String> {
    match serde_json::from_slice(bytes) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(format!("{name} is not a JSON object")),
        Err(error) => Err(format!("{name} is not JSON: {error}")),
    }
}

#[cfg(test)]
mod tests;
