//! Opus headers and packets, as an upload brings them to `opus-rs`. The containers are left out,
//! since a fuzzer could not get past Ogg's checksums.
//!
//! The input is a header and then packets, each after one byte that gives its length.
#![no_main]

// These modules are included by path, so that the other decoders are not built.
#[path = "../../engine/crates/audio/src/decode/bytes.rs"]
#[allow(dead_code)]
mod bytes;
#[path = "../../engine/crates/audio/src/decode/error.rs"]
#[allow(dead_code)]
mod error;
#[path = "../../engine/crates/audio/src/decode/opus.rs"]
#[allow(dead_code)]
mod opus;

use opus::{ByteOrder, Opus};

const MAX_PACKETS: usize = 16;

/// Takes a length byte, and up to that many bytes, off the front of `rest`.
fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*rest.split_off_first()?);
    rest.split_off(..length.min(rest.len()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    let Some(header) = take_part(&mut rest) else {
        return;
    };
    let Ok(mut decoder) = Opus::new(header, ByteOrder::LittleEndian) else {
        return;
    };
    let mut samples = Vec::new();
    for packet in std::iter::from_fn(|| take_part(&mut rest)).take(MAX_PACKETS) {
        if decoder.decode(packet, &mut samples).is_ok() {
            assert!(samples.len().is_multiple_of(decoder.channels));
        }
    }
});
