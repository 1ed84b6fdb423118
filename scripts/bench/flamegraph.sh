#!/usr/bin/env bash
# Draws where a scenario's measured phase spends its CPU time, child processes included.
set -euo pipefail

usage() {
  cat >&2 <<'TEXT'
usage: scripts/bench/flamegraph.sh SCENARIO [FLAGS]           writes flamegraphs/SCENARIO.svg
       scripts/bench/flamegraph.sh --diff SCENARIO            its last two profiles, as flamegraphs/SCENARIO-diff.svg
       scripts/bench/flamegraph.sh --diff OLD.folded NEW.folded

OUTPUT names another picture. RESURGE names a binary of the `profiling` profile, and saves the build.
TEXT
  exit 2
}

fail() {
  printf 'error: %s\n  try: %s\n' "$1" "$2" >&2
  exit 1
}

root=$(realpath "$(dirname "$0")/../..")
build=$root/target/flamegraph
PATH=$PATH:$build/tools/bin

need_inferno() {
  command -v inferno-flamegraph >/dev/null ||
    cargo install --quiet --locked --debug --root "$build/tools" inferno --version '^0.12'
}

need_perf() {
  perf --version >/dev/null 2>&1 ||
    fail "perf is not installed" "apt install linux-perf (Ubuntu: linux-tools-generic; Fedora: dnf install perf)"
  perf record --quiet --event cpu-clock --output "$work/probe.data" true 2>/dev/null ||
    fail "perf may not sample here" \
      "sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0; in Docker, --cap-add PERFMON"
}

# draw PICTURE OPTIONS...: from folded stacks on standard input.
draw() {
  inferno-flamegraph --deterministic --minwidth 0.15 --truncate-text-right "${@:2}" >"$work/picture.svg"
  mkdir -p "$(dirname "$1")"
  mv "$work/picture.svg" "$1"
  echo "$1"
}

difference() {
  local old new file
  case $# in
    1) old=$build/$1.previous.folded new=$build/$1.folded ;;
    2) old=$1 new=$2 ;;
    *) usage ;;
  esac
  for file in "$old" "$new"; do
    [ -s "$file" ] || fail "there is no profile in $file" "scripts/bench/flamegraph.sh SCENARIO, before and after the change"
  done
  need_inferno
  local name
  name=$(basename "$new" .folded)
  inferno-diff-folded --normalize "$old" "$new" |
    draw "${OUTPUT:-$root/flamegraphs/$name-diff.svg}" --title "$name: red grew, blue shrank"
}

# Keeps the samples taken while a run's clocks ran, which the harness logs as "BEGAN,ENDED".
measured_samples() {
  perf script --input "$work/perf.data" --fields comm,pid,tid,time,event,ip,sym,dso --no-inline |
    awk -v log_file="$work/phases" '
      BEGIN {
        while ((getline line <log_file) > 0) { split(line, ends, ","); began[++runs] = ends[1]; ended[runs] = ends[2] }
        RS = ""; ORS = "\n\n"
      }
      match($0, / [0-9]+\.[0-9]+: /) {
        time = substr($0, RSTART + 1, RLENGTH - 3) + 0
        for (run = 1; run <= runs; run++) if (began[run] <= time && time <= ended[run]) { print; break }
      }'
}

# Numbered threads become one, and Rust's paths lose what every frame would repeat.
readable() {
  sed -E 's/^([^;]*[^;0-9_-])[-_]?[0-9]+;/\1;/; s/::h[0-9a-f]{16}//g; s/(\.llvm\.[0-9]+|::_?\{\{closure\}\})//g
    s/\bresurge(_core)?:://g'
}

profile() {
  local scenario=$1 runs=(--runs 3)
  [[ " $* " != *" --runs"[\ =]* ]] || runs=()
  need_perf
  need_inferno
  if [ -z "${RESURGE:-}" ]; then
    cargo build --quiet --profile profiling --manifest-path "$root/Cargo.toml" --package resurge-bench
    RESURGE=${CARGO_TARGET_DIR:-$root/target}/profiling/resurge
  fi
  # The shipped build has no frame pointers, and a JVM's compiled code has nothing else.
  local unwind=dwarf,16384
  [[ $* != *flink* ]] || unwind=fp
  # A JVM names its compiled code in /tmp/perf-PID.map.
  RESURGE_PHASE_LOG=$work/phases \
    JDK_JAVA_OPTIONS="${JDK_JAVA_OPTIONS:-} -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit" \
    perf record --quiet --no-buildid-cache --event cpu-clock --freq 499 --call-graph "$unwind" --clockid monotonic \
    --output "$work/perf.data" -- "$RESURGE" "$@" "${runs[@]}" >&2
  [ -s "$work/phases" ] || fail "$scenario measured nothing" "a scenario from 'resurge --help'"
  measured_samples | inferno-collapse-perf --quiet --kernel | readable >"$work/folded"
  [ -s "$work/folded" ] || fail "the measured phase was too short to sample" "more work, or more --runs"

  mkdir -p "$build"
  [ ! -e "$build/$scenario.folded" ] || mv "$build/$scenario.folded" "$build/$scenario.previous.folded"
  mv "$work/folded" "$build/$scenario.folded"
  draw "${OUTPUT:-$root/flamegraphs/$scenario.svg}" --title "resurge $*" <"$build/$scenario.folded"
}

clean_up() {
  perf script --input "$work/perf.data" --fields comm,pid --hide-call-graph 2>/dev/null |
    awk '$1 == "java" && !seen[$NF]++ { print "/tmp/perf-" $NF ".map" }' | xargs -r rm -f || true
  rm -rf "$work"
}

work=$(mktemp -d)
trap clean_up EXIT
case ${1:-} in
  --diff) difference "${@:2}" ;;
  [a-z]*) profile "$@" ;;
  *) usage ;;
esac
