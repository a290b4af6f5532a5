use std::f64::consts::TAU;

use super::*;

/// Name, media type, rate, and the least signal-to-noise ratio in dB. All decode to exactly 1.2 s.
const EXACT: [(&str, &str, u32, f64); 12] = [
    ("sweep.flac", "audio/flac", 8000, 85.0),
    ("streamed.flac", "audio/flac", 8000, 85.0),
    ("mulaw.wav", "audio/wav", 8000, 30.0),
    ("sweep.mp3", "audio/mpeg", 44100, 20.0),
    ("sweep.m4a", "audio/mp4", 44100, 20.0),
    ("sweep.ogg", "audio/ogg", 44100, 25.0),
    ("one-page.ogg", "audio/ogg", 44100, 25.0),
    ("sweep.opus", "audio/ogg", 48000, 20.0),
    // The encoder's speech mode shifts the phase: libopus decodes this at 7.8 dB too.
    ("speech.opus", "audio/ogg", 48000, 7.5),
    // The same with libopus: the encoder has few bits for three channels.
    ("surround.opus", "audio/ogg", 48000, 9.0),
    ("opus.mp4", "audio/mp4", 48000, 20.0),
    ("sweep.webm", "audio/webm", 48000, 20.0),
];
/// These do not state their encoder's delay, which is given here.
const DELAYED: [(&str, usize); 3] = [
    ("untagged.mp3", 1105),
    ("sweep.aac", 1024),
    ("fragmented.m4a", 1024),
];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn sweep(rate: u32) -> Vec<f32> {
    let times = (0..rate * 6 / 5).map(|index| f64::from(index) / f64::from(rate));
    times
        .map(|t| (0.5 * (TAU * (200.0 * t + 500.0 * t * t)).sin()) as f32)
        .collect()
}

fn snr(expected: &[f32], actual: &[f32]) -> f64 {
    let signal: f64 = expected
        .iter()
        .map(|&sample| f64::from(sample).powi(2))
        .sum();
    let noise: f64 = expected
        .iter()
        .zip(actual)
        .map(|(&a, &b)| f64::from(a - b).powi(2))
        .sum();
    10.0 * (signal / noise).log10()
}

fn chunk(name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [
        name,
        &(body.len() as u32).to_le_bytes(),
        body,
        &[0][..body.len() % 2],
    ]
    .concat()
}

fn wav(
    encoding: u16,
    bits: u16,
    channels: u16,
    rate: u32,
    extensible: bool,
    data: &[u8],
) -> Vec<u8> {
    let (tag, frame) = (
        if extensible { 0xFFFE } else { encoding },
        channels * bits / 8,
    );
    let mut format = [tag, channels].map(u16::to_le_bytes).concat();
    format.extend(
        [rate, rate * u32::from(frame)]
            .map(u32::to_le_bytes)
            .concat(),
    );
    format.extend([frame, bits].map(u16::to_le_bytes).concat());
    if extensible {
        format.extend(
            [
                22, bits, 0, 0, encoding, 0, 0, 0x10, 0x80, 0xAA00, 0x3800, 0x719B,
            ]
            .map(u16::to_le_bytes)
            .concat(),
        );
    }
    chunk(
        b"RIFF",
        &[
            b"WAVE".to_vec(),
            chunk(b"fmt ", &format),
            chunk(b"junk", b"odd"),
            chunk(b"data", data),
        ]
        .concat(),
    )
}

#[track_caller]
fn assert_refused(bytes: &[u8], max_seconds: f32, words: &str) {
    let error = decode(bytes, max_seconds)
        .map(|decoded| decoded.samples.len())
        .unwrap_err();
    assert!(error.contains(words), "{error}");
}

#[test]
fn every_format_gives_the_signal_at_its_length() {
    let wrong = EXACT.iter().filter_map(|&(name, media_type, rate, least_snr)| {
        let expected = sweep(rate);
        let found = decode(&fixture(name), 1.2)
            .map(|found| ((found.media_type, found.rate, found.samples.len()), snr(&expected, &found.samples)));
        let is_right =
            matches!(found, Ok((facts, snr)) if facts == (media_type, rate, expected.len()) && snr > least_snr);
        (!is_right).then(|| format!("{name}: {found:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn formats_that_state_no_delay_lose_nothing() {
    for (name, delay) in DELAYED {
        let (samples, expected) = (
            decode(&fixture(name), 1.2).expect(name).samples,
            sweep(44100),
        );
        assert!(
            (0..1152).contains(&(samples.len() - delay - expected.len())),
            "{name}"
        );
        assert!(snr(&expected, &samples[delay..]) > 20.0, "{name}");
    }
}

#[test]
fn stereo_opus_is_the_mean_of_its_channels() {
    let samples = decode(&fixture("stereo.webm"), 30.0).unwrap().samples;
    let expected: Vec<_> = sweep(48000).iter().map(|sample| sample / 2.0).collect();
    assert_eq!(samples.len(), expected.len());
    assert!(snr(&expected, &samples) > 20.0);
}

#[test]
fn webm_clusters_may_have_no_size_as_browsers_record_them() {
    let mut bytes = fixture("sweep.webm");
    let expected = decode(&bytes, 30.0).unwrap();
    let sizes: Vec<_> = (4..bytes.len())
        .filter(|&end| bytes[..end].ends_with(b"\x1F\x43\xB6\x75"))
        .collect();
    assert!(sizes.len() >= 3);
    for &start in sizes.iter().rev() {
        let end = start + bytes[start].leading_zeros() as usize;
        bytes.splice(start..=end, *b"\x01\xFF\xFF\xFF\xFF\xFF\xFF\xFF");
    }
    assert!(decode(&bytes, 30.0).unwrap() == expected);
}

#[test]
fn lossless_forms_of_the_same_samples_are_identical() {
    let expected = decode(&fixture("sweep.flac"), 30.0).unwrap().samples;
    for (encoding, bits) in [(1, 16), (1, 24), (1, 32), (3, 32), (3, 64)] {
        let encode = |&sample: &f32| match (encoding, bits) {
            (1, _) => (((sample * 32768.0) as i32) << 16).to_le_bytes()
                [4 - usize::from(bits / 8)..]
                .to_vec(),
            (_, 32) => sample.to_le_bytes().to_vec(),
            _ => f64::from(sample).to_le_bytes().to_vec(),
        };
        for channels in [1, 2, 3, 6, 40] {
            let data: Vec<_> = expected
                .iter()
                .flat_map(|sample| encode(sample).repeat(channels.into()))
                .collect();
            let samples = decode(
                &wav(encoding, bits, channels, 8000, channels > 2, &data),
                30.0,
            )
            .unwrap()
            .samples;
            let same_bits = samples
                .iter()
                .map(|sample| sample.to_bits())
                .eq(expected.iter().map(|s| s.to_bits()));
            assert!(same_bits, "{encoding} {bits} {channels}");
        }
    }
}

#[test]
fn wav_levels_are_exact_whatever_size_is_declared() {
    assert_eq!(
        decode(&wav(1, 8, 1, 8000, false, &[0, 128, 192]), 1.0)
            .unwrap()
            .samples,
        [-1.0, 0.0, 0.5]
    );
    let mut bytes = wav(
        1,
        16,
        2,
        192_000,
        false,
        &[-32768, 0, 1, 1].map(i16::to_le_bytes).concat(),
    );
    for size in [8, 0, u32::MAX, 0x7FFF_F000] {
        let data_size = bytes.len() - 12;
        for offset in [4, data_size] {
            bytes[offset..offset + 4].copy_from_slice(&size.to_le_bytes());
        }
        assert_eq!(decode(&bytes, 1.0).unwrap().samples, [-0.5, 1.0 / 32768.0]);
    }
}

#[test]
fn bad_files_are_explained() {
    assert_refused(b"", 1.0, "is empty");
    assert_refused(&wav(1, 16, 1, 8000, false, &[]), 1.0, "is empty");
    assert_refused(b"<html>not audio</html>", 1.0, "it is not WAV");
    assert_refused(&wav(1, 16, 0, 8000, false, &[0; 2]), 1.0, "damaged");
    assert_refused(
        &wav(3, 32, 1, 8000, false, &f32::NAN.to_le_bytes()),
        1.0,
        "not finite",
    );
    assert_refused(
        &wav(3, 64, 1, 8000, false, &1e300f64.to_le_bytes()),
        1.0,
        "not finite",
    );
    for rate in [0, 7999, 192_001] {
        assert_refused(
            &wav(1, 16, 1, rate, false, &[0; 2]),
            1.0,
            "8000 to 192000 Hz",
        );
    }
    assert_refused(
        &wav(1, 8, 1, 8000, false, &[0; 8001]),
        1.0,
        "is longer than the limit of 1 s",
    );
    for (name, ..) in EXACT {
        assert_refused(&fixture(name), 1.18, "is longer than the limit of 1.18 s");
    }
}

#[test]
fn cut_files_are_refused() {
    let declare_a_length = EXACT
        .iter()
        .map(|entry| entry.0)
        .filter(|&name| name != "streamed.flac");
    for name in declare_a_length.chain(["fragmented.m4a", "stereo.webm", "sweep.aac"]) {
        let bytes = fixture(name);
        for length in [bytes.len() / 2, bytes.len() * 9 / 10] {
            let result = decode(&bytes[..length], 30.0).map(|decoded| decoded.samples.len());
            assert!(
                result
                    .as_ref()
                    .is_err_and(|error| error.starts_with("is cut short")),
                "{name}: {result:?}"
            );
        }
    }
}

#[test]
fn damaged_files_never_panic_or_hang() {
    let mut state = 0x9E37_79B9_7F4A_7C15_u64;
    let mut below = |bound: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let names = EXACT
        .iter()
        .map(|entry| entry.0)
        .chain(DELAYED.map(|entry| entry.0));
    for original in names
        .map(fixture)
        .chain([wav(3, 32, 2, 8000, true, &[1; 800])])
    {
        for round in 0..40 {
            let (mut bytes, length) = (original.clone(), original.len());
            for _ in 0..round % 4 * 2 {
                // Headers and indexes are at the ends.
                let offset = [
                    below(length),
                    below(length.min(700)),
                    length - 1 - below(length.min(900)),
                ][below(3)];
                bytes[offset] ^= 1 << below(8);
            }
            if round % 4 == 0 {
                bytes.truncate(below(length));
            }
            if let Ok(decoded) = decode(&bytes, 2.0) {
                assert!(decoded.samples.len() < 3 * decoded.rate as usize);
            }
        }
    }
}

#[test]
fn resampling_keeps_the_signal_in_place() {
    for from in [8000, 11025, 16000, 22050, 44100, 44101, 48000, 191_999] {
        let (input, expected) = (sweep(from), sweep(24000));
        let output = resample(&input, from, 24000).unwrap();
        assert_eq!(output.len(), (input.len() * 24000).div_ceil(from as usize));
        // The sweep starts and stops abruptly, which no band-limited signal does.
        let snr = snr(&expected[2400..26400], &output[2400..26400]);
        assert!(snr > 80.0, "{from}: {snr}");
        assert_eq!(
            resample(&[0.5], from, 24000).unwrap().len(),
            24000usize.div_ceil(from as usize)
        );
    }
    assert_eq!(resample(&[0.1, 0.2], 24000, 24000).unwrap(), [0.1, 0.2]);
    assert!(resample(&[0.1], 0, 24000).is_err());
}

#[test]
fn resampling_removes_what_the_new_rate_cannot_hold() {
    let tone: Vec<_> = (0..48000)
        .map(|index| (TAU * 12_500.0 * f64::from(index) / 48000.0).sin() as f32)
        .collect();
    assert!(
        resample(&tone, 48000, 24000).unwrap()[2000..22000]
            .iter()
            .all(|sample| sample.abs() < 1e-4)
    );
}
