#!/usr/bin/env bash
# Checks that examples/balances compiles outside the workspace. Then runs it, kills it on the way,
# resumes it, and checks what it published.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need jq
scratch=$(mktemp -d)
job=
trap '[ -z "$job" ] || kill -9 "$job" 2>/dev/null; rm -rf "$scratch"' EXIT

[ "$(wc -l <"$root/examples/balances/src/main.rs")" -lt 40 ] || fail "the example has 40 lines or more"
# The same versions as the workspace, and no second lock file to keep in step.
cp "$root/Cargo.lock" "$root/examples/balances/Cargo.lock"
# With the workspace's profiles, its check of each dependency serves here too.
cargo check --quiet --manifest-path "$root/examples/balances/Cargo.toml" --target-dir "$target" \
    --config "$root/Cargo.toml"

# `cargo build` would compile the engine and its dependencies again, so link with the tests' build.
build_tests --quiet --message-format json >"$scratch/built.json"
library() {
    jq --raw-output --arg name "$1" 'select(.target.name == $name).filenames[]? | select(endswith(".rlib"))' \
        "$scratch/built.json"
}
balances=$scratch/balances-job
rustc --edition 2024 "$root/examples/balances/src/main.rs" -o "$balances" -L "dependency=$target/debug/deps" \
    --extern "resurge=$(library resurge)" --extern "serde=$(library serde)"
cd "$scratch"

"$balances" &
job=$!
until compgen -G 'balances/part-*' >/dev/null; do
    kill -0 "$job" || fail "the job ended before it published anything"
    sleep 0.05
done
kill -9 "$job"
wait "$job" 2>/dev/null || true
job=
before=$(cat balances/part-* | wc -l)
[ "$before" -lt 200000 ] || fail "the job had finished before it was killed"
sha256sum balances/part-* >published

"$balances"
sha256sum --check --quiet published

awk 'BEGIN {
    for (n = 0; n < 200000; n++) {
        account = n % 1000
        payments[account]++
        cents[account] += n
        printf "[\"account-%d\",{\"payments\":%d,\"cents\":%d}]\n", account, payments[account], cents[account]
    }
}' | sort >expected
# The generator's splits interleave freely, so only counts and final sums are certain.
counts() { sed 's/,"cents".*//' | sort; }
cmp <(cat balances/part-* | counts) <(counts <expected) || fail "rows are lost or doubled"
last='"payments":200,'
cmp <(grep -h "$last" balances/part-* | sort) <(grep "$last" expected) || fail "a balance is wrong"
echo "killed after $before of 200000 rows, resumed, and every balance is right"
