#!/usr/bin/env bash
# Regenerates every published figure, chart and flamegraph. It takes over two hours on a quiet machine.
# Name some figures to make only those. RESURGE names a release binary, and saves the build.
set -euo pipefail
cd "$(dirname "$0")/../.."

figures=(failover failover-state faults kafka-failover kafka-throughput kafka-source parts
  recovery slow-consumer backlog modes cold scale throughput checkpoint-cost latency
  incremental pause handles state-growth state-drain state-throughput state-cold state-io
  processes nexmark run run-keys churn library leak detach aids flamegraphs)
out=target/figures

# measure NAME SCENARIO FLAGS...: three runs, unless the flags say otherwise.
measure() {
  local name=$1 runs=(--runs 3)
  shift
  [[ " $* " != *" --runs "* ]] || runs=()
  "$RESURGE" "$@" "${runs[@]}" --work-dir "${disk:-$out}" --report "$out/$name.html" --json >"$out/$name.json"
  echo "$out/$name.html"
}

# Each collector is a result of its own, and a published ratio is against the better.
beside_flink=(--engine "resurge,flink" --flink-collector "g1,parallel")

figure_recovery() {
  measure recovery recovery "${beside_flink[@]}" --flink-pause-sources off,on --to 2,3,1
  scripts/bench/chart.py "$out/recovery.json" >docs/recovery.svg
}

figure_failover() {
  local load=(--rate 100k --key-distribution zipf --timeout 150s)
  measure failover failover --engine resurge,flink --fault kill,kill-worker "${load[@]}"
  measure failover-spark failover --engine resurge,spark --fault kill-worker "${load[@]}" --runs 1
  measure failover-rescale failover --engine resurge,flink --to 3 "${load[@]}" --runs 1
  measure failover-pause failover --engine resurge,flink --fault pause --flink-set heartbeat.timeout=1s "${load[@]}" --runs 1
  measure timeline failover --engine resurge,flink,spark "${load[@]}" --runs 1
  "$RESURGE" report "$out/timeline.json" --svg "$out/timeline" >/dev/null
  cp "$out/timeline/lag-through-the-fault.svg" docs/failover.svg
}

figure_failover-state() {
  measure failover-state failover --engine resurge,flink --flink-backend rocksdb \
    --fault kill,kill-worker --rate 10k --keys 1M --state-size 1GiB --key-distribution zipf --timeout 240s --runs 1
}

figure_faults() {
  measure faults failover --fault kill,kill-worker,pause --faults 67 --rate 50k --checkpoint-every 50ms --runs 1
}

on_topics=(--engine "resurge,flink,kafka-streams" --timeout 120s)

figure_kafka-failover() {
  measure kafka-failover failover "${on_topics[@]}" --flink-collector parallel \
    --rate 20k --keys 10k --duration 4s --checkpoint-every 200ms
}

figure_kafka-throughput() {
  # The serial collector spends no CPU time on waiting for its other threads.
  measure kafka-throughput topic-throughput "${on_topics[@]}" --flink-collector serial --kafka-streams-collector serial \
    --records 4M --warm-up-records 1500k
}

figure_kafka-source() (
  local port broker
  cargo build --quiet --release --package resurge-bench --package resurge-kafka --features kafka --example source_rate
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  scripts/kafka-broker.sh "$port" "$out/broker" &
  broker=$!
  trap 'kill -KILL "$broker"; rm -rf "$out/broker"' EXIT
  until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
    kill -0 "$broker"
    sleep 0.5
  done
  "${CARGO_TARGET_DIR:-target}/release/examples/source_rate" "127.0.0.1:$port" records | tee "$out/kafka-source.txt"
)

figure_parts() {
  scripts/bench/parts.sh | tee "$out/parts.txt"
}

figure_slow-consumer() {
  measure slow-consumer recovery --engine resurge,flink --flink-during-recovery on \
    --flink-pause-sources off,on --throttle 100k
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
}

figure_throughput() {
  measure throughput throughput --engine resurge,timely,flink --flink-collector g1,parallel \
    --record-size 16,100 --parallelism 2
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
results = json.load(sys.stdin)["results"]
flink = [it for it in results if it["engine"] == "flink" and it["params"]["record_size"] == 100]
print(int(max(it["metrics"]["records_per_s"]["median"] for it in flink) / 2))' <"$out/throughput.json")
  for flush in 1ms 0ms; do
    measure "latency-$flush" latency --engine resurge,flink --flink-collector g1,z --rate "$rate" --runs 7 \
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

# About 1 KiB a key. STATE_URL names a prefix on S3 to measure there too.
figure_state-growth() {
  local size
  for size in 16MiB:16k 4GiB:4M; do
    local name=state-growth-${size%:*} point=(recovery --state-size "${size%:*}" --keys "${size#*:}")
    measure "$name" "${point[@]}"
    measure "$name-cold" "${point[@]}" --cold
    [ -z "${STATE_URL:-}" ] || measure "$name-s3" "${point[@]}" --state "$STATE_URL"
  done
}

figure_state-drain() {
  # The backlog holds one record for each key, and 5% more.
  measure state-drain recovery --engine resurge,flink --flink-backend heap,rocksdb,forst --restore lazy,eager \
    --state-size 1GiB --keys 1M --in-flight 100MiB --runs 1
}

exceeding_memory=(throughput --state-size 1GiB --keys 1M --state-memory 128MiB --duration 10s)

figure_state-throughput() {
  measure state-throughput "${exceeding_memory[@]}" --key-distribution uniform,zipf \
    --engine resurge,flink --flink-backend rocksdb,forst --runs 1
}

figure_state-cold() {
  measure state-cold "${exceeding_memory[@]}" --key-distribution uniform,zipf --cold \
    --engine resurge,flink --flink-backend rocksdb,forst --runs 1
}

figure_state-io() {
  measure state-io "${exceeding_memory[@]}" --key-distribution uniform --cold --io uring,blocking
}

figure_processes() {
  measure processes throughput --processes 2 --engine resurge,timely
  measure processes-recovery recovery --processes 2 --crashes 5 --in-flight 16MiB,256MiB
}

figure_nexmark() {
  local query
  ldconfig -p | grep libmimalloc.so.2 >/dev/null || { echo "error: install libmimalloc2.0" >&2 && exit 1; }
  local -x LD_PRELOAD=libmimalloc.so.2
  for query in q0:100M q1:100M q2:100M q3:100M q4:20M q5:20M q7:20M q8:100M q9:20M q11:20M \
    q16:5M q18:5M q19:5M q20:5M; do
    measure "nexmark-${query%:*}" nexmark "${beside_flink[@]}" --query "${query%:*}" --events "${query#*:}" --runs 1
  done
  for query in q0 q1 q2; do
    measure "nexmark-$query-premade" nexmark "${beside_flink[@]}" --query "$query" --events 40M --premade
  done
}

figure_run() {
  [ -n "${FLIGHTS:-}" ] || { echo "skipped run: set FLIGHTS to the flights.csv of nycflights13" >&2 && return; }
  local run=(scripts/bench/run.py "$FLIGHTS" --key carrier --values "distance,dep_delay" --binary "$RESURGE" --work-dir "$out")
  "${run[@]}" --copies 2 >"$out/run-2.json"
  "${run[@]}" --copies 20 >"$out/run-20.json"
  "${run[@]}" --copies 20 --one-file >"$out/run-20-in-one.json"
}

# write_keys COUNT FILE: each row has a key of its own.
write_keys() {
  awk -v count="$1" 'BEGIN { print "k,t"; for (k = 0; k < count; k++) printf "%d,%d\n", k, k / 100000 }' >"$2"
  sync "$2"
}

figure_run-keys() {
  local folder case keys memory
  folder=$(mktemp -d -p "$out")
  write_keys 1000000 "$folder/1M.csv"
  write_keys 10000000 "$folder/10M.csv"
  echo keys,state_memory,time_s,peak_rss_kib >"$out/run-keys.csv"
  for _ in 1 2 3; do
    for case in 1M: 10M: 10M:256MiB; do
      keys=${case%:*} memory=${case#*:}
      command time -a -o "$out/run-keys.csv" -f "$keys,$memory,%e,%M" \
        "$RESURGE" run "$folder/$keys.csv" --key k --out "$folder/out" ${memory:+--state-memory "$memory"}
      check_rows "$folder/out" $((${keys%M} * 1000000))
      rm -r "$folder/out"
    done
  done
  rm -r "$folder"
  echo "$out/run-keys.csv"
}

# check_rows FOLDER COUNT
check_rows() {
  local rows
  rows=$(find "$1" -name 'part-*' -exec cat {} + | wc -l)
  ((rows == $2)) || { echo "error: $1 holds $rows rows, not $2" >&2 && exit 1; }
}

figure_churn() {
  cargo run --quiet --release --package resurge-audited-job --example churn | tee "$out/churn.txt"
}

figure_library() {
  local example
  for example in calls expiry; do
    cargo run --quiet --release --package resurge-audited-job --example "$example" | tee "$out/$example.txt"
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
  scripts/bench/aids.py --binary "$RESURGE" --work-dir "$out" --runs 3 | tee "$out/aids.md"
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
  cargo build --quiet --release --package resurge-bench --features kafka
  export RESURGE=${CARGO_TARGET_DIR:-target}/release/resurge
fi
(($# > 0)) || set -- "${figures[@]}"
mkdir -p "$out"
# One failed run of a peer must not cost the hours that follow it.
failed=()
trap 'exit 130' INT TERM
set +e
for name; do
  (
    set -e
    "figure_$name"
  )
  # shellcheck disable=SC2181 # As a condition, the figure would run on past its own errors.
  (($? == 0)) || failed+=("$name")
done
((${#failed[@]} == 0)) || { echo "error: these failed: ${failed[*]}" >&2 && exit 1; }
