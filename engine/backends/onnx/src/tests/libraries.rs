//! A process keeps the first library that it loads, so each of these tests has its own.

use super::*;
use crate::{describe, open};

fn naming(library: &Path) -> Settings {
    Settings {
        library: Some(library.into()),
        ..Settings::default()
    }
}

#[test]
fn telemetry_is_off_before_main() {
    if is_alone(&[(crate::telemetry::VARIABLE, Path::new("0"))]) {
        assert_eq!(std::env::var("ORT_DISABLE_TELEMETRY").unwrap(), "1");
    }
}

#[test]
fn a_named_library_must_load() {
    if is_alone(&[]) {
        for missing in ["nowhere/libonnxruntime.so".into(), fixture("cases")] {
            assert_fails(open(&campplus(), &naming(&missing)), "no library is there");
        }
        assert_fails(
            open(&campplus(), &naming(&campplus())),
            "cannot load ONNX Runtime from",
        );
        if let Ok(maps) = std::fs::read_to_string("/proc/self/maps") {
            let libc = maps
                .split_whitespace()
                .find(|word| word.contains("/libc.so"))
                .unwrap();
            assert_fails(
                open(&campplus(), &naming(libc.as_ref())),
                "some other library",
            );
        }
    }
}

#[test]
fn only_auto_falls_to_rten_from_a_broken_install() {
    if is_alone(&[("ORT_DYLIB_PATH", &campplus())]) {
        let Err(faults) = crate::Library::installed() else {
            return eprintln!("skipped: the system has ONNX Runtime");
        };
        assert!(
            faults.len() == 1 && faults[0].contains("campplus.onnx"),
            "{faults:?}"
        );
        assert!(
            open(&campplus(), &Settings::default())
                .unwrap()
                .describe()
                .starts_with("rten")
        );
        assert_fails(
            open(
                &campplus(),
                &Settings {
                    runtime: Runtime::Ort,
                    ..Settings::default()
                },
            ),
            "pip install",
        );
    }
}

#[cfg(unix)]
#[test]
fn a_wheel_is_found_in_the_active_environment_and_then_no_other_loads() {
    let Some(wheel) = wheel() else { return };
    let environment = tempfile::tempdir().unwrap();
    let python = environment.path().join("lib/python3.12");
    std::fs::create_dir_all(&python).unwrap();
    std::os::unix::fs::symlink(&wheel, python.join("site-packages")).unwrap();
    if is_alone(&[("VIRTUAL_ENV", environment.path())]) {
        let found = describe(&Settings::default());
        assert!(
            found.starts_with("ONNX Runtime 1.")
                && found.contains("site-packages/onnxruntime/capi"),
            "{found}"
        );
        open(&campplus(), &naming(&wheel)).unwrap();
        assert_fails(
            open(&campplus(), &naming(&campplus())),
            "only one ONNX Runtime",
        );
    }
}
