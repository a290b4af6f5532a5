//! How a reply's word timestamps and the result of its verification are written.

use std::time::Duration;

use axum::response::AppendHeaders;
use descant_session::{FailedSegment, Summary};
use descant_text::TimedWord;
use serde_json::{Value, json};

use crate::json::Object;

/// Proxies refuse a response with much longer headers. The limit is vLLM-Omni's.
const MAX_HEADER_BYTES: usize = 4096;

/// A list of words in vLLM-Omni's shape.
pub fn words_json(words: &[TimedWord]) -> Value {
    let word_json = |word: &TimedWord| json!({"word": word.text, "start_ms": milliseconds(word.start), "end_ms": milliseconds(word.end)});
    words.iter().map(word_json).collect()
}

/// Rounds to the nearest millisecond.
pub fn milliseconds(time: Duration) -> u64 {
    (time.as_secs_f64() * 1000.0).round() as u64
}

/// The fields that report a verification. A reply that was not verified has none.
pub fn verification_fields(summary: &Summary) -> Object {
    let mut fields = Object::new();
    if summary.verified_segments > 0 {
        fields.insert("verify_retries".into(), summary.retries.into());
        fields.insert("failed_segments".into(), failed_segments_json(summary));
    }
    fields
}

/// Adds a reply's word timestamps and its verification, where it has them, to the object `fields`.
pub fn add_review(fields: &mut Value, summary: &Summary) {
    if let Some(words) = &summary.words {
        fields["word_timestamps"] = words_json(words);
    }
    for (name, value) in verification_fields(summary) {
        fields[name] = value;
    }
}

/// What [`add_review`] adds, as the headers of a reply whose body is its audio.
pub fn review_headers(summary: &Summary) -> AppendHeaders<Vec<(String, String)>> {
    let mut headers = Vec::new();
    if let Some(words) = &summary.words {
        headers.push(json_header("x-word-timestamps", &words_json(words)));
    }
    if summary.verified_segments > 0 {
        headers.push(("x-verify-retries".into(), summary.retries.to_string()));
        headers.push(json_header(
            "x-failed-segments",
            &failed_segments_json(summary),
        ));
    }
    AppendHeaders(headers)
}

fn failed_segments_json(summary: &Summary) -> Value {
    let segment_json = |segment: &FailedSegment| {
        json!({
            "segment": segment.number,
            "text": segment.text,
            "heard": segment.heard,
            "fault": segment.fault.name(),
            "start_ms": milliseconds(segment.start),
            "end_ms": milliseconds(segment.end),
        })
    };
    summary.failed_segments.iter().map(segment_json).collect()
}

/// The header `name` with `value`, or `name-omitted` with its size if it is too long.
fn json_header(name: &str, value: &Value) -> (String, String) {
    let text = ascii_json(value);
    if text.len() <= MAX_HEADER_BYTES {
        return (name.into(), text);
    }
    let reason = format!("oversize; bytes={}; limit={MAX_HEADER_BYTES}", text.len());
    (format!("{name}-omitted"), reason)
}

/// A header can hold only printable ASCII, so all else is written with JSON's escapes.
fn ascii_json(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        if c == ' ' || c.is_ascii_graphic() {
            text.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            text += &format!("\\u{unit:04x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_ascii_and_reads_back_as_the_same_words() {
        let value = json!(["naïve", "图", "𠮷", "\u{7f}\r\n\"\\"]);
        let (_, text) = json_header("x", &value);
        assert!(text.chars().all(|c| c.is_ascii_graphic()), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
