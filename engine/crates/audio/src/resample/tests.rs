//! The length, timing and filtering of both resamplers.

use super::{StreamResampler, resample};
use crate::test_signals::{power, snr, sweep, tone};

const RATE_PAIRS: [(u32, u32); 6] = [
    (24_000, 8000),
    (22_050, 24_000),
    (8000, 48_000),
    (48_000, 44_100),
    (24_000, 44_101),
    (44_100, 8001),
];

fn resample_in_chunks(samples: &[f32], from: u32, to: u32, chunk_length: usize) -> Vec<f32> {
    let mut resampler = StreamResampler::new(from, to).unwrap();
    let mut output = Vec::new();
    for chunk in samples.chunks(chunk_length) {
        output.extend(resampler.push(chunk).unwrap());
    }
    output.extend(resampler.finish().unwrap());
    output
}

#[test]
fn a_stream_has_its_exact_length_and_chunks_do_not_matter() {
    for (from, to) in RATE_PAIRS {
        for length in [0, 1, 2, 100, 3001] {
            let input = tone(440.0, from, length);
            let output = resample_in_chunks(&input, from, to, usize::MAX);
            assert_eq!(output.len(), (length * to as usize).div_ceil(from as usize));
            for chunk_length in [1, 77] {
                assert_eq!(resample_in_chunks(&input, from, to, chunk_length), output);
            }
        }
    }
}

#[test]
fn a_stream_may_have_the_lowest_and_highest_input_rates() {
    assert_eq!(resample_in_chunks(&[0.5; 2], 1, 48_000, 1).len(), 96_000);
    assert_eq!(
        resample_in_chunks(&[0.5; 9601], 768_000, 8000, 500).len(),
        101
    );
}

#[test]
fn a_streamed_tone_comes_out_undelayed() {
    for (from, to) in RATE_PAIRS {
        let output = resample_in_chunks(&tone(3400.0, from, 8000), from, to, 500);
        let expected = tone(3400.0, to, output.len());
        let middle = 400..output.len() - 400;
        let snr = snr(&expected[middle.clone()], &output[middle]);
        assert!(snr > 80.0, "{from} to {to}: {snr} dB");
    }
}

#[test]
fn a_stream_loses_what_the_lower_rate_cannot_carry() {
    for hertz in [4010.0, 4500.0, 7000.0, 11_000.0] {
        let input = tone(hertz, 24_000, 6000);
        let output = resample_in_chunks(&input, 24_000, 8000, 500);
        let power_left = power(&output[100..1900]) / power(&input);
        assert!(power_left < 1e-8, "{hertz} Hz: {power_left}");
    }
}

#[test]
fn a_stream_holds_back_under_six_milliseconds_at_the_lowest_rate() {
    let mut resampler = StreamResampler::new(24_000, 8000).unwrap();
    assert_eq!(resampler.push(&[0.0; 2400]).unwrap().len(), 800 - 47);
}

#[test]
fn a_clip_keeps_its_signal_in_place() {
    let expected = sweep(24_000);
    for from in [
        8000, 11_025, 16_000, 22_050, 44_100, 44_101, 48_000, 191_999,
    ] {
        let input = sweep(from);
        let output = resample(&input, from, 24_000).unwrap();
        assert_eq!(output.len(), (input.len() * 24_000).div_ceil(from as usize));
        // The sweep starts and stops abruptly, which no band-limited signal does.
        let snr = snr(&expected[2400..26_400], &output[2400..26_400]);
        assert!(snr > 80.0, "{from}: {snr}");

        let from_one_sample = resample(&[0.5], from, 24_000).unwrap();
        assert_eq!(from_one_sample.len(), 24_000usize.div_ceil(from as usize));
    }
}

#[test]
fn a_clip_at_the_wanted_rate_is_unchanged() {
    assert_eq!(resample(&[0.1, 0.2], 24_000, 24_000).unwrap(), [0.1, 0.2]);
}

#[test]
fn a_clip_with_no_rate_is_refused() {
    assert!(resample(&[0.1], 0, 24_000).is_err());
}

#[test]
fn a_clip_loses_what_the_lower_rate_cannot_carry() {
    let half_scale = tone(12_500.0, 48_000, 48_000);
    let input: Vec<f32> = half_scale.iter().map(|sample| 2.0 * sample).collect();
    let output = resample(&input, 48_000, 24_000).unwrap();
    assert!(
        output[2000..22_000]
            .iter()
            .all(|sample| sample.abs() < 1e-4)
    );
}
