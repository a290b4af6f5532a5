//! What can be checked without a decoder.

use super::{in_chunks, voice};
use crate::{Encoder, Format, Stretcher, pcm16, wav_file};

#[test]
fn encoders_and_stretchers_can_move_between_threads() {
    let (encoder, stretcher) = (
        Encoder::file(Format::Pcm, 8000, None).unwrap(),
        Stretcher::new(8000, 2.0),
    );
    let bytes = std::thread::spawn(move || encoder.whole(&stretcher.finish()))
        .join()
        .unwrap();
    assert_eq!(bytes, Ok(Vec::new()));
}

#[test]
fn wav_and_pcm_are_the_plain_samples() {
    let input = voice(24_000, 1000);
    let mut expected = wav_file(24_000, &input);
    assert_eq!(
        Encoder::file(Format::Wav, 24_000, None)
            .unwrap()
            .whole(&input)
            .unwrap(),
        expected
    );
    expected[4..8].fill(0xFF);
    expected[40..44].fill(0xFF);
    assert_eq!(
        in_chunks(
            Encoder::streamed(Format::Wav, 24_000, None).unwrap(),
            &input,
            7
        ),
        expected
    );
    assert_eq!(
        in_chunks(
            Encoder::streamed(Format::Pcm, 24_000, None).unwrap(),
            &input,
            7
        ),
        pcm16(&input)
    );
}

#[test]
fn chunks_do_not_change_the_bytes() {
    let input = voice(24_000, 20_000);
    for format in Format::ALL {
        for open in [Encoder::file, Encoder::streamed] {
            let encoder = || open(format, 24_000, Some(16_000)).unwrap();
            let whole = encoder().whole(&input).unwrap();
            for chunk in [1, 1921] {
                assert!(
                    in_chunks(encoder(), &input, chunk) == whole,
                    "{format:?} in chunks of {chunk}"
                );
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
    for (format, rate, frame) in cases {
        let mut encoder = Encoder::streamed(format, rate, None).unwrap();
        encoder.push(&[]).unwrap();
        assert!(
            !encoder.push(&voice(rate, frame)).unwrap().is_empty(),
            "{format:?} at {rate}"
        );
        assert!(encoder.finish().unwrap().head.is_empty());
    }
}

#[test]
fn wild_samples_clip() {
    let wild = [7.0, f32::NEG_INFINITY, f32::NAN, 0.5].repeat(1000);
    let tame = [1.0, -1.0, 0.0, 0.5].repeat(1000);
    for format in Format::ALL {
        for asked in [None, Some(16_000)] {
            let encode = |samples| {
                Encoder::file(format, 24_000, asked)
                    .unwrap()
                    .whole(samples)
                    .unwrap()
            };
            assert!(encode(&wild) == encode(&tame), "{format:?}");
        }
    }
}

#[test]
fn a_flac_file_states_its_length() {
    let bytes = in_chunks(
        Encoder::file(Format::Flac, 24_000, None).unwrap(),
        &voice(24_000, 5000),
        700,
    );
    assert_eq!(bytes[22..26], 5000u32.to_be_bytes());
}
