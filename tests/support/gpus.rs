//! What stands in for a GPU: the emulated CUDA driver in `tests/emulator`, and a Vulkan adapter
//! such as lavapipe.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::{engine, hex, repository, run, say_skipped, succeeds};

/// Passes a tool through. If the tool is missing, this says that the test is skipped, or fails the
/// test if `DESCANT_REQUIRE_TOOLS` is set.
pub fn needs<T>(tool: Option<T>, what: &str) -> Option<T> {
    if tool.is_none() {
        assert!(
            std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
            "this test needs {what}"
        );
        say_skipped(&format!("it needs {what}"));
    }
    tool
}

/// A device that the engine can be shown in a test.
#[derive(Clone, Copy)]
pub enum Gpu {
    /// The emulated CUDA driver, with the folder of its libraries.
    Emulated(&'static Path),
    /// The machine's first wgpu adapter.
    Wgpu,
}

impl Gpu {
    /// Builds the emulator on first use. `None` means that the test is skipped.
    pub fn emulated() -> Option<Self> {
        static BUILT: LazyLock<Option<PathBuf>> = LazyLock::new(build_emulator);
        needs(
            BUILT.as_deref().map(Self::Emulated),
            "Linux and g++, for the emulated CUDA device",
        )
    }

    /// Looks for an adapter on first use. `None` means that the test is skipped.
    pub fn wgpu() -> Option<Self> {
        static FOUND: LazyLock<bool> = LazyLock::new(|| {
            let exit = run(&mut Gpu::Wgpu.engine(&["devices"]), b"");
            String::from_utf8_lossy(&exit.stdout).contains("wgpu:0 (")
        });
        needs(
            FOUND.then_some(Self::Wgpu),
            "a Vulkan adapter, such as lavapipe in mesa-vulkan-drivers",
        )
    }

    /// The backend's name, as `--backend` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Emulated(_) => "cuda",
            Self::Wgpu => "wgpu",
        }
    }

    /// A command that runs the engine with this device visible.
    pub fn engine(self, arguments: &[&str]) -> Command {
        let mut command = engine(arguments);
        self.show_to(&mut command);
        command
    }

    /// Sets the environment variables that make this device visible to a command.
    pub fn show_to(self, command: &mut Command) {
        match self {
            Self::Emulated(folder) => {
                // The emulated NVRTC runs g++ on temporary files.
                inherit(command, &["PATH", "TMPDIR"]);
                for name in ["LD_LIBRARY_PATH", "DESCANT_NVRTC", "DESCANT_CACHE"] {
                    command.env(name, folder);
                }
            }
            Self::Wgpu => {
                command.env_remove("WGPU_BACKEND");
                inherit(command, &["VK_ICD_FILENAMES", "VK_DRIVER_FILES"]);
                command.env("MESA_SHADER_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"));
            }
        }
    }
}

/// Passes on those of the named environment variables that are set.
fn inherit(command: &mut Command, names: &[&str]) {
    for name in names {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
}

/// Builds the emulator, and returns its folder. The folder is named by a hash of the sources, and
/// also caches the kernels that the emulator compiles.
fn build_emulator() -> Option<PathBuf> {
    let has_compiler = Command::new("g++").arg("--version").output().is_ok();
    if !has_compiler || !cfg!(target_os = "linux") {
        return None;
    }
    let sources = repository().join("tests/emulator");
    let name = format!("emulator-{}", fingerprint(&sources));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        build_library(
            &sources,
            "driver.cpp",
            &unfinished.path().join("libcuda.so"),
        );
        build_library(
            &sources,
            "nvrtc.cpp",
            &unfinished.path().join("libnvrtc.so.12"),
        );
        // The rename fails if another test process has finished first, which does no harm.
        let _ = std::fs::rename(unfinished.path(), &folder);
    }
    Some(folder)
}

/// Hashes the emulator's sources and this processor's features, for which kernels are compiled.
fn fingerprint(sources: &Path) -> String {
    let mut files: Vec<_> = std::fs::read_dir(sources)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let mut contents = Vec::new();
    for file in files {
        contents.extend(std::fs::read(file).unwrap());
    }
    let target = succeeds(Command::new("g++").args(["-march=native", "-Q", "--help=target"]));
    contents.extend(target);
    hex(&Sha256::digest(contents)[..8])
}

fn build_library(sources: &Path, file: &str, library: &Path) {
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-O2", "-Wall", "-shared", "-fPIC"]);
    // Fortification and shadow stacks both forbid a jump to another fiber's stack.
    compiler.args(["-U_FORTIFY_SOURCE", "-fcf-protection=none"]);
    compiler.arg(format!("-DSHIM={:?}", sources.join("shim.h")));
    compiler.arg(sources.join(file));
    compiler.arg("-o").arg(library).arg("-ldl");
    succeeds(&mut compiler);
}
