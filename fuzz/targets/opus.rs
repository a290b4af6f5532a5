//! Opus headers and packets, as an upload brings them to `opus-rs`. It leaves out the containers, since a fuzzer could
//! not get past Ogg's checksums.
//!
//! The input is a header and then packets, each after one byte that gives its length.
#![no_main]

// By path, so that the other decoders are not built.
#[path = "../../engine/crates/audio/src/decode/opus.rs"]
#[allow(dead_code)]
mod opus;

/// What `opus` imports from the module above it.
fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn undecodable(cause: impl std::fmt::Display) -> String {
    cause.to_string()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    let mut parts = std::iter::from_fn(|| {
        let length = usize::from(*rest.split_off_first()?);
        rest.split_off(..length.min(rest.len()))
    });
    let Some(Ok(mut decoder)) = parts.next().map(|head| opus::Opus::new(head, false)) else {
        return;
    };
    let mut samples = Vec::new();
    for packet in parts.take(16) {
        if decoder.decode(packet, &mut samples).is_ok() {
            assert!(samples.len().is_multiple_of(decoder.channels));
        }
    }
});
