#!/usr/bin/env bash
# Fuzzes the decoders from generated seeds, and fails on a panic, a hang or a large allocation.
#
#   scripts/checks/fuzz.sh [SECONDS [TARGET...]]     20 seconds for each target by default
#
# It needs a nightly toolchain and `cargo install cargo-fuzz`. An input that fails is kept in
# fuzz/artifacts.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"
cd "$root/fuzz"

seconds=${1:-20}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(frames wire control manifest pages values peer rows)

cargo +nightly fuzz --version >/dev/null 2>&1 ||
    fail "fuzzing needs a nightly toolchain and cargo-fuzz"$'\n'"  try: .ci/install slow"
corpus=$(mktemp -d)
trap 'rm -rf "$corpus"' EXIT

# The same versions as the workspace, and no second lock file to keep in step.
cp ../Cargo.lock Cargo.lock
cargo +nightly fuzz build --dev --target-dir target
seeds=$(realpath target/*/debug/seeds)
(cd "$corpus" && ASAN_OPTIONS=detect_odr_violation=0 "$seeds")

for name in "${targets[@]}"; do
    echo "== $name"
    cargo +nightly fuzz run --dev --target-dir target "$name" "$corpus/$name" -- \
        -max_total_time="$seconds" -timeout=10 -malloc_limit_mb=16 -rss_limit_mb=1024 \
        -verbosity=0 -print_funcs=0 -print_final_stats=1
done
