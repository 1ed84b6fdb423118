# shellcheck shell=bash
# What the checks share. Sets `root` (the repository) and `target` (Cargo's output folder), and puts
# the tools that .ci/install fetched on the path.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$root/target}")
[[ $PATH == "$target/tools/bin:"* ]] || PATH=$target/tools/bin:$PATH

fail() {
  echo "error: $*" >&2
  exit 1
}

# need PROGRAM...
need() {
  local program
  for program; do
    command -v "$program" >/dev/null ||
      fail "$program is missing"$'\n'"  try: .ci/install, on Debian as root"
  done
}

# Builds the tests, and with them the binary. `cargo build` would choose other features for the same
# dependencies, and so compile them a second time.
build_tests() {
  cargo test --manifest-path "$root/Cargo.toml" --locked --workspace --all-targets --no-run \
    --features kafka "$@"
}

# Exports RESURGE, the binary's absolute path. Unless the caller has set it, it is the tests' build.
find_binary() {
  [ -n "${RESURGE:-}" ] || build_tests --quiet
  RESURGE=$(realpath "${RESURGE:-$target/debug/resurge}")
  export RESURGE
}
