#!/usr/bin/env bash
# Fuzzes each target, or those that are named, for so many seconds. It needs cargo-fuzz and a C++ compiler,
# and for `opus` a nightly Rust.
set -euo pipefail
[[ ${1-} =~ ^[0-9]+$ ]] || { echo "usage: $0 SECONDS [TARGET...]" >&2; exit 2; }
seconds=$1
shift
cd "$(dirname "$0")/.."
(($# > 0)) || mapfile -t all < <(cargo fuzz list)

for target in "$@" "${all[@]}"; do
    # Our own parsers are safe Rust, so overflow checks are enough for them. opus-rs has unsafe code.
    fuzzer=(cargo fuzz run --sanitizer none)
    [[ $target != opus ]] || fuzzer=(cargo +nightly fuzz run --sanitizer address)
    mkdir -p "fuzz/corpus/$target"
    "${fuzzer[@]}" --codegen-units 16 "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
        -max_total_time="$seconds" -timeout=60 -print_final_stats=1
done
