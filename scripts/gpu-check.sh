#!/usr/bin/env bash
# Tests and times a GPU backend. It needs a built engine and this repository, and no Rust, Python or network.
#
#   scripts/gpu-check.sh [ENGINE [BACKEND [REPORT_FOLDER]]]
#
# Every step runs, whatever failed before it, and each has a deadline. The last is under ten minutes.
# RECIPE names another checkpoint to time, and TRAFFIC other flags for `engine bench`.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
engine=${1:-$root/target/release/engine}
backend=${2:-cuda}
report=${3:-gpu-report}
kit=$root/tests/fixtures/qwen3-tts
recipe=${RECIPE:-bench-1.7b}
read -ra traffic <<<"${TRAFFIC:---frames 60 --streams 8,64,128 --rate 10,20 --requests 200}"

"$engine" --version || exit
mkdir -p "$report" || exit
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
failed=()

# step NAME DEADLINE COMMAND...
step() {
    local name=$1 limit=$(($2 - SECONDS)) start=$SECONDS
    shift 2
    timeout --kill-after=2 "$limit" "$@" >"$report/$name.txt" 2>&1
    local status=$?
    echo "== $name: $((SECONDS - start)) s"
    grep -v '^ok ' "$report/$name.txt"
    if ((status == 124 || status == 137)); then
        failed+=("$name (over $limit s)")
    elif ((status != 0)); then
        failed+=("$name")
    fi
}

step devices 15 "$engine" devices
step selftest 215 "$engine" selftest --backend "$backend"
step cases 320 "$engine" conform "$kit" --backend "$backend"
step cosyvoice3 370 "$engine" conform "$root/tests/fixtures/cosyvoice3" --backend "$backend"
step moss-tts 400 "$engine" conform "$root/tests/fixtures/moss-tts" --backend "$backend"
step qwen-omni 430 "$engine" conform "$root/tests/fixtures/qwen2_5-omni" --backend "$backend" --only image
step synth 460 "$engine" synth "$kit/recipes/$recipe" "$scratch/model"
step bench 585 "$engine" bench --model "$scratch/model" --backend "$backend" --set non_streaming_mode=false "${traffic[@]}"

if ((${#failed[@]} > 0)); then
    echo "failed: ${failed[*]}; the whole output is in $report"
    exit 1
fi
echo "all passed in $SECONDS s; the whole output is in $report"
