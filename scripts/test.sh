#!/usr/bin/env bash
# Runs the checks side by side, and fails if any does. docs/testing.md says what each shows.
#
#   scripts/test.sh                every check but the slow ones
#   scripts/test.sh slow           the slow ones
#   scripts/test.sh format docs    only these, in turn
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/checks/common.sh"
cd "$root"

# Every step but `build` and the slow ones, in lanes that run side by side. A lane is a niceness and
# the steps that it runs in turn. The checks that have deadlines, and spend much of their time
# waiting, come first. Those that only compute take the CPU time that is left.
lanes=(
  "0 tests"
  "4 flink"
  "4 kafka kafka-peers"
  "4 network"
  "4 s3 mpi metrics duckdb"
  "12 loom"
  # These share Cargo's lock. `scripts` does not take it, which lets `tests` pass it first.
  "12 scripts example clippy docs doctests api-guard"
  "19 simulate"
)
slow=(simulate-more crash-loop kafka-kills faults fuzz memory package flink-cluster)

# Runs a Cargo command, with clippy on each of the workspace's crates that it compiles.
linted() {
  RUSTC_WORKSPACE_WRAPPER=$root/scripts/checks/rustc-then-clippy.sh "$@"
}

step_format() {
  cargo fmt --all --check
  rustfmt --check --edition 2024 examples/balances/src/main.rs fuzz/*.rs fuzz/targets/*.rs
}

step_build() {
  linted build_tests
}

step_scripts() {
  need shellcheck ruff mypy
  shellcheck --external-sources .ci/* scripts/*.sh scripts/*/*.sh
  ruff format --check scripts examples/peer
  ruff check scripts examples/peer
  mypy --strict scripts/*/*.py examples/peer/peer.py
  mypy --strict scripts/checks/kafka
  scripts/checks/plant-faults.py --dry-run
}

step_clippy() {
  local probe=$target/lint-probe said
  mkdir -p "$probe"
  echo 'pub fn one() -> u8 { return 1; }' >"$probe/lib.rs"
  # Only the output of a failure counts.
  said=$(scripts/checks/rustc-then-clippy.sh rustc "$probe/lib.rs" --crate-type lib \
    --emit=dep-info,link --out-dir "$probe" 2>&1) && said=
  [[ $said == *needless_return* ]] || fail "the build lets a clippy warning pass"
  linted build_tests --quiet
  # Features leak across a workspace, so only this sees the engine as its users do.
  linted cargo check --locked --package resurge
  linted cargo check --locked --package resurge --features testing,tokio
  # The tests are built with Kafka, and the README's first command without.
  linted cargo check --locked --package resurge-aggregate
}

step_docs() {
  # Rustdoc reports a broken link only in the crate where it is written.
  RUSTDOCFLAGS="--deny warnings" linted cargo doc --locked --no-deps --features testing,tokio \
    --package resurge --package resurge-core --package resurge-connectors
  scripts/checks/api.py "$target/doc/resurge"
}

step_api-guard() {
  scripts/checks/api-guard.sh
}

step_tests() {
  # With --all-targets, each bench runs once as a test.
  linted cargo test --locked --workspace --all-targets --features kafka
  # Where the kernel refuses io_uring, the tests above pass on the blocking back end alone.
  if [ "${CI:-}" = true ]; then
    linted find_binary
    "$RESURGE" throughput --io uring --duration 10ms --runs 1 --no-pin >/dev/null ||
      fail "CI must run where io_uring is allowed, or that back end goes untested"
  fi
}

step_doctests() {
  linted cargo test --locked --workspace --doc --features kafka
}

step_loom() {
  linted scripts/checks/loom.sh
}

step_example() {
  linted scripts/checks/example.sh
}

step_simulate() {
  linted find_binary
  # The unit tests run the seeds below 600.
  "$RESURGE" simulate --seed 600 --runs 1000 --require-rare
}

step_simulate-more() {
  linted find_binary
  "$RESURGE" simulate --seed 1600 --runs 8400
}

step_crash-loop() {
  linted find_binary
  scripts/checks/crash-loop.py "$RESURGE"
}

step_duckdb() {
  linted find_binary
  local rows=$target/rows.csv
  mkdir -p "$target"
  awk 'BEGIN {
    srand(1)
    print "shop,cents,weight"
    for (n = 0; n < 50000; n++) printf "shop-%d,%d,%.3f\n", rand() * 500, rand() * 2000 - 999, rand()
  }' >"$rows"
  scripts/checks/aggregate.py "$rows" --key shop --values cents,weight --binary "$RESURGE"
  scripts/checks/nexmark.py --events 150000 --binary "$RESURGE"
}

step_s3() { linted scripts/checks/s3.sh; }
step_metrics() { linted scripts/checks/metrics.sh; }
step_flink() { linted scripts/checks/flink.sh; }
step_kafka() { linted scripts/checks/kafka.sh; }
step_kafka-peers() { linted scripts/checks/kafka-peers.sh; }
step_mpi() { CHECKS=mpi linted scripts/checks/cluster.sh; }
step_network() { CHECKS=network linted scripts/checks/cluster.sh; }

step_faults() { scripts/checks/plant-faults.py; }
step_kafka-kills() { KILLS=200 linted scripts/checks/kafka.sh kills; }
step_fuzz() { scripts/checks/fuzz.sh; }
step_memory() { linted scripts/checks/memory.sh; }
step_package() { scripts/checks/package.sh; }
step_flink-cluster() { linted scripts/checks/flink-cluster.sh; }

step_slow() {
  in_turn "${slow[@]}"
}

in_turn() {
  local step TIMEFORMAT
  for step; do
    echo "== $step"
    TIMEFORMAT="== $step took %0R s, and %0U + %0S s of CPU time"
    time "step_$step"
  done
}

end_lanes() {
  local group
  for group in "${!running[@]}"; do kill -- "-$group" 2>/dev/null || true; done
  wait
  rm -rf "$logs"
}

# Prints each lane's output when it ends, and stops at the first that fails.
side_by_side() {
  local lane steps group status
  logs=$(mktemp -d) running=()
  trap end_lanes EXIT
  # Job control gives each lane a process group, which can be ended whole.
  set -m
  for lane in "${lanes[@]}"; do
    read -ra steps <<<"${lane#* }"
    nice -n "${lane%% *}" scripts/test.sh "${steps[@]}" </dev/null >"$logs/${steps[0]}" 2>&1 &
    running[$!]=${steps[0]}
  done
  set +m
  while ((${#running[@]} > 0)); do
    sleep 0.5
    for group in "${!running[@]}"; do
      ! kill -0 "$group" 2>/dev/null || continue
      wait "$group" && status=0 || status=$?
      cat "$logs/${running[group]}"
      ((status == 0)) || fail "the check above has failed"
      unset "running[group]"
    done
  done
}

for step; do
  declare -F "step_$step" >/dev/null ||
    fail "there is no check called $step. Try: $(compgen -A function step_ | cut -d _ -f 2 | xargs)"
done
if (($# > 0)); then
  in_turn "$@"
else
  in_turn format build
  linted find_binary
  side_by_side
fi
echo "== ${*:-all} passed in $SECONDS s"
