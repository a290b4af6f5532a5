//! The fields `loudness` and `true_peak`.

use descant_audio::integrated_loudness;
use serde_json::{Value, json};

use crate::plugins::{serve_toy, toy_audio};
use crate::support::*;

/// The toy's sample rate.
const RATE: u32 = 8000;

/// A text that the toy speaks as a tone of 1 kHz. Its two letters' distance sets the level.
pub fn tone(letters: &str, seconds: usize) -> String {
    letters.repeat(seconds * 1000)
}

pub fn assert_loudness(samples: &[f32], expected: f32) {
    let lufs = integrated_loudness(samples, RATE).unwrap();
    assert!((lufs - expected).abs() < 0.5, "{lufs} LUFS");
}

fn request(text: &str, more: Value) -> Value {
    with(&json!({"input": text, "split_granularity": "none"}), more)
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().copied().map(f32::abs).fold(0.0, f32::max)
}

#[test]
fn a_reply_reaches_its_loudness_whole_or_streamed() {
    let (server, _folder) = serve_toy("", "");
    let text = tone("az", 5);
    for way in [Value::Null, json!("audio")] {
        for lufs in [-35.0, -24.0] {
            let fields = json!({"loudness": lufs, "stream_format": way});
            let samples = server.speak(&request(&text, fields)).samples();
            assert_eq!(samples.len(), toy_audio(&text).len());
            assert_loudness(&samples, lufs);
        }
    }
}

#[test]
fn a_whisper_gets_the_same_gain_as_the_rest_of_its_voice() {
    let (server, _folder) = serve_toy("", "");
    let text = format!("{} [pause 1s] {}", tone("az", 4), tone("ac", 2));
    let natural = server.speak(&request(&text, json!({}))).samples();
    for way in [Value::Null, json!("audio")] {
        let fields = json!({"loudness": -35, "stream_format": way});
        let levelled = server.speak(&request(&text, fields)).samples();
        let gain = levelled[0] / natural[0];
        assert!(gain < 0.6, "{gain}");
        let expected: Vec<f32> = natural.iter().map(|sample| sample * gain).collect();
        assert!(snr(&expected, &levelled) > 60.0);
    }
}

#[test]
fn each_voice_of_a_cast_gets_its_own_gain() {
    const FRAMES: usize = 12;
    let (server, _checkpoint) = crate::http::serve("tiny-custom");
    let request = json!({
        "input": "Who is there? [voice lan] Nobody. [voice default] Good.",
        "seed": 1,
        "max_new_tokens": FRAMES,
        "ignore_eos": true,
    });
    let natural = server.speak(&request).samples();
    let levelled = server
        .speak(&with(&request, json!({"loudness": -35})))
        .samples();
    let energy = |samples: &[f32]| samples.iter().map(|sample| sample * sample).sum::<f32>();
    let [first, other, last] = [0, 1, 2].map(|line| {
        let start = line * (natural.len() - FRAMES * FRAME) / 2;
        let range = start..start + FRAMES * FRAME;
        let lufs = integrated_loudness(&levelled[range.clone()], 24_000).unwrap();
        (
            energy(&levelled[range.clone()]) / energy(&natural[range]),
            lufs,
        )
    });
    assert!((last.0 / first.0 - 1.0).abs() < 1e-3, "{first:?} {last:?}");
    assert!(
        (other.0 / first.0 - 1.0).abs() > 5e-3,
        "{first:?} {other:?}"
    );
    assert!((other.1 + 35.0).abs() < 0.05, "{other:?}");
}

#[test]
fn peaks_are_limited_with_or_without_a_target() {
    let (server, _folder) = serve_toy("", "");
    let text = tone("az", 1);
    for (fields, decibels) in [
        (json!({"loudness": -10}), -1.0),
        (json!({"loudness": -10, "true_peak": -6}), -6.0),
        (json!({"true_peak": -9}), -9.0),
    ] {
        let samples = server.speak(&request(&text, fields)).samples();
        let highest = 20.0 * peak(&samples).log10();
        assert!(decibels - 2.0 < highest && highest <= decibels, "{highest}");
    }
}

#[test]
fn silence_stays_silent_and_a_value_out_of_range_is_refused() {
    let (server, _folder) = serve_toy("", "");
    let silence = server.speak(&json!({"input": "[pause 1s]", "loudness": -19}));
    assert_eq!(silence.samples(), [0.0; RATE as usize]);
    for field in ["loudness", "true_peak"] {
        let reply = server.speak(&json!({"input": "Hi", field: 19}));
        reply.error(400, Some(field));
    }
}
