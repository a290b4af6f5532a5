#!/usr/bin/env bash
# Tests and times a GPU backend. It needs no Rust, Python or network: only this repository with a built engine, or the
# archive that gpu-pack.sh makes of those.
#
#   scripts/gpu-check.sh [ENGINE [BACKEND [REPORT_FOLDER]]]
#
# ENGINE may be empty, for the usual one. Every step runs, whatever failed before it, and each has a deadline. The last
# is under ten minutes. Each step's output goes to the folder as it is printed, so a run that is killed loses nothing.
# RECIPE names another checkpoint to time, and TRAFFIC other flags for the second benchmark.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
engine=${1:-$root/target/release/engine}
backend=${2:-cuda}
report=${3:-gpu-report}
kits=$root/tests/fixtures
recipe=${RECIPE:-bench-1.7b}
read -ra traffic <<<"${TRAFFIC:---frames 60 --streams 8,64,128 --rate 10,20 --requests 200}"

"$engine" --version || exit
mkdir -p "$report" || exit
rm -f "$report"/{summary,devices,selftest,cases,bench}.txt
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
# A bare machine may have no home folder, and the steps share their compiled kernels through this one.
export DESCANT_CACHE=${DESCANT_CACHE:-$scratch/cache} HF_HUB_OFFLINE=1 ORT_DISABLE_TELEMETRY=1
failed=()

say() {
    echo "$*" | tee -a "$report/summary.txt"
}

# step NAME FILE DEADLINE COMMAND...
step() {
    local name=$1 file=$report/$2.txt limit=$(($3 - SECONDS)) start=$SECONDS outcome=passed
    shift 3
    echo "== $name" | tee -a "$file"
    # To timeout, a limit of 0 means none.
    timeout --kill-after=2 "$((limit > 0 ? limit : 1))" "$@" 2>&1 | tee -a "$file" | grep --line-buffered -v '^ok '
    local status=${PIPESTATUS[0]}
    if ((status == 124 || status == 137)); then
        outcome="ran out of time"
    elif ((status != 0)); then
        outcome=failed
    fi
    ((status == 0)) || failed+=("$name")
    say "$name: $outcome after $((SECONDS - start)) s"
}

# The benchmark's checkpoint is made on the CPU while the tests run.
timeout 400 "$engine" synth "$kits/qwen3-tts/recipes/$recipe" "$scratch/model" >"$scratch/synth.txt" 2>&1 &
synth=$!

step devices devices 20 "$engine" devices
step selftest selftest 200 "$engine" selftest --backend "$backend"
step qwen3-tts cases 290 "$engine" conform "$kits/qwen3-tts" --backend "$backend"
step cosyvoice3 cases 340 "$engine" conform "$kits/cosyvoice3" --backend "$backend"
step moss-tts cases 375 "$engine" conform "$kits/moss-tts" --backend "$backend"
step qwen-omni cases 410 "$engine" conform "$kits/qwen2_5-omni" --backend "$backend" --only image

wait "$synth" || tee -a "$report/bench.txt" <"$scratch/synth.txt"
bench=("$engine" bench --model "$scratch/model" --backend "$backend" --set non_streaming_mode=false)
# One stream has a step of its own, so that its figures are kept if the traffic runs out of time.
step one-stream bench 480 "${bench[@]}"
step traffic bench 570 "${bench[@]}" --rounds 1 "${traffic[@]}"

if ((${#failed[@]} > 0)); then
    say "failed: ${failed[*]}; the whole output is in $report"
    exit 1
fi
say "all passed in $SECONDS s; the whole output is in $report"
