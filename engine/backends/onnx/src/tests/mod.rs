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

/// The folder that ONNX Runtime's wheel was installed into.
fn wheel() -> Option<PathBuf> {
    let folder = crate::search::variable("DESCANT_ONNXRUNTIME");
    if folder.is_none() {
        assert!(
            std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
            "this test needs DESCANT_ONNXRUNTIME"
        );
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        writeln!(
            std::io::stderr(),
            "skipped {test} on ONNX Runtime: it needs DESCANT_ONNXRUNTIME"
        )
        .unwrap();
    }
    folder
}

fn runtimes() -> Vec<Settings> {
    let rten = Settings {
        runtime: Runtime::Rten,
        threads: 2,
        ..Settings::default()
    };
    let ort = wheel().map(|folder| Settings {
        runtime: Runtime::Ort,
        library: Some(folder),
        ..rten.clone()
    });
    [rten].into_iter().chain(ort).collect()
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
    assert!(
        message.contains(words) && !message.contains("panicked"),
        "{message}"
    );
}

/// Whether this process runs only the calling test. If not, it starts one that does, with just these variables.
fn is_alone(variables: &[(&str, &Path)]) -> bool {
    if std::env::var_os("ALONE").is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .env("ALONE", "1");
    command.envs(std::env::vars_os().filter(|(name, _)| name == "DESCANT_ONNXRUNTIME"));
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains(" 1 passed"),
        "{}\n{report}",
        output.status
    );
    false
}
