use super::*;
use crate::decode::decode;
use crate::wav_file;

const RATE: u32 = 8000;
const LENGTH: ClipLength = ClipLength {
    min_seconds: 1.0,
    max_seconds: 30.0,
};

/// A tone and a silence in turn, for so many seconds each, over a hiss of this amplitude.
fn recording(seconds: &[f32], hiss: f32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut samples = Vec::new();
    for (index, length) in seconds.iter().enumerate() {
        let amplitude = if index % 2 == 0 { 0.3 } else { 0.0 };
        for at in 0..(length * RATE as f32) as usize {
            samples.push(amplitude * (0.3 * at as f32).sin() + hiss * (2.0 * random.f32() - 1.0));
        }
    }
    wav_file(RATE, &samples)
}

fn check(file: &[u8], wanted: WantedPart, span: Range<f64>, change: Option<Change>) {
    let (clip, selection) = select_clip(file, wanted, LENGTH).unwrap();
    let found = &selection.span;
    assert!((found.start - span.start).abs() < 0.02, "{found:?}");
    assert!((found.end - span.end).abs() < 0.02, "{found:?}");
    assert_eq!(selection.change, change);
    let sample_at = |seconds: f64| (seconds * f64::from(RATE)).round() as usize;
    let whole = decode(file, f32::INFINITY).unwrap().samples;
    assert!(clip.samples == whole[sample_at(found.start)..sample_at(found.end)]);
}

#[test]
fn a_fit_clip_is_unchanged() {
    check(
        &recording(&[0.0, 0.9, 4.0, 3.0, 4.0, 0.9], 0.0),
        WantedPart::default(),
        0.0..12.8,
        None,
    );
    check(
        &recording(&[30.0], 0.0),
        WantedPart::default(),
        0.0..30.0,
        None,
    );
}

#[test]
fn long_silences_and_clicks_are_trimmed_even_in_noise() {
    for hiss in [0.0, 0.02] {
        let file = recording(&[0.02, 19.98, 5.0, 20.0, 0.05], hiss);
        check(
            &file,
            WantedPart::default(),
            19.75..25.25,
            Some(Change::Trimmed),
        );
    }
    let one_word = recording(&[0.0, 5.0, 0.3, 5.0], 0.0);
    check(
        &one_word,
        WantedPart::default(),
        4.75..5.76,
        Some(Change::Trimmed),
    );
}

#[test]
fn a_long_recording_is_cut_at_clear_pauses_and_spans_no_long_silence() {
    let file = recording(
        &[3.0, 9.0, 2.0, 8.0, 6.0, 0.3, 7.0, 0.8, 9.0, 0.2, 9.0, 5.7],
        0.001,
    );
    check(
        &file,
        WantedPart::default(),
        21.75..35.55,
        Some(Change::Cut),
    );
}

#[test]
fn a_wanted_part_is_taken_exactly_unless_it_is_too_long() {
    let file = recording(&[10.0, 5.0, 4.0, 5.0, 12.0, 5.0, 8.0, 11.0], 0.0);
    let part = |start, end| WantedPart { start, end };
    check(&file, part(Some(11.5), Some(22.0)), 11.5..22.0, None);
    check(&file, part(Some(40.0), Some(99.0)), 40.0..60.0, None);
    check(
        &file,
        part(Some(12.0), None),
        23.75..36.25,
        Some(Change::Cut),
    );
    let error = select_clip(&file, part(Some(61.0), None), LENGTH).unwrap_err();
    assert!(error.contains("lasts 60.0 s"), "{error}");
}

#[test]
fn any_recording_gives_a_clip_within_the_limits() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let mut seconds = vec![1.1];
        for _ in 0..random.usize(0..8) {
            seconds.push(40.0 * random.f32().powi(3));
        }
        let (clip, _) =
            select_clip(&recording(&seconds, 0.0), WantedPart::default(), LENGTH).unwrap();
        let length = clip.samples.len() as f32 / RATE as f32;
        assert!((1.0..=30.0).contains(&length), "{length} s of {seconds:?}");
    }
}

#[test]
fn only_a_quiet_clip_is_raised_and_it_never_clips() {
    assert_eq!(raise_if_quiet(&mut [0.011, -0.011]), None);
    assert_eq!(raise_if_quiet(&mut [0.0; 4]), None);
    let mut quiet = [0.005, -0.005];
    assert!((raise_if_quiet(&mut quiet).unwrap() - 20.0).abs() < 0.01);
    assert!((quiet[0] - RAISED_RMS).abs() < 1e-6);

    let mut with_click = vec![0.001; 100_000];
    with_click[0] = 0.45;
    raise_if_quiet(&mut with_click).unwrap();
    assert!((with_click[0] - MAX_RAISED_PEAK).abs() < 1e-6);
}
