#!/usr/bin/env bash
# Runs three replicas behind HAProxy, on loopback and with the files in deploy/. It needs curl and haproxy.
set -euo pipefail
[[ $# == 1 && -x $1 ]] || { echo "usage: $0 ENGINE" >&2; exit 2; }
engine=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
kit=$root/tests/fixtures/qwen3-tts
# shellcheck source=scripts/servers.sh
source "$root/scripts/servers.sh"
PATH=$PATH:/usr/sbin

export DESCANT_API_KEY=fleet-$RANDOM XDG_CACHE_HOME=$work/cache HF_HUB_OFFLINE=1
# The balancer is 0, and the replicas are 1 to 3.
mapfile -t address < <(free_addresses 4)
declare -a replica

curl=(curl -sS --noproxy '*' --max-time 120 -H "Authorization: Bearer $DESCANT_API_KEY")
speech=/v1/audio/speech
frame_bytes=3840

# request FRAMES [FIELDS]
request() {
    echo "{\"input\": \"The ferry leaves at seven.\", \"seed\": 1, \"ignore_eos\": true, \"max_new_tokens\": $1," \
        "\"response_format\": \"pcm\", ${2:-\"voice\": \"Ferry\"}}"
}

# speak SERVER NAME BODY: the reply goes to NAME, and its head to NAME.head.
speak() { "${curl[@]}" -f -D "$2.head" -o "$2" "http://${address[$1]}$speech" --data-binary "$3"; }
status_of() { "${curl[@]}" -o /dev/null -w '%{http_code}' "http://${address[$1]}$2" "${@:3}" 2>/dev/null || true; }
served_by() { sed -n 's/^x-replica: replica\([1-3]\).*/\1/ip' "$1.head"; }
has_begun() { grep -qs '^HTTP/1.1 200' "$1.head"; }
is_ready() { [[ $(status_of "$1" /readyz) == 200 ]]; }
is_refusing() { [[ $(status_of "$1" $speech -d "$(request 1)") != 200 ]]; }
sum_of() { "${curl[@]}" -f "http://${address[$1]}/metrics" | awk "/^$2/"' { sum += $NF } END { print sum + 0 }'; }
exceeds() { (($("${@:2}") > $1)); }
is_idle() { ! exceeds 0 sum_of "$1" descant_requests_running; }
is_balanced() { ! grep -o "replicas/replica$1 is [A-Z]*" haproxy.log | tail -1 | grep DOWN >/dev/null; }
has_frames() { [[ $(wc -c <"$1") == $(($2 * frame_bytes)) ]]; }

# stream SERVER NAME FRAMES [FIELDS]: returns once it has begun. $client is its curl.
stream() {
    "${curl[@]}" -f -D "$2.head" -o "$2" "http://${address[$1]}$speech" 2>"$2.error" \
        -d "$(request "$3" "${4:-\"voice\": \"Ferry\"}, \"stream_format\": \"audio\"")" &
    client=$!
    eventually "the stream $2 begins" has_begun "$2"
}

# start REPLICA CONFIG
start() {
    "$engine" serve --config "$2" --model checkpoint --voices-dir voices --listen "${address[$1]}" \
        --backend cpu --threads 1 2>>"replica$1.log" &
    replica[$1]=$!
    eventually "replica $1 is ready" is_ready "$1"
}

a_voice_is_shared() {
    "${curl[@]}" -f -o /dev/null "http://${address[0]}/v1/audio/voices" -F name=ferry \
        -F "audio_sample=@$kit/media/voice-a.wav" -F "ref_text=Good voice, this one."
    speak 1 expected "$(request 20)"
    has_frames expected 20 || fail "the reply has the wrong length"
    for server in 2 3; do
        speak $server reply "$(request 20)"
        cmp -s expected reply || fail "replica $server speaks the voice differently"
    done
    [[ $(curl -s --noproxy '*' -o /dev/null -w '%{http_code}' "http://${address[0]}/v1/models") == 401 ]] ||
        fail "a request with no key is served"
}

a_voice_keeps_to_one_replica() {
    for name in ferry Ferry FERRY ferry ferry; do
        speak 0 reply "$(request 1 "\"voice\": \"$name\"")"
        served_by reply
    done | sort -u >homes
    home=$(<homes)
    [[ $home == [1-3] ]] || fail "one voice went to these replicas: $home"
}

a_refusal_is_retried() {
    local holders=() full=()
    request 20 "\"voice\": \"Ferry\", \"padding\": \"$(head -c 900000 /dev/zero | tr '\0' x)\"" >large.json
    # The replica that the balancer prefers is filled behind its back, and then the next.
    local next=$home
    for _ in 1 2; do
        eventually "replica $next is idle" is_idle "$next"
        stream "$next" "held$next" 4000
        kill -STOP $client
        holders+=("$client") full+=("$next")
        [[ $(status_of "$next" $speech -d "$(request 1)") == 503 ]] || fail "a full replica does not answer 503"
        speak 0 reply @large.json || fail "with ${#full[@]} of 3 replicas full, the balancer gives up"
        cmp -s expected reply || fail "a request that was sent again has other audio"
        next=$(served_by reply)
    done
    end_jobs "${holders[@]}"
    for server in "${full[@]}"; do eventually "replica $server is idle" is_idle "$server"; done
}

leaving_cancels() {
    local before
    eventually "replica $home is idle" is_idle "$home"
    before=$(sum_of "$home" 'descant_requests_total.*cancelled')
    "${curl[@]}" -o /dev/null "http://${address[0]}$speech" -d "$(request 4000)" &
    client=$!
    eventually "the request runs" exceeds 0 sum_of "$home" descant_requests_running
    end_jobs $client
    eventually "the request ends" is_idle "$home"
    eventually "it counts as cancelled" exceeds "$before" sum_of "$home" 'descant_requests_total.*cancelled'
}

a_websocket_passes() {
    local socket message
    exec {socket}<>"/dev/tcp/${address[0]/://}"
    cat <&"$socket" >frames &
    local reader=$!
    printf '%s\r\n' "GET $speech/stream HTTP/1.1" "Host: ${address[0]}" "Authorization: Bearer $DESCANT_API_KEY" \
        "Connection: Upgrade" "Upgrade: websocket" "Sec-WebSocket-Version: 13" \
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==" "" >&"$socket"
    eventually "the WebSocket is answered" test -s frames
    grep -qa '^HTTP/1.1 101' frames || fail "the WebSocket is refused: $(head -1 frames)"
    for message in '{"type": "session.config", "voice": "ferry", "max_new_tokens": 3}' \
        '{"type": "input.text", "text": "Hello."}' '{"type": "input.done"}'; do
        # A short text frame, with a mask of zeros.
        printf '\x81%b\0\0\0\0%s' "\\x$(printf %x $((128 + ${#message})))" "$message" >&"$socket"
    done
    eventually "the WebSocket's session ends" grep -qa session.done frames
    grep -qa RIFF frames || fail "the WebSocket gave no audio"
    end_jobs $reader
    exec {socket}>&-
}

# Four clients, whole and streamed, by stored voice and by clip. Each adds a line to `outcomes` for each request.
start_load() {
    local voice fields
    rm -f enough
    : >outcomes
    loaders=()
    for voice in '"voice": "Ferry"' "$clip"; do
        for fields in "$voice" "$voice, \"stream_format\": \"audio\""; do
            local name=load${#loaders[@]}
            request 20 "$fields" >"$name.json"
            while [[ ! -e enough ]]; do
                if speak 0 "$name" "@$name.json" && cmp -s expected "$name"; then echo ok; else echo failed; fi
                sleep 0.1
            done >>outcomes &
            loaders+=($!)
        done
    done
}

end_load() {
    touch enough
    wait "${loaders[@]}"
    failed=$(grep -c failed outcomes || true) total=$(wc -l <outcomes)
    ((total >= 12)) || fail "the load was only $total requests"
}

a_rolling_restart_fails_nothing() {
    for server in 1 2 3; do
        end_jobs "${replica[server]}"
        start $server "$root/deploy/replica.toml"
    done
    for server in 1 2 3; do eventually "the balancer has replica $server" is_balanced $server; done
    # Its client stalls until its replica has stopped taking requests.
    stream 0 long 2500
    local long=$client first server
    kill -STOP "$long"
    first=$(served_by long)
    start_load
    for server in "$first" $((first % 3 + 1)) $(((first + 1) % 3 + 1)); do
        kill -TERM "${replica[server]}"
        if [[ $server == "$first" ]]; then
            eventually "replica $server refuses requests" is_refusing "$server"
            kill -CONT "$long"
        fi
        wait "${replica[server]}" || fail "replica $server exits with $?"
        start "$server" "$root/deploy/replica.toml"
        eventually "the balancer takes replica $server back" is_balanced "$server"
    done
    end_load
    ((failed == 0)) || fail "$failed of $total requests failed"
    { wait "$long" && has_frames long 2500; } || fail "the stream that was running is cut"
    note="$total requests, and a stream of 200 s"
}

every_named_metric_exists() {
    local name label
    "${curl[@]}" -f -o metrics "http://${address[$1]}/metrics"
    grep -rhoE '\b(descant|process)_[a-z_]+' "$root/deploy/grafana.json" "$root/deploy/chart" | sort -u >names
    while read -r name; do
        grep -q "^${name}[{ ]" metrics || fail "/metrics has no $name"
    done <names
    for label in $(grep -oE '\{\{[a-z_]+' "$root/deploy/grafana.json" | tr -d '{' | sort -u | grep -v instance); do
        grep -q "[{,]$label=" metrics || fail "/metrics has no label $label"
    done
    note="$(wc -l <names) names"
}

a_busy_voice_spreads() {
    stream 0 first 4000
    local holder=$client
    speak 0 second "$(request 1)"
    [[ $(served_by first) == "$home" ]] || fail "the voice has not gone back to its replica"
    [[ $(served_by second) != "$home" ]] || fail "a voice waits for its replica while others are idle"
    end_jobs "$holder"
    eventually "replica $home is idle" is_idle "$home"
}

a_killed_replica_fails_only_its_own() {
    local clients=() server name
    for name in a b c; do
        stream 0 $name 1000 "$clip"
        clients[$(served_by $name)]=$client
        ln -s $name "on$(served_by $name)" || fail "two of three streams went to one replica"
    done
    end_jobs "${replica[home]}"
    # The balancer has not noticed yet.
    start_load
    ! wait "${clients[home]}" || fail "the killed replica's stream seems whole to its client"
    for server in 1 2 3; do
        [[ $server == "$home" ]] || { wait "${clients[server]}" && has_frames "on$server" 1000; } ||
            fail "the stream on replica $server is cut"
    done
    eventually "the load is served" exceeds 20 grep -c . outcomes
    end_load
    ((failed == 0)) || fail "$failed of $total later requests failed"
    note="1 of 3 streams, and none of $total later requests"
}

"$engine" synth "$kit/recipes/tiny-base" checkpoint >/dev/null
clip="\"ref_text\": \"Good voice, this one.\", \"ref_audio\": \"$(base64 -w0 "$kit/media/voice-a.wav")\""
# Until the rolling restart, one request fills a replica.
cat "$root/deploy/replica.toml" - >small.toml <<<'stages.talker = { max_requests = 1, max_waiting = 0 }'
for server in 1 2 3; do start $server small.toml; done
HAPROXY_USER=$(id -un) HAPROXY_GROUP=$(id -gn) DESCANT_LISTEN=${address[0]} DESCANT_REPLICA1=${address[1]} \
    DESCANT_REPLICA2=${address[2]} DESCANT_REPLICA3=${address[3]} \
    haproxy -db -f "$root/deploy/haproxy.cfg" >haproxy.log 2>&1 &
eventually "the balancer is ready" is_ready 0

check a_voice_is_shared
check a_voice_keeps_to_one_replica
check a_refusal_is_retried
check leaving_cancels
check every_named_metric_exists "$home"
check a_websocket_passes
check a_rolling_restart_fails_nothing
check a_busy_voice_spreads
check a_killed_replica_fails_only_its_own
