#!/usr/bin/env bash
# Runs every check, and fails if any does.
# Name some to run only those, in turn: `scripts/test.sh format clippy`.
set -euo pipefail
cd "$(dirname "$0")/.."

# A new step goes here and in `everything`.
steps=(format scripts clippy docs tests simulate loom example duckdb s3 metrics flink)

fail() {
  echo "error: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is missing. Install it, or run .ci/run, which does"
}

step_format() {
  cargo fmt --all --check
  rustfmt --check --edition 2024 examples/*/src/main.rs fuzz/*.rs fuzz/targets/*.rs
}

step_scripts() {
  need shellcheck
  need ruff
  need mypy
  local python
  mapfile -t python < <(grep -rlE '^#!.*python' scripts)
  shellcheck --external-sources .ci/run scripts/*.sh scripts/*/*.sh
  ruff format --check "${python[@]}"
  ruff check "${python[@]}"
  mypy --strict --scripts-are-modules "${python[@]}"
  scripts/checks/plant-faults.py --dry-run
}

# A line for each import between the harness's top-level modules: the importer, then the imported.
harness_imports() {
  (cd bench-harness/src && grep -roP 'crate::\K(\w+|\{[^;]*)' .) |
    awk -F '[^[:alnum:]_]+' '{ sub(/\.rs:/, " : "); split($0, sides, " : ")
      count = split(sides[2], names); for (at = 1; at <= count; at++) if (names[at]) print $2, names[at] }'
}

step_clippy() {
  cargo clippy --locked --workspace --all-targets -- --deny warnings
  # Features leak across a workspace, so only this sees the engine as its users do.
  cargo clippy --locked --package resurge -- --deny warnings
  # The engine's own test, tests/layout.rs, does the same for the engine.
  if grep -rl unsafe_code bench-harness loom-tests | grep -v /host/allocator.rs; then
    fail "outside the engine, only the counting allocator may allow unsafe code"
  fi
  harness_imports | tsort >/dev/null || fail "the harness's modules import each other in a cycle"
}

step_docs() {
  RUSTDOCFLAGS="--deny warnings" cargo doc --locked --no-deps --package resurge
  local pages=${CARGO_TARGET_DIR:-target}/doc/resurge
  scripts/checks/api.py "$pages" | diff -U0 engine/api.txt - ||
    fail "the public API differs from engine/api.txt. Lines may only be added: programs rely on the rest
  try: scripts/checks/api.py $pages >engine/api.txt"
}

step_tests() {
  # With --all-targets, each bench runs once as a test.
  cargo test --locked --workspace --all-targets
  cargo test --locked --workspace --doc
}

step_loom() {
  scripts/checks/loom.sh clippy
  scripts/checks/loom.sh
}

step_example() {
  scripts/checks/example.sh
}

# Sets RESURGE to the tests' build of the binary. `cargo build` would choose other features for the
# same crates, and build them again.
find_binary() {
  [ -z "${RESURGE:-}" ] || return 0
  cargo test --locked --workspace --all-targets --no-run --quiet
  export RESURGE=${CARGO_TARGET_DIR:-target}/debug/resurge
}

step_simulate() {
  find_binary
  # It shares its minute with the steps that run aside. The first 200 seeds reach every rare state.
  nice -n 19 "$RESURGE" simulate --duration 60s --require-rare
}

step_duckdb() {
  find_binary
  local rows=${CARGO_TARGET_DIR:-target}/rows.csv
  mkdir -p "$(dirname "$rows")"
  awk 'BEGIN {
    srand(1)
    print "shop,cents,weight"
    for (n = 0; n < 50000; n++) printf "shop-%d,%d,%.3f\n", rand() * 500, rand() * 2000 - 999, rand()
  }' >"$rows"
  scripts/checks/aggregate.py "$rows" --key shop --values cents,weight --binary "$RESURGE"
  scripts/checks/nexmark.py --events 150000 --binary "$RESURGE"
}

step_s3() {
  find_binary
  scripts/checks/s3.sh
}

step_metrics() {
  find_binary
  scripts/checks/metrics.sh
}

step_flink() {
  find_binary
  scripts/checks/flink.sh
}

in_turn() {
  local step
  for step; do
    echo "== $step (at $SECONDS s)"
    "step_$step"
  done
}

# Starts steps on the CPU time that the others leave idle, in a process group that can be ended whole.
aside() {
  set -m
  nice -n 19 scripts/test.sh "$@" </dev/null >"$logs/$1" 2>&1 &
  set +m
  running[$!]=$1
}

everything() {
  logs=$(mktemp -d) running=()
  trap 'for group in "${!running[@]}"; do kill -- "-$group" 2>/dev/null || true; done; rm -rf "$logs"' EXIT
  in_turn format scripts
  aside loom
  in_turn tests
  # These hold Cargo's lock on the tests' folder, so nothing after them may need it.
  find_binary
  aside clippy docs example
  in_turn simulate duckdb s3 metrics flink
  local group status
  for group in "${!running[@]}"; do
    wait "$group" && status=0 || status=$?
    cat "$logs/${running[group]}"
    unset "running[group]"
    ((status == 0)) || fail "the check above has failed"
  done
}

for step; do
  declare -F "step_$step" >/dev/null || fail "there is no check called $step. Try: ${steps[*]}"
done
if (($# > 0)); then
  in_turn "$@"
else
  everything
fi
echo "== all passed in $SECONDS s"
