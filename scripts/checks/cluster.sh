#!/usr/bin/env bash
# Checks `resurge run` across processes against its own single-process result.
#
#   scripts/checks/cluster.sh [FILE.csv KEY_COLUMN NUMBER_COLUMN]     without a file, one is generated
#
#   CHECKS   `mpi` needs Open MPI. `network` needs root, and makes and removes network namespaces.
#            Both by default.
#   STORE    An s3:// prefix for the state of the `mpi` checks; see with-minio.sh.
#   RESURGE  The binary, if it need not be built.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need jq pkill
scratch=$(mktemp -d)
space=resurge-check-$$
spaces=()
# Ten seconds of silence, and room for a busy machine.
ENDS_WITHIN=30
PATIENCE=180

clean_up() {
    local pid name
    for pid in $(jobs -p); do
        pkill -KILL -P "$pid" || true
        kill -KILL "$pid" 2>/dev/null || true
    done
    wait 2>/dev/null
    for name in "${spaces[@]}"; do ip netns delete "$name"; done
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 1' INT TERM

fail() {
    tail -n 8 -- *.log >&2 || true
    echo "error: $1" >&2
    exit 1
}

# await SECONDS WHAT COMMAND...
await() {
    local deadline=$((SECONDS + $1)) what=$2
    shift 2
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || fail "gave up waiting until $what"
        sleep 0.1
    done
}

has_ended() { ! kill -0 "$1" 2>/dev/null; }

# exits PID STATUS [SECONDS]
exits() {
    local status=0
    await "${3:-$PATIENCE}" "process $1 ends" has_ended "$1"
    wait "$1" || status=$?
    [ "$status" -eq "$2" ] || fail "a process ended with status $status, not $2"
}

said() { grep -Eq -- "$2" "$1" || fail "$1 does not say: $2"; }

# Starts a case in a new folder.
begin() {
    mkdir "$scratch/$1"
    cd "$scratch/$1"
    state=${2:-$PWD}/state-$$-$1
    job=("$RESURGE" run "$input" --key "$key" --agg "count,sum:$number" --emit updates --no-pin
        --out out --state "$state" --checkpoint-every 200ms)
}

newest() {
    { "$RESURGE" inspect "$state" --json 2>/dev/null || true; } |
        jq --slurp --arg field "$1" '.[0].checkpoints[-1][$field] // 0'
}

# Whether output is published, and a checkpoint after number $1 holds rows in flight.
is_busy_after() {
    compgen -G 'out/part-*' >/dev/null && [ "$(newest id)" -gt "$1" ] && [ "$(newest in_flight_bytes)" -gt 0 ]
}

await_busy() {
    await "$PATIENCE" "the job is busy" is_busy_after "${1:-0}"
    sha256sum out/part-* >>published
}

is_exact() {
    [ ! -e published ] || sha256sum --check --quiet published || fail "a published part has changed"
    sort out/part-* | cmp - "$scratch/expected" || fail "the result differs from one process's"
    echo "ok: $1"
}

# mpi PROCESSES FLAGS...: each rank leaves its process id in pid.RANK.
mpi() {
    # shellcheck disable=SC2016
    mpirun -n "$1" --oversubscribe --allow-run-as-root --bind-to none \
        sh -c 'echo $$ >"pid.$OMPI_COMM_WORLD_RANK"; exec "$@"' sh "${job[@]}" "${@:2}" \
        </dev/null >>mpirun.log 2>&1 &
}

check_mpi() {
    local victim processes launcher
    need mpirun
    begin mpi "${STORE:-}"
    mpi 3
    exits $! 0
    [ "$(newest parallelism)" -eq 3 ] || fail "the three processes did not share one job"
    is_exact "mpirun -n 3"

    for victim in 0 1 2; do
        for processes in 2 4; do
            begin "mpi-$victim-$processes" "${STORE:-}"
            mpi 3 "${slowly[@]}"
            launcher=$!
            await_busy
            kill -KILL "$(<"pid.$victim")"
            await "$ENDS_WITHIN" "mpirun ends" has_ended "$launcher"
            ! wait "$launcher" || fail "mpirun did not notice the kill"
            mpi "$processes"
            exits $! 0
            [ "$(newest parallelism)" -eq "$processes" ] || fail "the job had finished before the kill"
            is_exact "rank $victim of 3 killed, and $processes processes resumed"
        done
    done
}

# Rank N lives in namespace N at 192.0.2.1N. The namespaces reach nothing but each other.
address() { echo "192.0.2.1$1"; }

# plug NAMESPACE RANK
plug() {
    ip -n "$space-$1" address replace "$(address "$2")/24" dev wire
    ip -n "$space-$1" link set wire up
}

make_network() {
    local name
    for name in 0 1 spare; do
        ip netns add "$space-$name" || fail "cannot make a network namespace; run as root, or set CHECKS=mpi"
        spaces+=("$space-$name")
    done
    ip -n "$space-0" link add wire address 02:00:00:00:00:10 type veth \
        peer name wire address 02:00:00:00:00:11 netns "$space-1"
    plug 0 0
    plug 1 1
}

# start_rank RUN RANK FLAGS...: logs to RUN-RANK.log.
start_rank() {
    RESURGE_RANK=$2 RESURGE_PROCESSES=2 RESURGE_ADDRESS=$(address "$2") \
        ip netns exec "$space-$2" "${job[@]}" "${@:3}" 2>"$1-$2.log" &
    ranks[$2]=$!
}

start_pair() {
    start_rank "$1" 0 "${@:2}"
    start_rank "$1" 1 "${@:2}"
}

begin_busy() {
    begin "$1"
    start_pair old "${slowly[@]}"
    old=("${ranks[@]}")
    await_busy
}

# blames RANK CAUSE: that rank of the old run ends, and names the other.
blames() {
    local peer=$((1 - $1))
    exits "${old[$1]}" 1 "$ENDS_WITHIN"
    said "old-$1.log" "^error: .*lost rank $peer at $(address "$peer"): .*($2)"
    grep '^error' "old-$1.log" | sed "s/^/    rank $1: /"
}

# A woken rank finds either its peer gone, or the news that it was given up itself.
wakes() {
    kill -CONT "${old[$1]}"
    exits "${old[$1]}" 1 "$ENDS_WITHIN"
    said "old-$1.log" '^error: .*lost rank [01] at 192'
}

finish() {
    start_pair last
    exits "${ranks[0]}" 0
    exits "${ranks[1]}" 0
}

check_cut() {
    begin_busy cut
    ip -n "$space-1" link set wire down
    blames 0 'silent|timed out|unreachable|No route'
    blames 1 'silent|timed out|unreachable|No route'
    plug 1 1
    finish
    is_exact "a cut link"
}

# As if rank 1's machine had restarted: its address moves to a stack that knows no connection.
check_reset() {
    begin_busy reset
    ip -n "$space-1" link set wire netns "$space-spare"
    plug spare 1
    blames 0 'reset|Broken pipe|closed'
    blames 1 'silent|timed out|unreachable|No route'
    ip -n "$space-spare" link set wire netns "$space-1"
    plug 1 1
    finish
    is_exact "a reset"
}

# Rank 1 reaches rank 0 by the usual wire. Rank 2, beside rank 0, reaches rank 1 by another.
check_cut_between_followers() {
    local rank hosts=(0 1 0) addresses=("$(address 0)" 198.51.100.11 "$(address 0)")
    ip -n "$space-0" link add side type veth peer name side netns "$space-1"
    ip -n "$space-0" link set lo up
    for rank in 0 1; do
        ip -n "$space-$rank" address add "198.51.100.1$rank/24" dev side
        ip -n "$space-$rank" link set side up
    done
    begin followers
    for rank in 0 1 2; do
        RESURGE_RANK=$rank RESURGE_PROCESSES=3 RESURGE_ADDRESS=${addresses[rank]} \
            ip netns exec "$space-${hosts[rank]}" "${job[@]}" "${slowly[@]}" 2>"old-$rank.log" &
        old[rank]=$!
    done
    await_busy
    ip -n "$space-1" link set side down
    for rank in 0 1 2; do
        exits "${old[rank]}" 1 "$ENDS_WITHIN"
        said "old-$rank.log" '^error: rank [12] at .*: lost rank [12] at .*(timed out|unreachable|No route)'
    done
    grep '^error' old-0.log | sed "s/^/    rank 0: /"
    finish
    is_exact "a cut link between ranks 1 and 2, which both reach rank 0"
}

files_that_count() { find out "$state" -type f \( -name 'part-*' -o -name 'checkpoint-*' \) | sort; }

check_waking_afterwards() {
    begin_busy afterwards
    kill -STOP "${old[1]}"
    blames 0 'silent|timed out'
    finish
    find out "$state" -type f -exec sha256sum {} + >everything
    files_that_count >counted
    wakes 1
    sha256sum --check --quiet everything || fail "the old run changed or deleted a file"
    files_that_count | cmp - counted || fail "the old run published something"
    is_exact "rank 1 stopped with SIGSTOP, and woken after the next run"
}

check_waking_meanwhile() {
    local checkpoint
    begin_busy meanwhile
    kill -STOP "${old[1]}"
    blames 0 'silent|timed out'
    checkpoint=$(newest id)
    start_pair new "${slowly[@]}"
    await_busy "$checkpoint"
    wakes 1
    await_busy "$(newest id)"
    kill -TERM "${ranks[1]}"
    exits "${ranks[0]}" 0
    exits "${ranks[1]}" 0
    "$RESURGE" inspect "$state" --verify >verify.log 2>&1 || fail "the state is damaged"
    finish
    is_exact "rank 1 stopped with SIGSTOP, and woken beside the next run"
}

check_frozen_leader() {
    begin_busy leader
    kill -STOP "${old[0]}"
    blames 1 'silent|timed out'
    start_rank refused 0
    exits "${ranks[0]}" 1
    said refused-0.log '^error: another run is using'
    wakes 0
    finish
    is_exact "rank 0 stopped with SIGSTOP keeps the next run out, until it wakes and ends"
}

check_network() {
    need ip
    make_network
    check_cut
    check_reset
    check_cut_between_followers
    check_waking_afterwards
    check_waking_meanwhile
    check_frozen_leader
}

case $# in
0)
    input=$scratch/rows.csv key=key number=value
    awk 'BEGIN { print "key,value"; for (n = 0; n < 200000; n++) print "key-" n * 7 % 1000 "," n }' >"$input"
    ;;
3) input=$(realpath "$1") key=$2 number=$3 ;;
*)
    echo "usage: $0 [FILE.csv KEY_COLUMN NUMBER_COLUMN]" >&2
    exit 2
    ;;
esac
find_binary

begin alone
"${job[@]}" 2>alone.log || fail "the job fails in one process"
sort out/part-* >"$scratch/expected"
# Slow enough that no job finishes before it is struck.
slowly=(--throttle $(($(wc -l <"$scratch/expected") / 300 + 1)))

for check in ${CHECKS:-mpi network}; do
    case $check in
    mpi) check_mpi ;;
    network) check_network ;;
    *) fail "there is no check called $check" ;;
    esac
done
