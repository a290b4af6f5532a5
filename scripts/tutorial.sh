#!/usr/bin/env bash
# Runs the shell blocks of docs/plugins.md, as a reader would: in one shell, in a folder outside the checkout.
set -euo pipefail
[[ $# == 1 && -x $1 ]] || { echo "usage: $0 ENGINE" >&2; exit 2; }
root=$(realpath "$(dirname "$0")/..")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/bin"
ln -s "$(realpath "$1")" "$work/bin/engine"

# The page needs its library in ./target, so only the intermediate files are kept between runs.
CARGO_BUILD_BUILD_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/plugin-projects")
export CARGO_BUILD_BUILD_DIR
unset CARGO_TARGET_DIR

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
steps=$(awk '/^```/ { inside = ($0 == "```sh"); next } inside' "$root/docs/plugins.md")
[[ $steps == *127.0.0.1:8000* ]] || { echo "docs/plugins.md has no shell block with the server's address" >&2; exit 1; }

# A step that fails leaves the server running, as a job of the page's shell.
# shellcheck disable=SC2016
stop_jobs='trap '\''for job in $(jobs -pr); do kill "$job" || true; done'\'' EXIT'
printf '%s\n' "$stop_jobs" "${steps//127.0.0.1:8000/127.0.0.1:$port}" >"$work/steps.sh"

cd "$work"
if ! PATH=$work/bin:$PATH bash -euxo pipefail steps.sh; then
    find . -name serve.log -exec cat {} + >&2
    echo "docs/plugins.md: a step failed" >&2
    exit 1
fi
echo "docs/plugins.md: every step passed"
