#!/usr/bin/env bash
# Lints the page's scripts, and checks their JSDoc types.
# It needs Node.js with npm, and installs its tools under target/.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(oxlint@1.100.0 typescript@7.1.2)
tools=$PWD/target/page-tools
if [[ ! -f $tools/installed || $(<"$tools/installed") != "${packages[*]}" ]]; then
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools" "${packages[@]}"
    echo "${packages[*]}" >"$tools/installed"
fi

page=engine/crates/server/page
"$tools/node_modules/.bin/oxlint" --deny-warnings "$page"
"$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 "$page"/*.js "$page"/*.d.ts
