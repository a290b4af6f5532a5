//! Whole files give the signal that was put into them.

use super::files::{DELAYED, EXACT, FLOAT, INTEGER, Wav, fixture};
use crate::decode::decode;
use crate::test_signals::{snr, sweep};

#[test]
fn every_format_gives_the_signal_at_its_length() {
    for file in EXACT {
        let name = file.name;
        let expected = sweep(file.rate);
        let decoded = decode(&fixture(name), 1.2).expect(name);
        assert_eq!(decoded.media_type, file.media_type, "{name}");
        assert_eq!(decoded.rate, file.rate, "{name}");
        assert_eq!(decoded.samples.len(), expected.len(), "{name}");
        let snr = snr(&expected, &decoded.samples);
        assert!(snr > file.min_snr, "{name}: {snr} dB");
    }
}

#[test]
fn formats_that_state_no_delay_lose_nothing() {
    let expected = sweep(44100);
    for (name, delay) in DELAYED {
        let samples = decode(&fixture(name), 1.2).expect(name).samples;
        let padding = samples.len() - delay - expected.len();
        assert!(padding < 1152, "{name}");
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
    const CLUSTER_ID: &[u8] = b"\x1F\x43\xB6\x75";
    const UNKNOWN_SIZE: [u8; 8] = *b"\x01\xFF\xFF\xFF\xFF\xFF\xFF\xFF";

    let mut bytes = fixture("sweep.webm");
    let expected = decode(&bytes, 30.0).unwrap();
    let size_offsets: Vec<_> = (0..bytes.len())
        .filter(|&offset| bytes[..offset].ends_with(CLUSTER_ID))
        .collect();
    assert!(size_offsets.len() >= 3);
    for &start in size_offsets.iter().rev() {
        let last = start + bytes[start].leading_zeros() as usize;
        bytes.splice(start..=last, UNKNOWN_SIZE);
    }
    assert!(decode(&bytes, 30.0).unwrap() == expected);
}

/// The bytes that hold a 16-bit level exactly, in a WAV encoding.
fn wav_sample(sample: f32, encoding: u16, bits: u16) -> Vec<u8> {
    match (encoding, bits) {
        (INTEGER, _) => {
            let left_aligned = ((sample * 32768.0) as i32) << 16;
            left_aligned.to_le_bytes()[4 - usize::from(bits / 8)..].to_vec()
        }
        (_, 32) => sample.to_le_bytes().to_vec(),
        _ => f64::from(sample).to_le_bytes().to_vec(),
    }
}

fn bit_patterns(samples: &[f32]) -> Vec<u32> {
    samples.iter().map(|sample| sample.to_bits()).collect()
}

#[test]
fn lossless_forms_of_the_same_samples_are_identical() {
    let expected = decode(&fixture("sweep.flac"), 30.0).unwrap().samples;
    for (encoding, bits) in [
        (INTEGER, 16),
        (INTEGER, 24),
        (INTEGER, 32),
        (FLOAT, 32),
        (FLOAT, 64),
    ] {
        for channels in [1, 2, 3, 6, 40] {
            let mut data = Vec::new();
            for &sample in &expected {
                data.extend(wav_sample(sample, encoding, bits).repeat(channels.into()));
            }
            let wav = Wav {
                channels,
                extensible: channels > 2,
                ..Wav::mono(encoding, bits)
            };
            let samples = decode(&wav.with_data(&data), 30.0).unwrap().samples;
            assert!(
                bit_patterns(&samples) == bit_patterns(&expected),
                "{encoding} {bits} {channels}"
            );
        }
    }
}

#[test]
fn eight_bit_wav_is_unsigned() {
    let file = Wav::mono(INTEGER, 8).with_data(&[0, 128, 192]);
    assert_eq!(decode(&file, 1.0).unwrap().samples, [-1.0, 0.0, 0.5]);
}

#[test]
fn wav_levels_are_exact_whatever_size_is_declared() {
    let wav = Wav {
        channels: 2,
        rate: 192_000,
        ..Wav::mono(INTEGER, 16)
    };
    let data = [-32768, 0, 1, 1].map(i16::to_le_bytes).concat();
    let mut file = wav.with_data(&data);
    let riff_size_offset = 4;
    let data_size_offset = file.len() - data.len() - 4;
    for size in [8, 0, u32::MAX, 0x7FFF_F000] {
        for offset in [riff_size_offset, data_size_offset] {
            file[offset..offset + 4].copy_from_slice(&size.to_le_bytes());
        }
        assert_eq!(decode(&file, 1.0).unwrap().samples, [-0.5, 1.0 / 32768.0]);
    }
}
