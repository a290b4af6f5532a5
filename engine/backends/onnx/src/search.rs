//! Where ONNX Runtime may be.

use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

/// A library, or a folder with one.
pub const VARIABLE: &str = "ORT_DYLIB_PATH";

const SYSTEM_NAMES: &[&str] = if cfg!(windows) {
    &["onnxruntime.dll"]
} else if cfg!(target_vendor = "apple") {
    &["libonnxruntime.dylib"]
} else {
    &["libonnxruntime.so.1", "libonnxruntime.so"]
};

/// In order: the variable, the program's folder, the system's search path, and active Python environments.
pub fn candidates() -> Vec<PathBuf> {
    let mut found = Vec::from_iter(variable(VARIABLE).map(|given| resolve(&given)));
    found.extend(
        std::env::current_exe()
            .ok()
            .and_then(|program| library_in(program.parent()?)),
    );
    found.extend(SYSTEM_NAMES.iter().map(PathBuf::from));

    let mut roots: Vec<_> = split_paths(&var_os("PYTHONPATH").unwrap_or_default()).collect();
    for prefix in ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
    {
        let pythons = entries(&prefix.join("lib"), "python").chain([prefix.join("Lib")]);
        roots.extend(pythons.map(|python| python.join("site-packages")));
        roots.push(prefix);
    }
    // Opening a library runs its code, so the folder that the engine happens to be started in is never searched.
    found.extend(
        roots
            .iter()
            .filter(|root| root.is_absolute())
            .filter_map(|root| library_in(root)),
    );
    found
}

/// The absolute path of the library that a user means by a file or a folder. It may not exist.
pub fn resolve(given: &Path) -> PathBuf {
    let path = std::path::absolute(given).unwrap_or_else(|_| given.into());
    library_in(&path).unwrap_or(path)
}

pub fn variable(name: &str) -> Option<PathBuf> {
    var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// By the start of its name, since a wheel has only `libonnxruntime.so.<version>`.
fn library_in(root: &Path) -> Option<PathBuf> {
    let start = if cfg!(windows) {
        "onnxruntime.dll"
    } else {
        "libonnxruntime."
    };
    let folders = [
        "",
        "lib",
        "lib64",
        "capi",
        "onnxruntime/capi",
        "Library/bin",
    ];
    let mut paths = folders
        .iter()
        .flat_map(|folder| entries(&root.join(folder), start));
    paths.find(|path| path.is_file() && path.extension().is_some_and(|extension| extension != "a"))
}

/// The highest name first.
fn entries(folder: &Path, start: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev()
}
