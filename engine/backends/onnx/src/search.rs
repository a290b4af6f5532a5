//! Lists the places where ONNX Runtime's library may be installed.

use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

/// The environment variable that names the library, or a folder that holds it.
pub(crate) const LIBRARY_VARIABLE: &str = "ORT_DYLIB_PATH";

/// The names to ask the system's loader for.
const SYSTEM_NAMES: &[&str] = if cfg!(windows) {
    &["onnxruntime.dll"]
} else if cfg!(target_vendor = "apple") {
    &["libonnxruntime.dylib"]
} else {
    &["libonnxruntime.so.1", "libonnxruntime.so"]
};

/// Files are matched by the start of their names: a wheel has only `libonnxruntime.so.<version>`.
const NAME_PREFIX: &str = if cfg!(windows) {
    "onnxruntime.dll"
} else {
    "libonnxruntime."
};

/// Where release archives, wheels and conda packages keep the library.
const SUBFOLDERS: [&str; 6] = [
    "",
    "lib",
    "lib64",
    "capi",
    "onnxruntime/capi",
    "Library/bin",
];

/// The libraries to try, in order: from the variable, the program's folder, the system's search
/// path, and active Python environments.
pub(crate) fn candidates() -> Vec<PathBuf> {
    let mut found = Vec::new();
    if let Some(given) = variable(LIBRARY_VARIABLE) {
        found.push(resolve(&given));
    }
    if let Some(library) = library_beside_program() {
        found.push(library);
    }
    found.extend(SYSTEM_NAMES.iter().map(PathBuf::from));
    for root in python_roots() {
        // Opening a library runs its code, so the working directory is never searched.
        if root.is_absolute()
            && let Some(library) = library_in(&root)
        {
            found.push(library);
        }
    }
    found
}

/// The absolute path of the library that a user means by a file or a folder. It may not exist.
pub(crate) fn resolve(given: &Path) -> PathBuf {
    let path = std::path::absolute(given).unwrap_or_else(|_| given.into());
    library_in(&path).unwrap_or(path)
}

/// The value of an environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    let value = var_os(name)?;
    (!value.is_empty()).then(|| value.into())
}

fn library_beside_program() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    library_in(program.parent()?)
}

/// The folders of `PYTHONPATH`, and then those of the active venv and conda environment.
fn python_roots() -> Vec<PathBuf> {
    let python_path = var_os("PYTHONPATH").unwrap_or_default();
    let mut roots: Vec<PathBuf> = split_paths(&python_path).collect();
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        let Some(environment) = variable(name) else {
            continue;
        };
        for python in entries_with_prefix(&environment.join("lib"), "python") {
            roots.push(python.join("site-packages"));
        }
        // This is the layout on Windows.
        roots.push(environment.join("Lib").join("site-packages"));
        roots.push(environment);
    }
    roots
}

fn library_in(root: &Path) -> Option<PathBuf> {
    for subfolder in SUBFOLDERS {
        for path in entries_with_prefix(&root.join(subfolder), NAME_PREFIX) {
            // A `.a` file is a static library, which cannot be loaded.
            if path.is_file() && path.extension().is_some_and(|extension| extension != "a") {
                return Some(path);
            }
        }
    }
    None
}

/// The entries of a folder whose names start with `prefix`, in descending order of name.
fn entries_with_prefix(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> = entries
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.reverse();
    paths
}
