//! The places where NVRTC may be.

use std::env;
use std::path::{Path, PathBuf};

/// The library's file names, the newest first.
const LIBRARY_NAMES: &[&str] = if cfg!(windows) {
    &[
        "nvrtc64_130_0.dll",
        "nvrtc64_120_0.dll",
        "nvrtc64_112_0.dll",
    ]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]
};

/// Where the library may be, under a toolkit's root or a folder of Python packages.
const LIBRARY_FOLDERS: [&str; 8] = [
    "",
    "lib64",
    "lib",
    "bin",
    "bin/x64",
    "nvidia/cu13/lib",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cuda_nvrtc/bin",
];

/// Names a library, or a folder with one. If the variable is set, no other place is searched.
pub(crate) const OVERRIDE_VARIABLE: &str = "DESCANT_NVRTC";

/// The libraries to try, in order: bare names for the system's search path, then toolkits, then
/// NVIDIA's wheels in Python environments.
pub(crate) fn candidates() -> Vec<PathBuf> {
    if let Some(given) = path_variable(OVERRIDE_VARIABLE) {
        return if given.is_dir() {
            libraries_under(&given)
        } else {
            vec![given]
        };
    }
    let mut candidates: Vec<_> = LIBRARY_NAMES.iter().map(PathBuf::from).collect();
    for root in toolkit_roots().into_iter().chain(python_package_folders()) {
        // Opening a library runs its code, so the working directory is never searched.
        if root.is_absolute() {
            candidates.extend(libraries_under(&root));
        }
    }
    candidates
}

fn toolkit_roots() -> Vec<PathBuf> {
    let variables = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"];
    let mut roots: Vec<_> = variables.into_iter().filter_map(path_variable).collect();
    roots.extend(entries_starting_with(Path::new("/usr/local"), "cuda"));
    roots.push("/opt/cuda".into());
    roots
}

fn python_package_folders() -> Vec<PathBuf> {
    let mut folders = path_list_variable("PYTHONPATH");
    for prefix in python_prefixes() {
        let mut libraries = entries_starting_with(&prefix.join("lib"), "python");
        libraries.push(prefix.join("Lib"));
        for library in libraries {
            folders.push(library.join("site-packages"));
            folders.push(library.join("dist-packages"));
        }
    }
    folders
}

fn python_prefixes() -> Vec<PathBuf> {
    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX"];
    let mut prefixes: Vec<_> = variables.into_iter().filter_map(path_variable).collect();
    if let Some(home) = env::home_dir() {
        prefixes.push(home.join(".local"));
    }
    // An environment's programs are in `bin`, beside its `lib`.
    for bin in path_list_variable("PATH") {
        if let Some(prefix) = bin.parent() {
            prefixes.push(prefix.into());
        }
    }
    prefixes
}

fn libraries_under(root: &Path) -> Vec<PathBuf> {
    let mut libraries = Vec::new();
    for folder in LIBRARY_FOLDERS {
        for name in LIBRARY_NAMES {
            let path = root.join(folder).join(name);
            if path.is_file() {
                libraries.push(path);
            }
        }
    }
    libraries
}

/// The path in an environment variable, unless the variable is unset or empty.
fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn path_list_variable(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).collect()
}

/// The entries of a folder whose names start with `prefix`, the highest name first.
fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths.reverse();
    paths
}
