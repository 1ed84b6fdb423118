#!/usr/bin/env bash
# Times the restart of a job that has published 10 parts, and of one that has published 500,000.
#
#   scripts/bench/parts.sh [FOLDER]
#
# Each part is synced, so FOLDER should be in memory, as the default is. RESURGE names a release
# binary, and saves the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
if [ -z "${RESURGE:-}" ]; then
  cargo build --release --locked --quiet
  RESURGE=${CARGO_TARGET_DIR:-target}/release/resurge
fi
work=$(mktemp --directory --tmpdir="${1:-/dev/shm}")
trap 'rm -rf "$work"' EXIT
sizes=(10 500000)

run() {
  "$RESURGE" run "$work/$1.csv" --key k --emit updates --out "$work/$1" \
    --roll-size 1 --checkpoint-every 20ms --throttle 10k 2>"$work/log" || {
    cat "$work/log" >&2
    return 1
  }
}

for parts in "${sizes[@]}"; do
  { echo k && seq "$parts"; } >"$work/$parts.csv"
  run "$parts"
  [ "$(find "$work/$parts" -name 'part-*' | wc --lines)" = "$parts" ]
done
for _ in {1..31}; do
  for parts in "${sizes[@]}"; do
    began=${EPOCHREALTIME/./}
    run "$parts"
    echo $((${EPOCHREALTIME/./} - began)) >>"$work/$parts.times"
  done
done
for parts in "${sizes[@]}"; do
  echo "$parts parts: a median of $(sort --numeric-sort "$work/$parts.times" | sed -n 16p) µs"
done
