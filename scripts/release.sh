#!/usr/bin/env bash
# Builds the release archive for this machine's kind of Linux, and prints its path. It needs cargo and python3.
set -euo pipefail
[[ $# == 0 ]] || { echo "usage: $0" >&2; exit 2; }
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

plugins=()
for manifest in plugins/*/Cargo.toml; do plugins+=("descant-$(basename "$(dirname "$manifest")")"); done
cargo build --release --locked --target-dir "$target" --package=engine "${plugins[@]/#/--package=}"

package=$(cargo pkgid engine)
name=descant-${package##*[#@]}-$(rustc --print host-tuple)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/$name

install -D -t "$out/bin" "$target/release/engine"
for plugin in "${plugins[@]}"; do install -D -t "$out/lib/descant" "$target/release/lib${plugin//-/_}.so"; done
# By name, since configs/ may also hold someone's voices.
install -D -m 644 -t "$out/configs" configs/*.toml
cp -r LICENSE README.md deploy docs "$out"
python3 scripts/notices.py >"$out/THIRD-PARTY-NOTICES.txt"
install -m 644 "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$out/RUST-LIBRARY-NOTICES.html"

tar -czf "$work/archive" --owner=0 --group=0 --mode=a+rX,go-w --sort=name -C "$work" "$name"
mv "$work/archive" "$target/$name.tar.gz"
echo "$target/$name.tar.gz"
