#!/usr/bin/env bash
# Checks that plugins built against each frozen ABI still load in an engine, and still give the same audio.
#
# tests/abi/VERSION.tar.gz holds a project named `frozen`, with that version's plugin-api. It is an archive so that no
# refactoring reaches it: if this fails, mend the engine. The README inside says how the archive was made.
set -euo pipefail
[[ $# == 1 && -x $1 ]] || { echo "usage: $0 ENGINE" >&2; exit 2; }
engine=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")

# In steps of a 16-bit sample. Processors may round differently.
tolerance=2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The deploy file needs the library in ./target, so only the intermediate files are kept between runs.
CARGO_BUILD_BUILD_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/plugin-projects")
export CARGO_BUILD_BUILD_DIR
unset CARGO_TARGET_DIR

samples() { od -An -v -td2 -w2 --endian=little "$1"; }

compare() {
    paste <(samples "$1") <(samples "$2") | awk -v tolerance="$tolerance" '
        NF != 2 { problem = "the lengths differ from sample " NR; exit }
        $1 - $2 > tolerance || $2 - $1 > tolerance { problem = "sample " NR " is " $2 ", not " $1; exit }
        END {
            if (NR == 0) problem = "there are no samples"
            if (problem) { print "the audio has changed: " problem; exit 1 }
        }' >&2
}

for archive in "$root"/tests/abi/*.tar.gz; do
    version=$(basename "$archive" .tar.gz)
    mkdir "$work/$version"
    # With the archive's own dates, cargo would take another project's plugin-api for up to date.
    tar -xzf "$archive" --touch -C "$work/$version"
    cd "$work/$version/frozen"
    cargo build --release --locked
    "$engine" plugin check target/release/libdescant_frozen.so --model model
    "$engine" say --config deploy.toml --backend cpu --precision f32 --seed 1 --file input.txt -o actual.pcm
    compare expected.pcm actual.pcm
    echo "ABI $version: the plugin loads, and its audio is unchanged"
done
