#!/usr/bin/env bash
# Tests and times a GPU backend. It needs no Rust, Python or network: only this repository with a built engine, or the
# archive that gpu-pack.sh makes of those.
#
#   scripts/gpu-check.sh [ENGINE [BACKEND [REPORT_FOLDER]]]
#
# ENGINE may be empty, for the usual one. Every step runs, whatever failed before it, and each has a deadline. The last
# is under ten minutes. Each step's output goes to the folder as it is printed, so a run that is killed loses nothing.
# RECIPE and FLOW_RECIPE name other checkpoints to time,
# and TRAFFIC other flags for the benchmark of many streams.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
engine=${1:-$root/target/release/engine}
backend=${2:-cuda}
report=${3:-gpu-report}
kits=$root/tests/fixtures
recipe=${RECIPE:-bench-1.7b}
read -ra traffic <<<"${TRAFFIC:---frames 60 --streams 8,16,32,64,128 --rate 10,20 --requests 200}"

"$engine" --version || exit
mkdir -p "$report" || exit
rm -f "$report"/{summary,devices,selftest,same-bits,cases,sanitizer,bench}.txt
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

# The benchmarks' checkpoints are made on the CPU while the tests run.
{
    timeout 200 "$engine" synth "$kits/qwen3-tts/recipes/$recipe" "$scratch/model" &&
        timeout 100 "$engine" synth "$kits/cosyvoice3/recipes/${FLOW_RECIPE:-bench-0.5b}" "$scratch/flow"
} >"$scratch/synth.txt" 2>&1 &
synth=$!

step devices devices 20 "$engine" devices
step selftest selftest 170 "$engine" selftest --backend "$backend"
step same-bits same-bits 175 sed -n '/bits depend/ { s/^ok  /FAIL/p; q1 }' "$report/selftest.txt"
step qwen3-tts cases 230 "$engine" conform "$kits/qwen3-tts" --backend "$backend"
step cosyvoice3 cases 265 "$engine" conform "$kits/cosyvoice3" --backend "$backend"
step moss-tts cases 290 "$engine" conform "$kits/moss-tts" --backend "$backend"
step qwen-omni cases 315 "$engine" conform "$kits/qwen2_5-omni" --backend "$backend" --only image

if [[ $backend == cuda* ]] && command -v compute-sanitizer >/dev/null; then
    for tool in memcheck:335 racecheck:355; do
        step "${tool%:*}" sanitizer "${tool#*:}" compute-sanitizer --tool "${tool%:*}" --error-exitcode 1 \
            "$engine" selftest --backend "$backend" --only "many rows"
    done
else
    say "compute-sanitizer: not run"
fi

wait "$synth" || tee -a "$report/bench.txt" <"$scratch/synth.txt"
bench=("$engine" bench --model "$scratch/model" --set non_streaming_mode=false)
# One stream has a step of its own, so that its figures are kept if the traffic runs out of time.
step one-stream bench 410 "${bench[@]}" --backend "$backend"
# The whole text is in the prompt, so the time to first audio is that of a prefill of about 200 rows.
step prefill bench 425 "$engine" bench --model "$scratch/model" --backend "$backend" --frames 1 \
    --set non_streaming_mode=true --text "$(printf '%0190d' 0)"
step traffic bench 490 "${bench[@]}" --backend "$backend" --rounds 1 "${traffic[@]}"
step flow bench 530 "$engine" bench --model "$scratch/flow" --backend "$backend" --frames 100 \
    --ref-audio "$kits/cosyvoice3/media/low-24k.wav" --ref-text "A short clip."
step cpu-threads bench 590 "${bench[@]}" --backend cpu --rounds 1 --frames 12 --thread-sweep 1,2,4,8,16

if ((${#failed[@]} > 0)); then
    say "failed: ${failed[*]}; the whole output is in $report"
    exit 1
fi
say "all passed in $SECONDS s; the whole output is in $report"
