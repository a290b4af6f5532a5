#!/usr/bin/env bash
# Runs the CPU backend's tests for AArch64 under qemu, which compare the NEON kernels with the portable ones.
#
# It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross. If the Rust toolchain lacks the target
# (`rustup target add aarch64-unknown-linux-gnu`), micromamba installs one that has it, under the target folder.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-unknown-linux-gnu
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/neon")

if [[ ! -d $(rustc --print target-libdir --target $target) ]]; then
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
    toolchain=$work/rust-$version
    if [[ ! -d $toolchain/lib/rustlib/$target ]]; then
        micromamba create -qy --no-deps -p "$toolchain" --override-channels -c conda-forge "rust=$version" \
            "rust-std-$target=$version" "rust-std-$(rustc --print host-tuple)=$version"
    fi
    export RUSTC=$toolchain/bin/rustc
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
mkdir -p "$work"
cargo test -p descant-cpu --locked --target $target --target-dir "$work" -- --show-output | tee "$work/log"
# The tests also pass on a CPU that has only the portable kernels.
grep -q "checked the NEON kernels" "$work/log" || { echo "the NEON kernels did not run" >&2; exit 1; }
