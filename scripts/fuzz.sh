#!/usr/bin/env bash
# Fuzzes each target, or those that are named, for so many seconds. It needs cargo-fuzz and a C++ compiler.
set -euo pipefail
[[ ${1-} =~ ^[0-9]+$ ]] || { echo "usage: $0 SECONDS [TARGET...]" >&2; exit 2; }
seconds=$1
shift
cd "$(dirname "$0")/.."
(($# > 0)) || mapfile -t all < <(cargo fuzz list)

# The sanitizers need a nightly compiler. The parsers are safe Rust, and overflow checks stay on.
for target in "$@" "${all[@]}"; do
    mkdir -p "fuzz/corpus/$target"
    cargo fuzz run --sanitizer none --codegen-units 16 "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
        -max_total_time="$seconds" -timeout=60 -print_final_stats=1
done
