# shellcheck shell=bash
# For scripts that test servers. It enters a temporary folder, $work, and ends the script's jobs when the script ends.

work=$(mktemp -d)
cd "$work" || exit

end_jobs() {
    kill -KILL "$@" || true
    wait "$@" || true
} 2>/dev/null

finish() {
    local status=$? running
    mapfile -t running < <(jobs -p)
    ((${#running[@]} == 0)) || end_jobs "${running[@]}"
    ((status == 0)) || tail -n 15 "$work"/*.log >&2 || true
    rm -rf "$work"
}
trap finish EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# eventually WHAT COMMAND…
eventually() {
    local deadline=$((SECONDS + 120))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "after two minutes, it is not so that $1"
        sleep 0.05
    done
}

# check FUNCTION [ARGUMENT…]: the function's name says what it shows, and it may leave figures in $note.
check() {
    note=
    "$@"
    echo "ok: ${1//_/ }${note:+ ($note)}"
}

# free_addresses COUNT
free_addresses() {
    python3 -c 'import socket, sys
for server in [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]:
    print("%s:%d" % server.getsockname())' "$1"
}
