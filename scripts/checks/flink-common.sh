# shellcheck shell=bash
# What the Flink checks share. Installs Flink if need be, and sets RESURGE, `work` (a scratch
# folder) and `pids` (processes to end on exit).

# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

# await WHAT COMMAND...: until the command succeeds, for at most ten minutes.
await() {
  local deadline=$((SECONDS + 600))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "gave up waiting for $1"
    sleep 0.2
  done
}

# assert_json FILE CLAIM JQ_FILTER
assert_json() {
  jq -e "$3" "$1" >/dev/null || fail "not true: $2"$'\n'"$(cat "$1")"
}

need "${JAVA_HOME:+$JAVA_HOME/bin/}javac" curl jq pgrep python3
find_binary
[ -n "${FLINK_HOME:-}" ] || "$RESURGE" install-flink

work=$(realpath "$(mktemp -d)")
mkdir "$work/disk"
pids=()
clean_up() {
  local at
  # Last started, first ended: a harness needs its cluster to clean up.
  for ((at = ${#pids[@]} - 1; at >= 0; at--)); do
    kill "${pids[at]}" 2>/dev/null || continue
    wait "${pids[at]}" || true
  done
  rm -rf "$work"
}
trap clean_up EXIT
