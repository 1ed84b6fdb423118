#!/usr/bin/env bash
# Runs crash, rescale and metrics tests under valgrind, and fails on a bad access or a lost block.
# Arguments replace the choice of tests. JOBS_TESTS names the engine's built `jobs` test program;
# without it, one is built.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v valgrind >/dev/null; then
  echo "error: valgrind is missing"$'\n'"  try: apt-get install valgrind" >&2
  exit 1
fi
(($# > 0)) || set -- recovery::checkpoint_completes recovery::spill_mode metrics::

# Valgrind runs one thread at a time, and without fair turns a spinning core starves the others.
# A block held only by an interior pointer is "possibly lost", and is not counted.
valgrind=(valgrind --error-exitcode=1 --fair-sched=yes --leak-check=full
  "--show-leak-kinds=definite,indirect" "--errors-for-leak-kinds=definite,indirect")

if [ -n "${JOBS_TESTS:-}" ]; then
  exec "${valgrind[@]}" "$JOBS_TESTS" --test-threads 1 "$@"
fi
exec cargo test --locked --package resurge --test jobs \
  --config "target.'cfg(unix)'.runner='${valgrind[*]}'" -- --test-threads 1 "$@"
