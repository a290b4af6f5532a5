//! Tests of the framing, on whole and on fragmented input.

use serde_json::json;

use super::*;

const LIMIT: usize = 200;
const MALFORMED: [(&str, &str); 9] = [
    ("GET / HTTP/1.1\r\n\r\n", "the header is not JSON"),
    ("[1]\n", "the header is not a JSON object"),
    ("{\"payload_length\":2}\n{\n", "no `type`"),
    (
        "{\"type\":\"a\",\"data\":1}\n",
        "`data` is not a JSON object",
    ),
    (
        "{\"type\":\"a\",\"data_length\":-1}\n",
        "`data_length` is not a number",
    ),
    (
        "{\"type\":\"a\",\"data_length\":2,\"payload_length\":\"1\"}\n{}",
        "`payload_length` is not a number",
    ),
    (
        "{\"type\":\"a\",\"data_length\":1,\"payload_length\":2}\n{x\n",
        "the data is not JSON",
    ),
    (
        "{\"type\":\"a\",\"payload_length\":200}\n%",
        "the frame has 234 bytes, and the limit is 200",
    ),
    ("%%\n", "the header is over the limit of 200 bytes"),
];

/// `%` stands for as many bytes as the limit.
fn bytes(text: &str) -> Vec<u8> {
    text.replace('%', &"x".repeat(LIMIT)).into()
}

fn chunk() -> Frame {
    Frame {
        payload: b"\n\xff{".into(),
        ..Frame::new("audio-chunk", json!({ "é": "\n" }))
    }
}

fn decode(bytes: &[u8]) -> Vec<Result<Frame, String>> {
    let mut decoder = Decoder::new(LIMIT);
    decoder.push(bytes);
    std::iter::from_fn(|| decoder.next_frame()).collect()
}

#[test]
fn frames_are_written_with_their_lengths_in_bytes() {
    let expected = b"{\"type\":\"audio-chunk\",\"data_length\":11,\"payload_length\":3}\n\
        {\"\xc3\xa9\":\"\\n\"}\n\xff{";
    assert_eq!(chunk().to_bytes(), expected);
    assert_eq!(
        Frame::new("describe", Value::Null).to_bytes(),
        b"{\"type\":\"describe\"}\n"
    );
}

#[test]
fn data_is_merged_over_the_headers() {
    let bytes = b"{\"type\": \"a\", \"version\": \"1\", \
        \"data\": {\"x\": 1, \"y\": 1}, \"data_length\": 7, \
        \"payload_length\": null}\n{\"y\":2}";
    assert_eq!(
        decode(bytes),
        [Ok(Frame::new("a", json!({ "x": 1, "y": 2 })))]
    );
}

#[test]
fn a_malformed_frame_gives_one_error_and_the_next_is_read() {
    for (malformed, cause) in MALFORMED {
        let found = decode(&[bytes(malformed), chunk().to_bytes()].concat());
        assert!(
            found[0].as_ref().is_err_and(|error| error.contains(cause)),
            "{found:?}"
        );
        assert_eq!(found[1..], [Ok(chunk())]);
    }
}

#[test]
fn an_oversized_entry_is_never_kept() {
    for start in [
        "{\"type\":\"a\",\"data_length\":18446744073709551615,\"payload_length\":9}\n",
        "{",
    ] {
        let mut decoder = Decoder::new(LIMIT);
        decoder.push(start.as_bytes());
        for _ in 0..100 {
            decoder.push(&[b' '; 70]);
            assert!(decoder.part.len() + decoder.unread.len() <= LIMIT);
        }
        assert!(decoder.next_frame().unwrap().unwrap_err().contains("limit"));
        assert_eq!(decoder.next_frame(), None);
    }
}

#[test]
fn frames_are_the_same_however_the_bytes_are_cut() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut stream = Vec::new();
        for _ in 0..8 {
            if rng.bool() {
                stream.extend(chunk().to_bytes());
            } else {
                let (malformed, _cause) = rng.choice(MALFORMED).unwrap();
                stream.extend(bytes(malformed));
            }
        }
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..stream.len());
            stream[at] = rng.choice(*b"\n9{\"\xff").unwrap();
        }
        let mut decoder = Decoder::new(LIMIT);
        let mut found = Vec::new();
        for piece in stream.chunks(rng.usize(1..300)) {
            decoder.push(piece);
            found.extend((0..rng.usize(..3)).filter_map(|_| decoder.next_frame()));
        }
        found.extend(std::iter::from_fn(|| decoder.next_frame()));
        assert_eq!(found, decode(&stream));
    }
}
