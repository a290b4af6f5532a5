#!/usr/bin/env bash
# Installs the release archive, and the last commit by `cargo install`. Each must speak from an empty folder.
# It builds Descant's own crates twice, in release mode.
set -euo pipefail
[[ $# == 0 ]] || { echo "usage: $0" >&2; exit 2; }
root=$(realpath "$(dirname "$0")/..")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR
# shellcheck source=scripts/servers.sh
source "$root/scripts/servers.sh"

# speaks PREFIX ORIGIN: every plugin of PREFIX/bin/engine comes from ORIGIN.
speaks() {
    local home=$work/$1-home plugin
    local engine=(env -i -C "$home" HOME="$home" HF_HUB_OFFLINE=1 "$work/$1/bin/engine")
    mkdir "$home"
    "${engine[@]}" plugin list >"$1-plugins.log"
    for plugin in "$root"/plugins/*/Cargo.toml; do
        plugin=$(basename "$(dirname "$plugin")")
        grep -m1 "^${plugin//[-_]/.}" "$1-plugins.log" | grep -qF "$2" || fail "$plugin does not come from $2"
    done
    "${engine[@]}" synth "$root/tests/fixtures/qwen3-tts/recipes/tiny-custom" "$work/$1-model" >/dev/null
    "${engine[@]}" say "The ferry leaves at seven." --model "$work/$1-model" --backend cpu --seed 1 \
        --set max_new_tokens=10 --set ignore_eos=true -o "$work/$1.pcm"
    [[ $(wc -c <"$1.pcm") == 38400 && $(tr -d '\0' <"$1.pcm" | wc -c) -gt 19200 ]] || fail "$1 gives no audio"
}

the_archive_speaks() {
    local archive config
    archive=$("$root/scripts/release.sh")
    mkdir archive
    tar -xzf "$archive" --strip-components=1 -C archive
    speaks archive lib/descant
    for config in archive/configs/{piper,qwen3-tts}.toml archive/deploy/replica.toml; do
        archive/bin/engine check --config "$config" >check.log 2>&1 || fail "$config is refused"
    done
    grep -q 'Carnegie Mellon University. All rights reserved' archive/THIRD-PARTY-NOTICES.txt ||
        fail "the dictionary's notice is missing"
    note=$(du -h "$archive" | cut -f1)
}

cargo_install_speaks_the_same() {
    cargo install --locked --git "file://$root" --root installed engine
    speaks installed "the engine itself"
    cmp -s archive.pcm installed.pcm || fail "the two engines give different audio"
}

check the_archive_speaks
check cargo_install_speaks_the_same
