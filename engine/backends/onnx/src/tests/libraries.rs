//! Tests of finding and loading ONNX Runtime. A process keeps the first library that it loads, so
//! each test has a process of its own.

use super::*;
use crate::library::Library;
use crate::{describe, open, telemetry};

fn open_with_library(library: &Path) -> Result<Box<dyn Session>> {
    let settings = Settings {
        library: Some(library.into()),
        ..Settings::default()
    };
    open(&campplus(), &settings)
}

#[test]
fn telemetry_is_off_before_main() {
    in_own_process(&[(telemetry::DISABLE_VARIABLE, Path::new("0"))], || {
        assert_eq!(std::env::var("ORT_DISABLE_TELEMETRY").unwrap(), "1");
    });
}

#[test]
fn a_named_library_must_load() {
    in_own_process(&[], || {
        for missing in ["nowhere/libonnxruntime.so".into(), fixture("cases")] {
            assert_fails(open_with_library(&missing), "no library is there");
        }
        let not_a_library = open_with_library(&campplus());
        assert_fails(not_a_library, "cannot load ONNX Runtime from");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_named_library_must_be_onnx_runtime() {
    in_own_process(&[], || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let mut words = maps.split_whitespace();
        let libc = words.find(|word| word.contains("/libc.so")).unwrap();
        assert_fails(open_with_library(libc.as_ref()), "some other library");
    });
}

#[test]
fn only_auto_falls_back_to_rten_from_a_broken_install() {
    in_own_process(&[("ORT_DYLIB_PATH", &campplus())], || {
        let Err(faults) = Library::installed() else {
            report_skip("because the system has ONNX Runtime");
            return;
        };
        assert_eq!(faults.len(), 1, "{faults:?}");
        assert!(faults[0].contains("campplus.onnx"), "{faults:?}");

        let session = open(&campplus(), &Settings::default()).unwrap();
        assert!(session.describe().starts_with("rten"));

        let only_ort = Settings {
            runtime: Runtime::Ort,
            ..Settings::default()
        };
        assert_fails(open(&campplus(), &only_ort), "pip install");
    });
}

#[cfg(unix)]
#[test]
fn a_wheel_is_found_in_the_active_environment_and_then_no_other_loads() {
    let Some(wheel) = wheel() else { return };
    let environment = tempfile::tempdir().unwrap();
    let python = environment.path().join("lib/python3.12");
    std::fs::create_dir_all(&python).unwrap();
    std::os::unix::fs::symlink(&wheel, python.join("site-packages")).unwrap();

    in_own_process(&[("VIRTUAL_ENV", environment.path())], || {
        let found = describe(&Settings::default());
        assert!(found.starts_with("ONNX Runtime 1."), "{found}");
        assert!(found.contains("site-packages/onnxruntime/capi"), "{found}");
        open_with_library(&wheel).unwrap();
        assert_fails(open_with_library(&campplus()), "only one ONNX Runtime");
    });
}
