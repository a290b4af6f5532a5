//! What stands in for a GPU: the emulated CUDA driver in `tests/emulator`, and a Vulkan adapter such as lavapipe.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::{engine, hex, repository, run, say_skipped, succeeds};

/// A test that lacks a tool is skipped, unless `DESCANT_REQUIRE_TOOLS` is set.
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

#[derive(Clone, Copy)]
pub enum Gpu {
    /// With the folder of the emulator's libraries.
    Emulated(&'static Path),
    Wgpu,
}

impl Gpu {
    pub fn emulated() -> Option<Self> {
        static BUILT: LazyLock<Option<PathBuf>> = LazyLock::new(build_emulator);
        needs(
            BUILT.as_deref().map(Self::Emulated),
            "Linux and g++, for the emulated CUDA device",
        )
    }

    pub fn wgpu() -> Option<Self> {
        static FOUND: LazyLock<bool> = LazyLock::new(|| {
            String::from_utf8_lossy(&run(&mut Gpu::Wgpu.engine(&["devices"]), b"").stdout)
                .contains("wgpu:0 (")
        });
        needs(
            FOUND.then_some(Self::Wgpu),
            "a Vulkan adapter, such as lavapipe in mesa-vulkan-drivers",
        )
    }

    pub fn name(self) -> &'static str {
        if matches!(self, Self::Wgpu) {
            "wgpu"
        } else {
            "cuda"
        }
    }

    /// The engine, where it can see this device.
    pub fn engine(self, arguments: &[&str]) -> Command {
        let mut command = engine(arguments);
        self.show_to(&mut command);
        command
    }

    pub fn show_to(self, command: &mut Command) {
        let inherited = |names: &'static [&str]| {
            names
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?)))
        };
        match self {
            Self::Emulated(folder) => command.envs(inherited(&["PATH", "TMPDIR"])).envs(
                ["LD_LIBRARY_PATH", "DESCANT_NVRTC", "DESCANT_CACHE"].map(|name| (name, folder)),
            ),
            Self::Wgpu => command
                .env_remove("WGPU_BACKEND")
                .envs(inherited(&["VK_ICD_FILENAMES", "VK_DRIVER_FILES"]))
                .env("MESA_SHADER_CACHE_DIR", env!("CARGO_TARGET_TMPDIR")),
        };
    }
}

/// Into a folder that is named by its sources, and that also keeps the kernels which it has compiled.
fn build_emulator() -> Option<PathBuf> {
    Command::new("g++")
        .arg("--version")
        .output()
        .ok()
        .filter(|_| cfg!(target_os = "linux"))?;
    let sources = repository().join("tests/emulator");
    let mut files: Vec<_> = std::fs::read_dir(&sources)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    // Its kernels are compiled for this processor.
    let target = succeeds(Command::new("g++").args(["-march=native", "-Q", "--help=target"]));
    let contents: Vec<_> = files
        .iter()
        .flat_map(|file| std::fs::read(file).unwrap())
        .chain(target)
        .collect();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("emulator-{}", hex(&Sha256::digest(contents)[..8])));
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for (source, library) in [
            ("driver.cpp", "libcuda.so"),
            ("nvrtc.cpp", "libnvrtc.so.12"),
        ] {
            // Fortification and shadow stacks both forbid a jump to another fiber's stack.
            let flags = "-std=c++17 -O2 -Wall -shared -fPIC -U_FORTIFY_SOURCE -fcf-protection=none";
            let mut compiler = Command::new("g++");
            compiler
                .args(flags.split(' '))
                .arg(format!("-DSHIM={:?}", sources.join("shim.h")))
                .arg(sources.join(source));
            succeeds(
                compiler
                    .arg("-o")
                    .arg(unfinished.path().join(library))
                    .arg("-ldl"),
            );
        }
        // Another test process may have been faster.
        let _ = std::fs::rename(unfinished.path(), &folder);
    }
    Some(folder)
}
