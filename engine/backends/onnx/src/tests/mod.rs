//! What the tests share. Each test runs on rten, and also on ONNX Runtime if `DESCANT_ONNXRUNTIME`
//! names the folder that its wheel was installed into.

mod files;
mod libraries;
mod running;

use std::io::Write;
use std::path::{Path, PathBuf};

use descant_backend::onnx::{Array, Runtime, Session, Settings};
use plugin_api::{Data, Result};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../tests/fixtures/cosyvoice3")
        .join(name)
}

fn campplus() -> PathBuf {
    fixture("recipes/tiny-base/files/campplus.onnx")
}

/// Says that the calling test was skipped, past the test harness's capture of its output.
fn report_skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    writeln!(std::io::stderr(), "skipped {test} {reason}").unwrap();
}

/// The folder that ONNX Runtime's wheel was installed into.
fn wheel() -> Option<PathBuf> {
    let folder = crate::search::variable("DESCANT_ONNXRUNTIME");
    if folder.is_none() {
        assert!(
            std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
            "this test needs DESCANT_ONNXRUNTIME"
        );
        report_skip("on ONNX Runtime: it needs DESCANT_ONNXRUNTIME");
    }
    folder
}

/// Settings for each runtime that is available.
fn runtimes() -> Vec<Settings> {
    let rten = Settings {
        runtime: Runtime::Rten,
        threads: 2,
        ..Settings::default()
    };
    let Some(folder) = wheel() else {
        return vec![rten];
    };
    let ort = Settings {
        runtime: Runtime::Ort,
        library: Some(folder),
        ..rten.clone()
    };
    vec![rten, ort]
}

fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array {
        shape: shape.into(),
        data: Data::Floats(values.into()),
    }
}

fn ids(shape: &[usize], values: &[i32]) -> Array {
    Array {
        shape: shape.into(),
        data: Data::Ids(values.into()),
    }
}

fn open_bytes(bytes: &[u8], settings: &Settings) -> Result<Box<dyn Session>> {
    let file = tempfile::NamedTempFile::with_suffix(".onnx").unwrap();
    std::fs::write(&file, bytes).unwrap();
    crate::open(file.path(), settings)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it should fail").message;
    assert!(message.contains(words), "{message}");
    assert!(!message.contains("panicked"), "{message}");
}

/// Runs `test` in a process of its own, whose environment has only these variables.
///
/// The test binary starts itself again with the calling test's name, and only that child calls
/// `test`.
fn in_own_process(variables: &[(&str, &Path)], test: impl FnOnce()) {
    const CHILD_MARKER: &str = "DESCANT_TEST_CHILD";
    if std::env::var_os(CHILD_MARKER).is_some() {
        test();
        return;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .env(CHILD_MARKER, "1")
        .envs(variables.iter().copied());
    if let Some(folder) = std::env::var_os("DESCANT_ONNXRUNTIME") {
        command.env("DESCANT_ONNXRUNTIME", folder);
    }
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}\n{report}", output.status);
    assert!(report.contains(" 1 passed"), "{report}");
    // The child's standard error holds its reports of skipped checks.
    std::io::stderr().write_all(&output.stderr).unwrap();
}
