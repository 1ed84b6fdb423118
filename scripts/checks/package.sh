#!/usr/bin/env bash
# Uses the last commit as a stranger would, outside the checkout: once from its packages, and once
# from its git URL. Each time it installs and runs the binary, and runs the README's example in a
# new crate. It needs Cargo 1.90, the first to package a crate together with one that it depends on.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need git jq
export CARGO_TARGET_DIR=$target/release-check CARGO_INCREMENTAL=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The checkout tunes `dev` crate by crate and its packages do not, so builds under `dev` could share
# few dependencies.
export CARGO_PROFILE_BARE_INHERITS=release CARGO_PROFILE_BARE_OPT_LEVEL=0
export CARGO_PROFILE_BARE_DEBUG=false CARGO_PROFILE_BARE_LTO=off

# Leaves the package of each crate that may be published in $scratch/NAME, and sets `patches` to the
# manifest lines that make them stand in for the registry's.
unpack() {
  local crates name version
  crates=$(cargo metadata --no-deps --format-version 1 --manifest-path "$root/Cargo.toml" |
    jq --raw-output '.packages[] | select(.publish != []) | "\(.name) \(.version)"')
  # The installs are the builds that verify.
  cut -d ' ' -f 1 <<<"$crates" | sed 's/^/--package=/' |
    xargs cargo package --quiet --locked --no-verify --manifest-path "$root/Cargo.toml"
  patches='[patch.crates-io]'
  while read -r name version; do
    mkdir "$scratch/$name"
    # With the archive's fixed times, Cargo could take an older build for this one.
    tar --extract --touch --strip-components 1 --directory "$scratch/$name" \
      --file "$CARGO_TARGET_DIR/package/$name-$version.crate"
    cmp "$root/LICENSE" "$scratch/$name/LICENSE"
    cmp "$root/README.md" "$scratch/$name/README.md"
    [ "$name" = resurge-bench ] || patches+=$'\n'"$name = { path = \"$scratch/$name\" }"
  done <<<"$crates"
  printf '\n%s\n' "$patches" >>"$scratch/resurge-bench/Cargo.toml"
  cargo update --quiet --workspace --manifest-path "$scratch/resurge-bench/Cargo.toml"
}

# The arguments tell `cargo install` where the binary comes from.
check_binary() (
  cd "$(mktemp -d -p "$scratch")"
  cargo install --quiet --locked --profile bare --root "$PWD" "$@"
  bin/resurge recovery --in-flight 2MiB --keys 100 --runs 1
  bin/resurge failover --rate 2k --keys 100 --duration 1s --checkpoint-every 100ms --runs 1
  printf 'shop,cents\na,1\nb,20\na,300\n' >sales.csv
  bin/resurge run sales.csv --key shop --agg sum:cents --format csv --out sums
  [ "$(grep -h '^[ab],' sums/part-* | sort | xargs)" = "a,301 b,20" ] || fail "run gave wrong sums"
)

# check_example SOURCE [PATCHES]: SOURCE tells the new crate where the engine comes from.
check_example() (
  cd "$(mktemp -d -p "$scratch")"
  mkdir src
  awk '/^```rust$/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" >src/main.rs
  cat >Cargo.toml <<TOML
[package]
name = "readme"
edition = "2024"

[dependencies]
resurge = { $1 }

[workspace]

${2:-}
TOML
  # The same versions, so that what the install has built is used again.
  cp "$root/Cargo.lock" .
  cargo run --quiet --profile bare
  # The 100,000 numbers below a million that end in one digit.
  for digit in {0..9}; do
    echo "[$digit,$((49999500000 + 100000 * digit))]"
  done | diff - <(sort sums/part-*) || fail "the README's example gave wrong sums"
)

cd "$scratch"
unpack
echo "== from the packages (at $SECONDS s)"
check_binary --path "$scratch/resurge-bench"
check_example "path = \"$scratch/resurge\"" "$patches"
echo "== from the git URL (at $SECONDS s)"
check_binary --git "file://$root" resurge-bench
check_example "git = \"file://$root\""
echo "== both install and run, in $SECONDS s"
