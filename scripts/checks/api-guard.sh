#!/usr/bin/env bash
# Shows that api.py guards the API: in a copy of the tree, takes a released item out of each of the
# engine's three crates, lets a new one out of the core, and sees every change refused.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need git
pages=$target/doc/resurge
copy=$(mktemp -d)
# Cargo builds the real pages again when they are missing.
trap 'rm -rf "$copy" "$pages"' EXIT
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar --create --directory "$root" --null --ignore-failed-read --files-from - |
  tar --extract --touch --directory "$copy"
cd "$copy"

# hide FOLDER FUNCTION
hide() {
  grep -rlF "pub fn $2(" "$1" | xargs sed -i "s/pub fn $2(/pub(crate) fn $2(/" ||
    fail "$1 has no function called $2"
}

# refused WHAT PATTERN...: the guard fails with each of the patterns, even when asked to update.
refused() {
  local pattern said
  ! said=$(scripts/checks/api.py "$pages" --update 2>&1) || fail "the guard accepts $1"
  for pattern in "${@:2}"; do
    grep -q -- "$pattern" <<<"$said" || fail "the guard does not say: $pattern"$'\n'"$said"
  done
  echo "ok: the guard refuses $1"
}

hide engine/core/src silence_timeout
hide engine/connectors/src timed
# A private item hides the re-export of the same name.
echo 'fn verify() {}' >>engine/src/lib.rs
echo 'pub fn leaked() {}' >>engine/core/src/lib.rs

# The dependencies come from the real tree's build. Cargo keeps what a wrapper has compiled apart,
# so the copy's own crates cannot later be taken for the real ones.
RUSTC_WORKSPACE_WRAPPER=$(command -v env) CARGO_TARGET_DIR=$target \
  cargo doc --quiet --locked --no-deps --package resurge --features testing,tokio 2>log || fail "$(<log)"

refused "an item removed from each crate, and one that leaks" \
  '^- Cluster: .*silence_timeout' '^- connectors::Generator: .*timed' '^- verify: ' '^+ leaked: '
sed -i '/silence_timeout\|fn timed\|^verify: /d' engine/api.txt
refused "an api.txt without their lines" 'released lines .* have changed'
