#!/usr/bin/env bash
# Builds examples/balances outside the workspace, kills it on the way, resumes it, and checks what
# it published.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

scratch=$(mktemp -d)
job=
trap '[ -z "$job" ] || kill -9 "$job" 2>/dev/null; rm -rf "$scratch"' EXIT

[ "$(wc -l <"$root/examples/balances/src/main.rs")" -lt 40 ] || fail "the example has 40 lines or more"
# The same versions as the workspace, and no second lock file to keep in step.
cp "$root/Cargo.lock" "$root/examples/balances/Cargo.lock"
# The workspace's build of a dependency serves, where its features and profile are the same.
cargo build --quiet --manifest-path "$root/examples/balances/Cargo.toml" --target-dir "$target" \
    --config "$root/Cargo.toml" --config profile.dev.package.resurge-core.opt-level=0
balances=$(realpath "$target/debug/balances")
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
