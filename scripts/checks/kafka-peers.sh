#!/usr/bin/env bash
# Kills Resurge, Flink and Kafka Streams once each on Kafka topics, and times a short backlog.
# Every run is audited. RESURGE must have been built with the `kafka` feature.
set -euo pipefail
# shellcheck source=scripts/checks/flink-common.sh
source "$(dirname "$0")/flink-common.sh"

"$RESURGE" install-kafka

# The runs are so short that the JVMs' optimising compiler would only cost time.
export JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1
common=(--keys 1k --checkpoint-every 200ms --no-pin --runs 1 --timeout 5m --work-dir "$work/disk" --json)
is_clean='.audit | .records > 0 and .lost + .duplicated + .reordered + .corrupted == 0'

"$RESURGE" failover --engine resurge,flink,kafka-streams --rate 1k --duration 1s \
  --flink-set heartbeat.timeout=60s "${common[@]}" >"$work/failover.json"
assert_json "$work/failover.json" "naming kafka-streams puts all three engines on topics" \
  '[.results[] | select(.params.topics) | .engine] == ["resurge", "flink", "kafka-streams"]'
assert_json "$work/failover.json" "each engine restarted, and committed each line once" \
  "all(.results[]; ($is_clean) and .metrics.detected_s.median > 0 and .metrics.output_gap_s.median > 0.1)"

"$RESURGE" topic-throughput --records 100k --warm-up-records 10k "${common[@]}" >"$work/throughput.json"
assert_json "$work/throughput.json" "the backlog was timed, and audited with the warm-up's records" \
  ".results[0] | ($is_clean) and .audit.records == 110000 and .metrics.records_per_cpu_s.median > 0"

[ -z "$(ls -A "$work/disk")" ] || fail "the harness left $(ls -A "$work/disk")"
! pgrep --full "$work/disk" || fail "the harness left those processes"
