//! Bad files are refused with a reason, and never make this crate's code panic.

use std::cell::RefCell;
use std::sync::Once;

use fastrand::Rng;

use super::files::{DELAYED, EXACT, FLOAT, INTEGER, Wav, fixture};
use crate::decode::decode;
use crate::decode::error::catch_panic;

#[track_caller]
fn refusal(bytes: &[u8], max_seconds: f32) -> String {
    match decode(bytes, max_seconds) {
        Ok(decoded) => panic!("{} samples were decoded", decoded.samples.len()),
        Err(error) => error,
    }
}

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let error = refusal(bytes, 1.0);
    assert!(error.contains(words), "{error}");
}

#[test]
fn bad_files_are_explained() {
    assert_refused(b"", "is empty");
    assert_refused(&Wav::mono(INTEGER, 16).with_data(&[]), "is empty");
    assert_refused(b"<html>not audio</html>", "it is not WAV");

    let no_channels = Wav {
        channels: 0,
        ..Wav::mono(INTEGER, 16)
    };
    assert_refused(&no_channels.with_data(&[0; 2]), "WAV header is damaged");

    let not_a_number = Wav::mono(FLOAT, 32).with_data(&f32::NAN.to_le_bytes());
    assert_refused(&not_a_number, "not finite");
    let beyond_f32 = Wav::mono(FLOAT, 64).with_data(&1e300f64.to_le_bytes());
    assert_refused(&beyond_f32, "not finite");

    for rate in [0, 7999, 192_001] {
        let wav = Wav {
            rate,
            ..Wav::mono(INTEGER, 16)
        };
        assert_refused(&wav.with_data(&[0; 2]), "8000 to 192000 Hz");
    }
}

#[test]
fn long_files_are_refused() {
    let one_sample_over = Wav::mono(INTEGER, 8).with_data(&[0; 8001]);
    assert_refused(&one_sample_over, "is longer than the limit of 1 s");
    for file in EXACT {
        let error = refusal(&fixture(file.name), 1.18);
        assert_eq!(error, "is longer than the limit of 1.18 s", "{}", file.name);
    }
}

#[test]
fn cut_files_are_refused() {
    let mut names = vec!["fragmented.m4a", "stereo.webm", "sweep.aac"];
    names.extend(EXACT.map(|file| file.name));
    // A streamed FLAC file declares no length, so nothing shows that it was cut.
    names.retain(|&name| name != "streamed.flac");
    for name in names {
        let bytes = fixture(name);
        for length in [bytes.len() / 2, bytes.len() * 9 / 10] {
            let error = refusal(&bytes[..length], 30.0);
            assert!(error.starts_with("is cut short"), "{name}: {error}");
        }
    }
}

thread_local! {
    /// The source location of this thread's last panic.
    static LAST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives the source location of a panic in it, even of one that it catches.
fn watch_for_panic<T>(work: impl FnOnce() -> T) -> (T, Option<String>) {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let location = panic.location().map(ToString::to_string);
            LAST_PANIC.set(Some(location.unwrap_or_default()));
            previous_hook(panic);
        }));
    });
    LAST_PANIC.set(None);
    let result = work();
    (result, LAST_PANIC.take())
}

/// Whether a source location is in a decoding library. A panic in the standard library counts as
/// this crate's, since its location does not tell who the caller was.
fn is_in_third_party_decoder(location: &str) -> bool {
    location
        .split(['/', '\\'])
        .any(|folder| folder.starts_with("symphonia-") || folder.starts_with("opus-rs"))
}

#[test]
fn a_panic_becomes_an_error_and_is_traced_to_its_crate() {
    let (result, location) = watch_for_panic(|| catch_panic::<()>(|| panic!("on purpose")));
    assert_eq!(
        result.unwrap_err(),
        "cannot be decoded as audio: the file is damaged"
    );
    assert!(!is_in_third_party_decoder(&location.unwrap()));
    assert!(is_in_third_party_decoder(
        "registry/symphonia-core-0.6.1/src/io/mod.rs:1:1"
    ));
}

fn flip_a_bit(bytes: &mut [u8], rng: &mut Rng) {
    let length = bytes.len();
    // Headers and indexes are at the two ends, so the ends get more of the damage.
    let offset = match rng.u8(..3) {
        0 => rng.usize(..length),
        1 => rng.usize(..length.min(700)),
        _ => length - 1 - rng.usize(..length.min(900)),
    };
    bytes[offset] ^= 1 << rng.u8(..8);
}

/// A copy that is cut short, or has two, four or six flipped bits.
fn damage(original: &[u8], round: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let flips = round % 4 * 2;
    if flips == 0 {
        bytes.truncate(rng.usize(..original.len()));
    }
    for _ in 0..flips {
        flip_a_bit(&mut bytes, rng);
    }
    bytes
}

#[test]
fn damaged_files_never_panic_or_hang() {
    let wav = Wav {
        channels: 2,
        extensible: true,
        ..Wav::mono(FLOAT, 32)
    };
    let mut originals = vec![("a stereo WAV file", wav.with_data(&[1; 800]))];
    originals.extend(EXACT.map(|file| (file.name, fixture(file.name))));
    originals.extend(DELAYED.map(|(name, _)| (name, fixture(name))));

    let mut rng = Rng::with_seed(1);
    for (name, original) in originals {
        for round in 0..40 {
            let bytes = damage(&original, round, &mut rng);
            let (result, panic_location) = watch_for_panic(|| decode(&bytes, 2.0));
            if let Some(location) = panic_location {
                assert!(
                    is_in_third_party_decoder(&location),
                    "{name}, round {round}: a panic at {location}"
                );
                assert!(result.is_err(), "{name}, round {round}");
            }
            if let Ok(decoded) = result {
                assert!(decoded.samples.len() < 3 * decoded.rate as usize);
            }
        }
    }
}
