//! The `audio.chunk` messages in which the speech WebSocket sends PCM that has word timestamps.

use std::time::Duration;

use base64::prelude::*;
use descant_text::TimedWord;
use serde_json::{Value, json};

use crate::speech::review::{milliseconds, words_json};

/// Makes the fields of one file's messages. Times are from the start of that file.
pub struct TimedChunks {
    /// The words so far, which the last message carries.
    pub words: Vec<TimedWord>,
    sample_rate: u32,
    chunks: usize,
    samples: usize,
}

impl TimedChunks {
    /// For a file of 16-bit samples at this rate.
    pub fn new(sample_rate: u32) -> Self {
        Self {
            words: Vec::new(),
            sample_rate,
            chunks: 0,
            samples: 0,
        }
    }

    /// The message for the file's next `bytes`.
    pub fn audio(&mut self, bytes: &[u8]) -> Value {
        let start = self.time();
        self.samples += bytes.len() / size_of::<i16>();
        self.message(start, bytes, Value::Null)
    }

    /// The last message, which has the words and no audio, and spans the whole file.
    pub fn last(mut self) -> Value {
        let words = words_json(&self.words);
        self.message(Duration::ZERO, &[], words)
    }

    fn time(&self) -> Duration {
        Duration::from_secs(self.samples as u64) / self.sample_rate
    }

    fn message(&mut self, start: Duration, bytes: &[u8], timestamps: Value) -> Value {
        let chunk_id = self.chunks;
        self.chunks += 1;
        json!({
            "chunk_id": chunk_id,
            "chunk_start_ms": milliseconds(start),
            "chunk_end_ms": milliseconds(self.time()),
            "sample_rate": self.sample_rate,
            "audio_b64": BASE64_STANDARD.encode(bytes),
            "timestamps": timestamps,
        })
    }
}
