#!/usr/bin/env bash
# Regenerates every published figure, chart and flamegraph. It takes over an hour on a quiet machine.
# Name some figures to make only those. RESURGE names a release binary, and saves the build.
set -euo pipefail
cd "$(dirname "$0")/../.."

figures=(recovery slow-consumer backlog modes cold scale throughput checkpoint-cost latency
  incremental pause handles state processes nexmark run leak detach aids flamegraphs)
out=target/figures

# measure NAME SCENARIO FLAGS...: three runs, unless the flags say otherwise.
measure() {
  local name=$1 runs=(--runs 3)
  shift
  [[ " $* " != *" --runs "* ]] || runs=()
  "$RESURGE" "$@" "${runs[@]}" --work-dir "${disk:-$out}" --report "$out/$name.html" --json >"$out/$name.json"
  echo "$out/$name.html"
}

figure_recovery() {
  measure recovery recovery --engine resurge,flink --to 2,3,1 --runs 7
  scripts/bench/chart.py "$out/recovery.json" >docs/recovery.svg
}

figure_slow-consumer() {
  measure slow-consumer recovery --engine resurge,flink --flink-during-recovery on --throttle 100k --runs 5
}

figure_backlog() {
  measure backlog recovery --in-flight 16MiB,1GiB --throttle 100k --memory 16MiB
}

figure_modes() {
  measure modes recovery --recovery-checkpoints refer,copy,wait --recovery-mode stream,spill --throttle 1M --in-flight 128MiB
}

figure_cold() {
  measure cold recovery --cold --in-flight 2GiB --to 2,3
}

figure_scale() {
  measure scale-backlog recovery --in-flight 1GiB,10GiB
  measure scale-keys checkpoint --keys 1M,10M --checkpoints 1
}

figure_throughput() {
  measure throughput throughput --engine resurge,timely,flink --record-size 16,100 --parallelism 2 --runs 9
}

figure_checkpoint-cost() {
  # Long enough for two checkpoints, and short enough for neighbouring runs to meet the same noise.
  measure checkpoint-cost throughput --checkpoint-every 1s,off --duration 2100ms --runs 25
}

figure_latency() {
  [ -s "$out/throughput.json" ] || figure_throughput
  local rate flush
  rate=$(python3 -c '
import json, sys
*_, flink = json.load(sys.stdin)["results"]
print(int(flink["metrics"]["records_per_s"]["median"] / 2))' <"$out/throughput.json")
  for flush in 1ms 0ms; do
    measure "latency-$flush" latency --engine resurge,flink --rate "$rate" --runs 7 \
      --flink-set "execution.buffer-timeout.interval=$flush"
  done
}

figure_incremental() {
  measure incremental checkpoint --keys 5M --changed 1 --checkpoints 1,500
}

figure_pause() {
  measure pause checkpoint --engine resurge,flink --flink-backend heap --keys 1M,10M --checkpoints 5
  # Some hosts stop a virtual machine while they write for it.
  disk=/dev/shm measure pause-in-memory checkpoint --keys 1M,10M --checkpoints 5
}

figure_handles() {
  measure handles-by-key checkpoint --keys 10k --checkpoints 100
  measure handles-resent checkpoint --keys 10k --checkpoints 100 --send-handles
}

figure_state() {
  measure state recovery --engine resurge,flink --flink-during-recovery off --state-size 1GiB --keys 1M --in-flight 1MiB
}

figure_processes() {
  measure processes throughput --processes 2 --engine resurge,timely
  measure processes-recovery recovery --processes 2 --crashes 5 --in-flight 16MiB,256MiB
}

figure_nexmark() {
  local query
  for query in q0:100M q1:100M q2:100M q3:100M q5:20M q7:20M q8:100M q11:20M; do
    measure "nexmark-${query%:*}" nexmark --engine resurge,flink --query "${query%:*}" --events "${query#*:}"
  done
}

figure_run() {
  [ -n "${FLIGHTS:-}" ] || { echo "skipped run: set FLIGHTS to the flights.csv of nycflights13" >&2 && return; }
  local copies
  for copies in 2 20; do
    scripts/bench/run.py "$FLIGHTS" --key carrier --values distance,dep_delay --copies "$copies" \
      --binary "$RESURGE" --work-dir "$out" >"$out/run-$copies.json"
  done
}

figure_leak() {
  measure leak leak --splits 500k,5M
  measure leak-control leak --splits 5M --plant --runs 1
  measure leak-cycles leak --cycle checkpoints,restarts --runs 1
  measure leak-flink leak --engine flink --splits 100k --runs 1
}

figure_detach() {
  cargo bench --quiet --package resurge --features internals --bench parts -- detach | tee "$out/detach.txt"
}

figure_aids() {
  scripts/bench/aids.py --binary "$RESURGE" --work-dir "$out" | tee "$out/aids.md"
}

figure_flamegraphs() (
  # The release binary has no debug information, so the script builds its own.
  unset RESURGE
  scripts/bench/flamegraph.sh recovery --runs 5
  scripts/bench/flamegraph.sh throughput --runs 1
  scripts/bench/flamegraph.sh latency --runs 1
  scripts/bench/flamegraph.sh checkpoint --runs 1
  scripts/bench/flamegraph.sh leak --runs 1
  scripts/bench/flamegraph.sh nexmark --query q5 --runs 1
)

for name; do
  declare -F "figure_$name" >/dev/null || { echo "error: no figure is called $name. Try: ${figures[*]}" >&2 && exit 2; }
done
if [ -z "${RESURGE:-}" ]; then
  cargo build --quiet --release --package resurge-bench
  export RESURGE=${CARGO_TARGET_DIR:-target}/release/resurge
fi
(($# > 0)) || set -- "${figures[@]}"
mkdir -p "$out"
for name; do
  "figure_$name"
done
