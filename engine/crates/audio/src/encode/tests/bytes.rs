//! What can be checked without a decoder.

use super::encode_in_chunks;
use crate::test_signals::voice;
use crate::{Encoder, Format, Stretcher, pcm16, wav_file};

#[test]
fn encoders_and_stretchers_can_move_between_threads() {
    let encoder = Encoder::file(Format::Pcm, 8000, None).unwrap();
    let stretcher = Stretcher::new(8000, 2.0);
    let thread = std::thread::spawn(move || encoder.whole(&stretcher.finish()));
    assert_eq!(thread.join().unwrap(), Ok(Vec::new()));
}

#[test]
fn wav_and_pcm_are_the_plain_samples() {
    let input = voice(24_000, 1000);
    let mut expected = wav_file(24_000, &input);
    let file = Encoder::file(Format::Wav, 24_000, None).unwrap();
    assert_eq!(file.whole(&input).unwrap(), expected);

    // A stream states both of its sizes as unknown.
    expected[4..8].fill(0xFF);
    expected[40..44].fill(0xFF);
    let stream = Encoder::streamed(Format::Wav, 24_000, None).unwrap();
    assert_eq!(encode_in_chunks(stream, &input, 7), expected);

    let pcm = Encoder::streamed(Format::Pcm, 24_000, None).unwrap();
    assert_eq!(encode_in_chunks(pcm, &input, 7), pcm16(&input));
}

#[test]
fn chunks_do_not_change_the_bytes() {
    let input = voice(24_000, 20_000);
    for format in Format::ALL {
        for open in [Encoder::file, Encoder::streamed] {
            let encoder = || open(format, 24_000, Some(16_000)).unwrap();
            let whole = encoder().whole(&input).unwrap();
            for chunk_length in [1, 1921] {
                let chunked = encode_in_chunks(encoder(), &input, chunk_length);
                assert!(chunked == whole, "{format:?} in chunks of {chunk_length}");
            }
        }
    }
}

#[test]
fn a_stream_gives_audio_with_its_first_frame_and_has_no_head() {
    let cases = [
        (Format::Wav, 24_000, 1),
        (Format::Mulaw, 8000, 1),
        (Format::Mp3, 24_000, 576),
        (Format::Mp3, 48_000, 1152),
        (Format::Opus, 24_000, 480),
        (Format::Aac, 24_000, 1024),
        (Format::Flac, 24_000, 512),
    ];
    for (format, rate, frame_length) in cases {
        let mut encoder = Encoder::streamed(format, rate, None).unwrap();
        let _header = encoder.push(&[]).unwrap();
        let audio = encoder.push(&voice(rate, frame_length)).unwrap();
        assert!(!audio.is_empty(), "{format:?} at {rate}");
        assert!(encoder.finish().unwrap().head.is_empty());
    }
}

#[test]
fn samples_out_of_range_are_clipped() {
    let out_of_range = [7.0, f32::NEG_INFINITY, f32::NAN, 0.5].repeat(1000);
    let clipped = [1.0, -1.0, 0.0, 0.5].repeat(1000);
    for format in Format::ALL {
        for asked_rate in [None, Some(16_000)] {
            let encode = |samples| {
                let encoder = Encoder::file(format, 24_000, asked_rate).unwrap();
                encoder.whole(samples).unwrap()
            };
            assert!(encode(&out_of_range) == encode(&clipped), "{format:?}");
        }
    }
}

#[test]
fn a_flac_file_states_its_length() {
    let encoder = Encoder::file(Format::Flac, 24_000, None).unwrap();
    let bytes = encode_in_chunks(encoder, &voice(24_000, 5000), 700);
    assert_eq!(bytes[22..26], 5000u32.to_be_bytes());
}
