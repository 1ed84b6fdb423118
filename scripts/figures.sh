#!/usr/bin/env bash
# Measures the figures in docs/results.md, into target/figures. Run it on a quiet machine.
# Name some to measure only those. RESURGE names a release binary, and saves the build.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A figures=(
  [recovery]="recovery --engine resurge,flink --to 2,3,1 --runs 3"
  [backlog]="recovery --in-flight 16MiB,1GiB --throttle 100k --memory 16MiB --runs 3"
  [modes]="recovery --recovery-checkpoints refer,copy,wait --recovery-mode stream,spill --throttle 1M --in-flight 128MiB --runs 3"
  [throughput]="throughput --engine resurge,timely,flink --record-size 16,100 --runs 3"
  [latency]="latency --engine resurge,flink --runs 3"
  [leak-control]="leak --splits 5M --plant --runs 1"
  [leak-flink]="leak --engine flink --splits 100k --runs 1"
  [leak]="leak --splits 500k,5M --runs 3"
)

if [ -z "${RESURGE:-}" ]; then
  cargo build --quiet --release --package resurge-bench
  RESURGE=${CARGO_TARGET_DIR:-target}/release/resurge
fi
(($# > 0)) || set -- "${!figures[@]}"
mkdir -p target/figures
for name; do
  [ -n "${figures[$name]:-}" ] || { echo "error: no figure is called $name. Try: ${!figures[*]}" >&2 && exit 2; }
  read -ra flags <<<"${figures[$name]}"
  "$RESURGE" "${flags[@]}" --work-dir target/figures --report "target/figures/$name.html" --json >"target/figures/$name.json"
  echo "target/figures/$name.html"
done
