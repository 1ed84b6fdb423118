#!/usr/bin/env bash
# A RUSTC_WORKSPACE_WRAPPER that compiles a crate, then lints it with the same arguments, and fails
# on any warning. `cargo clippy` cannot use the dependencies that `cargo test` has built, and
# checking them all again takes several times as long as the lints do.
set -euo pipefail

case " $* " in
  *" --emit=dep-info,link "* | *" --emit=dep-info,metadata,link "*) "$@" ;;
  # Under `cargo check` and `cargo doc`, clippy can make the metadata itself.
  *" --emit="*) exec clippy-driver "$@" --deny warnings ;;
  # Cargo is only asking about the compiler.
  *) exec "$@" ;;
esac

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
arguments=() previous=
for argument; do
  case $previous:$argument in
    --out-dir:*) argument=$scratch ;;
    *:--emit=*) argument=--emit=metadata ;;
    # Cargo has been told of the real files already.
    *:--json=*) argument=${argument/,artifacts/} ;;
    -C:incremental=*) argument+=-clippy ;;
  esac
  arguments+=("$argument") previous=$argument
done
clippy-driver "${arguments[@]}" --deny warnings
