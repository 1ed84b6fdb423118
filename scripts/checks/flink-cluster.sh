#!/usr/bin/env bash
# Checks --flink-cluster against a standalone JobManager and two TaskManagers on loopback: the
# scenarios pass their audits, and the harness ends its own jobs and no others, however it ends.
# Takes some minutes. RESURGE names the binary; without it, a debug build is made.
set -euo pipefail
# shellcheck source=scripts/checks/flink-common.sh
source "$(dirname "$0")/flink-common.sh"

homes=("${XDG_CACHE_HOME:-$HOME/.cache}"/resurge/flink-[0-9]*)
home=${FLINK_HOME:-${homes[-1]}}
read -r rest_port rpc_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(it.getsockname()[1] for it in sockets))')
url=http://127.0.0.1:$rest_port

mkdir "$work/cluster" "$work/storage"
cat >"$work/cluster/config.yaml" <<YAML
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.port: $rest_port
web.submit.enable: false
jobmanager.rpc.address: 127.0.0.1
jobmanager.bind-host: 127.0.0.1
jobmanager.rpc.port: $rpc_port
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.numberOfTaskSlots: 2
taskmanager.load-balance.mode: SLOTS
# What Flink's start scripts would work out.
taskmanager.cpu.cores: 2
taskmanager.memory.framework.heap.size: 128mb
taskmanager.memory.framework.off-heap.size: 128mb
taskmanager.memory.task.heap.size: 640mb
taskmanager.memory.task.off-heap.size: 0b
taskmanager.memory.network.min: 64mb
taskmanager.memory.network.max: 64mb
taskmanager.memory.managed.size: 128mb
taskmanager.memory.jvm-metaspace.size: 256mb
taskmanager.memory.jvm-overhead.min: 192mb
taskmanager.memory.jvm-overhead.max: 192mb
YAML

start() {
  "${JAVA_HOME:+$JAVA_HOME/bin/}java" -Xmx768m -XX:-UsePerfData -Djava.io.tmpdir="$work/cluster" \
    --add-opens=java.base/java.{lang,util}=ALL-UNNAMED -cp "$home/lib/*" \
    "org.apache.flink.runtime.$1" --configDir "$work/cluster" >>"$work/cluster/log" 2>&1 &
  pids+=($!)
}

# holds PATH JQ_FILTER: of the cluster's answer.
holds() {
  local answer
  answer=$(curl --silent --fail --noproxy '*' "$url/$1") && jq -e "$2" <<<"$answer" >/dev/null
}

runs_jobs() {
  holds jobs/overview "[.jobs[] | select(.\"end-time\" < 0)] | length == $1"
}

assert_nothing_is_left() {
  runs_jobs 0 || fail "$1 left a job running"
  local left
  left=$(find "$work/disk" "$work/storage" -mindepth 1)
  [ -z "$left" ] || fail "$1 left files behind: $left"
}

start entrypoint.StandaloneSessionClusterEntrypoint
start taskexecutor.TaskManagerRunner
start taskexecutor.TaskManagerRunner
await "two TaskManagers" holds overview '.taskmanagers == 2'
cluster_pids=("${pids[@]}")

flags=(--engine flink --flink-cluster "$url" --flink-storage "$work/storage" --keys 10k --runs 1
  --work-dir "$work/disk" --json)

# Three tasks do not fit on one TaskManager, so records cross the network.
for scenario in "recovery --in-flight 8MiB --to 3" "throughput --duration 1s --parallelism 3" \
  "latency --duration 1s --rate 20k --parallelism 3"; do
  read -ra words <<<"$scenario"
  "$RESURGE" "${words[@]}" "${flags[@]}" >"$work/result.json"
  assert_json "$work/result.json" "${words[0]} ran on both TaskManagers" \
    'all(.results[]; .params.task_managers == 2 and .audit.records > 0)'
  assert_nothing_is_left "${words[0]}"
done

# start_endless_job N: and waits until the cluster runs N jobs that are past their warm-up.
start_endless_job() {
  "$RESURGE" throughput --duration 1h --parallelism 1 "${flags[@]}" >/dev/null 2>>"$work/log" &
  pids+=($!)
  await "job $1" holds jobs/overview \
    "[.jobs[] | select(.state == \"RUNNING\" and (.name | endswith(\"-3\")))] | length == $1"
}

start_endless_job 1
start_endless_job 2
bystander=${pids[-2]} victim=${pids[-1]}
kill -KILL "$(pgrep -P "$victim" java)"
! wait "$victim" || fail "a run whose driver died exited with 0"
runs_jobs 1 || fail "after one driver died, exactly the other's job should run"
kill -INT "$bystander" || fail "the other harness lost its job"
! wait "$bystander" || fail "an interrupted run exited with 0"
pids=("${cluster_pids[@]}")
assert_nothing_is_left "a dead driver and Ctrl-C"
echo "the Flink peer works on a standalone cluster"
