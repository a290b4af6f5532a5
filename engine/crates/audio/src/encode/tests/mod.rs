//! Tests that go through a whole encoder.

mod bytes;
mod ffmpeg;

use crate::Encoder;

/// Encodes `samples` a chunk at a time, and writes the head over the start as a caller would.
fn encode_in_chunks(mut encoder: Encoder, samples: &[f32], chunk_length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for chunk in samples.chunks(chunk_length) {
        bytes.extend(encoder.push(chunk).unwrap());
    }
    let ending = encoder.finish().unwrap();
    bytes.extend(ending.tail);
    bytes[..ending.head.len()].copy_from_slice(&ending.head);
    bytes
}
