#!/usr/bin/env bash
# Runs real clients and a browser against an engine. It needs Python 3.11 or later with pip, Chromium, Firefox, curl,
# PulseAudio and ffmpeg. It installs the clients under target/, and downloads a Piper voice and other small models.
set -euo pipefail
[[ $# -ge 1 && -x $1 ]] || { echo "usage: $0 ENGINE [--screenshot [FOLDER] | PYTEST_ARGUMENTS...]" >&2; exit 2; }
DESCANT_ENGINE=$(realpath "$1")
shift
root=$(realpath "$(dirname "$0")/..")
cd "$root/tests/clients"

packages=$root/target/clients
wanted=$(python3 --version && cat requirements.txt)
if [[ ! -f $packages/installed || $(<"$packages/installed") != "$wanted" ]]; then
    rm -rf "$packages"
    python3 -m pip install -q --no-deps --no-compile --only-binary :all: --target "$packages" -r requirements.txt
    echo "$wanted" >"$packages/installed"
fi

export DESCANT_ENGINE PYTHONPATH=$packages PYTHONPYCACHEPREFIX=$packages/bytecode PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
# -S hides whatever else is installed, so that a gap in requirements.txt shows on every machine.
if [[ ${1-} == --screenshot ]]; then
    exec python3 -S screenshots.py "${@:2}"
fi
exec python3 -S -m pytest -q -p no:cacheprovider "$@"
