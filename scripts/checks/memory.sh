#!/usr/bin/env bash
# Runs crash, rescale and metrics tests under valgrind, and fails on a bad access or a lost block.
# Arguments replace the choice of tests. JOBS_TESTS names the engine's built `jobs` test program;
# without it, one is built.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! command -v valgrind >/dev/null; then
  echo "error: valgrind is missing"$'\n'"  try: apt-get install valgrind" >&2
  exit 1
fi
(($# > 0)) || set -- recovery::checkpoint_completes recovery::spill_mode metrics::

# Valgrind runs one thread at a time, and without fair turns a spinning core starves the others.
# A block held only by an interior pointer is "possibly lost", and is not counted.
valgrind=(valgrind --error-exitcode=1 --fair-sched=yes --leak-check=full
  "--show-leak-kinds=definite,indirect" "--errors-for-leak-kinds=definite,indirect")

if [ -z "${JOBS_TESTS:-}" ]; then
  JOBS_TESTS=$(cargo test --locked --workspace --test jobs --no-run 2>&1 | tee /dev/stderr | sed -n 's/.*Executable.*(\(.*\))$/\1/p')
fi
for name; do
  if [[ $("$JOBS_TESTS" --list "$name") != *": test"* ]]; then
    echo "error: no test is called $name"$'\n'"  try: $JOBS_TESTS --list" >&2
    exit 1
  fi
done
exec "${valgrind[@]}" "$JOBS_TESTS" --test-threads 1 "$@"
