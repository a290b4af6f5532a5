#!/usr/bin/env bash
# Packs all that gpu-check.sh needs into one archive, for a machine that has a GPU and nothing else.
#
#   scripts/gpu-pack.sh [ENGINE [ARCHIVE]]
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
engine=${1:-$root/target/release/engine}
archive=${2:-gpu-check.tar.gz}
largest=$((50 << 20))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
folder=$scratch/gpu-check
mkdir -p "$folder"/{scripts,tests/fixtures,target/release}
# The plugins are linked into the binary too, so their libraries are left out.
strip -o "$folder/target/release/engine" "$engine"
cp "$root/scripts/gpu-check.sh" "$folder/scripts"
cp -R "$root"/tests/fixtures/{qwen3-tts,cosyvoice3,moss-tts,qwen2_5-omni} "$folder/tests/fixtures"
tar -czf "$archive" -C "$scratch" gpu-check

size=$(wc -c <"$archive")
if ((size > largest)); then
    echo "$archive has $((size >> 20)) MiB, and the limit is $((largest >> 20)); pack a release build" >&2
    exit 1
fi
echo "$archive: $((size >> 20)) MiB. Unpack it, and run gpu-check/scripts/gpu-check.sh"
