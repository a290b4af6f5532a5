//! Turns in a made-up voice, and none in steady sounds.

use std::f32::consts::{PI, TAU};

use super::*;

const SETTINGS: TurnSettings = TurnSettings {
    threshold: 0.5,
    silence: Duration::from_millis(500),
};

fn silence(seconds: f32, rate: u32) -> Vec<f32> {
    vec![0.0; (seconds * rate as f32) as usize]
}

/// A vowel whose pitch glides, in syllables of a quarter of a second.
fn voice(seconds: f32, rate: u32) -> Vec<f32> {
    let mut samples = silence(seconds, rate);
    for (index, sample) in samples.iter_mut().enumerate() {
        let time = index as f32 / rate as f32;
        let phase = TAU * 140.0 * time + 8.0 * (TAU * 2.0 * time).sin();
        for harmonic in 1..24 {
            let hertz = 140.0 * harmonic as f32;
            let formant = |centre: f32| 1.0 / (1.0 + ((hertz - centre) / 150.0).powi(2));
            let gain = formant(600.0) + 0.5 * formant(1200.0) + 0.2 * formant(2500.0);
            *sample += gain * (harmonic as f32 * phase).sin();
        }
        *sample *= 0.02 + 0.1 * (PI * 4.0 * time).sin().abs();
    }
    samples
}

/// White noise through a low-pass filter that keeps `memory` of its state, at a deviation of 1.
fn noise(length: usize, memory: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(7);
    let gain = (12.0 * (1.0 - memory * memory)).sqrt();
    let mut state = 0.0;
    let mut next = || {
        state = memory * state + gain * (random.f32() - 0.5);
        state
    };
    (0..length).map(|_| next()).collect()
}

/// A steady tone with many harmonics, as from a transformer.
fn hum(length: usize, hertz: usize) -> Vec<f32> {
    let rate = RATE as usize;
    let sawtooth = |index: usize| (index * hertz % rate) as f32 / rate as f32 - 0.5;
    (0..length).map(|index| 3.0 * sawtooth(index)).collect()
}

fn events(samples: &[f32], rate: u32, piece: usize) -> Vec<TurnEvent> {
    let mut detector = TurnDetector::new(rate, SETTINGS).unwrap();
    let pieces = samples.chunks(piece);
    pieces
        .flat_map(|piece| detector.push(piece).unwrap())
        .collect()
}

#[track_caller]
fn assert_near(time: Duration, seconds: f32) {
    assert!((time.as_secs_f32() - seconds).abs() < 0.2, "{time:?}");
}

#[test]
fn a_short_pause_stays_in_its_turn_at_any_rate_and_in_any_pieces() {
    for rate in [8_000, 16_000, 24_000] {
        let samples = [
            silence(1.0, rate),
            voice(1.0, rate),
            silence(0.35, rate),
            voice(1.0, rate),
            silence(2.0, rate),
        ]
        .concat();
        let found = events(&samples, rate, 480);
        let [
            TurnEvent::Started(start),
            TurnEvent::Paused(_),
            TurnEvent::Resumed,
            TurnEvent::Paused(pause),
            TurnEvent::Stopped(stop),
        ] = found[..]
        else {
            panic!("{found:?} at {rate} Hz");
        };
        assert_near(start, 1.0);
        assert_near(pause, 3.5);
        assert_near(stop, 3.85);
        assert_eq!(events(&samples, rate, 7), found);
        assert_eq!(events(&samples, rate, samples.len()), found);
    }
}

#[test]
fn ten_minutes_of_a_steady_sound_start_no_turn() {
    let length = 600 * RATE as usize;
    let sounds = [
        ("silence", silence(600.0, RATE)),
        ("hiss", noise(length, 0.0)),
        ("rumble", noise(length, 0.98)),
        ("hum", hum(length, 120)),
    ];
    for (name, sound) in sounds {
        for gain in [0.01, 0.2] {
            let mut samples = silence(1.0, RATE);
            samples.extend(sound.iter().map(|sample| gain * sample));
            assert_eq!(events(&samples, RATE, 1600), [], "{name} at {gain}");
        }
    }
}

#[test]
fn a_turn_ends_in_a_hum_that_the_network_takes_for_a_voice() {
    let mut samples = [silence(3.0, RATE), voice(1.0, RATE), silence(3.0, RATE)].concat();
    let background = hum(samples.len(), 120);
    for (sample, hum) in samples.iter_mut().zip(background) {
        *sample += 0.01 * hum;
    }
    let found = events(&samples, RATE, 1600);
    let [TurnEvent::Started(_), .., TurnEvent::Stopped(stop)] = found[..] else {
        panic!("{found:?}");
    };
    assert_near(stop, 4.5);
}
