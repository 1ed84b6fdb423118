#!/usr/bin/env bash
# Runs the loom models. Arguments go to `cargo test`: `scripts/checks/loom.sh segments::` runs one file's.
# `scripts/checks/loom.sh clippy` lints the engine and the models as loom sees them.
set -euo pipefail
cd "$(dirname "$0")/../.."

export RUSTFLAGS="${RUSTFLAGS:-} --cfg resurge_loom --cfg crossbeam_loom"
# A folder of its own, or each change of the flag would rebuild everything.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/loom

if [ "${1:-}" = clippy ]; then
  exec cargo clippy --locked --package loom-tests --all-targets -- --deny warnings
fi
# The models spend their time inside loom, so optimising the rest would only slow the build.
exec cargo test --locked --package loom-tests --lib \
  --config profile.dev.package.resurge-core.opt-level=0 \
  --config profile.dev.package.loom-tests.opt-level=0 "$@"
