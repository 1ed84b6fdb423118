#!/usr/bin/env bash
# Fuzzes the decoders from generated seeds, and fails on a panic, a hang or a large allocation.
#
#   scripts/checks/fuzz.sh [SECONDS [TARGET...]]     20 seconds for each target by default
#
# It needs a nightly toolchain and `cargo install cargo-fuzz`. An input that fails is kept in
# fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/../../fuzz"

seconds=${1:-20}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(frames wire control manifest)

if ! cargo +nightly fuzz --version >/dev/null 2>&1; then
    echo "error: this needs \`rustup toolchain install nightly\` and \`cargo install cargo-fuzz\`" >&2
    exit 1
fi
corpus=$(mktemp -d)
trap 'rm -rf "$corpus"' EXIT

# The same versions as the workspace, and no second lock file to keep in step.
cp ../Cargo.lock Cargo.lock
cargo +nightly fuzz build --dev --target-dir target
seeds=$(realpath target/*/debug/seeds)
(cd "$corpus" && ASAN_OPTIONS=detect_odr_violation=0 "$seeds")

for target in "${targets[@]}"; do
    echo "== $target"
    cargo +nightly fuzz run --dev --target-dir target "$target" "$corpus/$target" -- \
        -max_total_time="$seconds" -timeout=10 -malloc_limit_mb=16 -rss_limit_mb=1024 \
        -verbosity=0 -print_funcs=0 -print_final_stats=1
done
