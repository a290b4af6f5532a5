//! Fuzzes the decoder of Wyoming frames.
//!
//! The input's first byte sets the size limit on a frame, its second byte sets the size of the
//! chunks that arrive, and the other bytes are the stream.
#![no_main]

// This module is included by path, so that the server is not built.
#[path = "../../engine/crates/server/src/wyoming_frames/mod.rs"]
mod wyoming_frames;

use wyoming_frames::{Decoder, Frame};

const MAX_CHUNK_BYTES: u8 = 16;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [limit_byte, size_byte, stream @ ..] = input else {
        return;
    };
    let limit = 4 * usize::from(*limit_byte);
    let chunk_bytes = usize::from(size_byte % MAX_CHUNK_BYTES) + 1;

    let results = decode(limit, [stream]);
    assert_eq!(decode(limit, stream.chunks(chunk_bytes)), results);

    for frame in results.into_iter().flatten() {
        assert!(frame.payload.len() <= limit);
        let encoded = frame.to_bytes();
        assert_eq!(decode(usize::MAX, [&encoded[..]]), [Ok(frame)]);
    }
});

fn decode<'a>(
    limit: usize,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Vec<Result<Frame, String>> {
    let mut decoder = Decoder::new(limit);
    let mut results = Vec::new();
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(result) = decoder.next_frame() {
            results.push(result);
        }
    }
    results
}
