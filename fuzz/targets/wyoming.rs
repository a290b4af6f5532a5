//! Wyoming frames. The first byte sets the limit on a frame, and the second the size of the pieces that arrive.
#![no_main]

// By path, so that the server is not built.
#[path = "../../engine/crates/server/src/wyoming_frames/mod.rs"]
mod wyoming_frames;

use wyoming_frames::{Decoder, Frame};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [limit, piece, bytes @ ..] = input else {
        return;
    };
    let limit = 4 * usize::from(*limit);
    let results = decode(limit, [bytes]);
    assert_eq!(
        decode(limit, bytes.chunks(usize::from(*piece % 16) + 1)),
        results
    );
    for frame in results.into_iter().flatten() {
        assert!(frame.payload.len() <= limit);
        assert_eq!(decode(usize::MAX, [&frame.to_bytes()[..]]), [Ok(frame)]);
    }
});

fn decode<'a>(
    limit: usize,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Vec<Result<Frame, String>> {
    let (mut decoder, mut results) = (Decoder::new(limit), Vec::new());
    for piece in pieces {
        decoder.push(piece);
        results.extend(std::iter::from_fn(|| decoder.next_frame()));
    }
    results
}
