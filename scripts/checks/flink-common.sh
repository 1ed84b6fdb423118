# shellcheck shell=bash
# What the Flink checks share. Installs what is missing, and sets RESURGE, `work` (a scratch
# folder) and `pids` (processes to end on exit).

fail() {
  echo "error: $*" >&2
  exit 1
}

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

missing=()
command -v "${JAVA_HOME:+$JAVA_HOME/bin/}javac" >/dev/null || missing+=(default-jdk-headless)
python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
command -v jq >/dev/null || missing+=(jq)
command -v curl >/dev/null || missing+=(curl)
command -v pgrep >/dev/null || missing+=(procps)
if ((${#missing[@]} > 0)); then
  ((EUID == 0)) || fail "install these packages first: ${missing[*]}"
  apt-get update -qq
  apt-get install -y -qq "${missing[@]}" >/dev/null
fi

if [ -z "${RESURGE:-}" ]; then
  cargo build --quiet --package resurge-bench
  RESURGE=${CARGO_TARGET_DIR:-target}/debug/resurge
fi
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
