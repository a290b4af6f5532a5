//! Where NVRTC may be.

use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

/// The newest first.
const NAMES: &[&str] = if cfg!(windows) {
    &[
        "nvrtc64_130_0.dll",
        "nvrtc64_120_0.dll",
        "nvrtc64_112_0.dll",
    ]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]
};

/// A library, or a folder with one: the only place to look, if it is set.
pub const VARIABLE: &str = "DESCANT_NVRTC";

/// In order: the system's search path, toolkits, and NVIDIA's wheels in Python environments.
pub fn candidates() -> Vec<PathBuf> {
    let set = |name| {
        var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let libraries = |root: &Path| {
        let folders = [
            "",
            "lib64",
            "lib",
            "bin",
            "bin/x64",
            "nvidia/cu13/lib",
            "nvidia/cuda_nvrtc/lib",
            "nvidia/cuda_nvrtc/bin",
        ];
        let paths = folders
            .iter()
            .flat_map(|folder| NAMES.iter().map(move |name| root.join(folder).join(name)));
        paths.filter(|path| path.is_file()).collect::<Vec<_>>()
    };
    if let Some(given) = set(VARIABLE) {
        return if given.is_dir() {
            libraries(&given)
        } else {
            vec![given]
        };
    }

    let mut roots: Vec<_> = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(set)
        .collect();
    roots.extend(starting_with(Path::new("/usr/local"), "cuda").chain(["/opt/cuda".into()]));
    roots.extend(split_paths(&var_os("PYTHONPATH").unwrap_or_default()));
    // An environment's programs are in `bin`, beside its `lib`.
    let on_path: Vec<_> = split_paths(&var_os("PATH").unwrap_or_default())
        .filter_map(|bin| Some(bin.parent()?.into()))
        .collect();
    let own = [
        set("VIRTUAL_ENV"),
        set("CONDA_PREFIX"),
        std::env::home_dir().map(|home| home.join(".local")),
    ];
    for prefix in own.into_iter().flatten().chain(on_path) {
        let pythons = starting_with(&prefix.join("lib"), "python").chain([prefix.join("Lib")]);
        roots.extend(pythons.flat_map(|python| {
            ["site-packages", "dist-packages"].map(|packages| python.join(packages))
        }));
    }
    // Opening a library runs its code, so the folder that the engine happens to be started in is never searched.
    let found = roots
        .iter()
        .filter(|root| root.is_absolute())
        .flat_map(|root| libraries(root));
    NAMES.iter().map(PathBuf::from).chain(found).collect()
}

/// The highest name first.
fn starting_with(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.into_iter().rev()
}
