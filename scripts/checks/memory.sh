#!/usr/bin/env bash
# Runs crash, rescale and metrics tests under valgrind, and fails on a bad access or a lost block.
# Arguments replace the choice of tests. JOBS_TESTS names the engine's built `jobs` test program;
# without it, one is built.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

need jq valgrind
(($# > 0)) || set -- recovery::checkpoint_completes recovery::spill_mode metrics::

# Valgrind runs one thread at a time, and without fair turns a spinning core starves the others.
# A block held only by an interior pointer is "possibly lost", and is not counted.
valgrind=(valgrind --error-exitcode=1 --fair-sched=yes --leak-check=full
  "--show-leak-kinds=definite,indirect" "--errors-for-leak-kinds=definite,indirect")

if [ -z "${JOBS_TESTS:-}" ]; then
  JOBS_TESTS=$(build_tests --quiet --message-format json-render-diagnostics |
    jq --raw-output 'select(.target.name == "jobs").executable')
fi
for name; do
  [[ $("$JOBS_TESTS" --list "$name") == *": test"* ]] ||
    fail "no test is called $name"$'\n'"  try: $JOBS_TESTS --list"
done
exec "${valgrind[@]}" "$JOBS_TESTS" --test-threads 1 "$@"
