#!/usr/bin/env bash
# Has a real Prometheus scrape `resurge run` while it reads an awkwardly named file, and has promtool
# lint the page. RESURGE names the binary; without it, a debug build is made.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need curl jq prometheus promtool python3
find_binary

fail() {
  echo "error: $*" >&2
  tail -n 5 "$work"/*.log >&2 2>/dev/null || true
  exit 1
}

work=$(realpath "$(mktemp -d)")
pids=()
clean_up() {
  ((${#pids[@]} == 0)) || kill "${pids[@]}" 2>/dev/null || true
  wait
  rm -rf "$work"
}
trap clean_up EXIT

read -r job server < <(python3 -c 'import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*("127.0.0.1:%d" % it.getsockname()[1] for it in held))')
file=$work/in/$'a "b"\\c\n} 1.csv'

# await CLAIM QUERY JQ_FILTER: until Prometheus's answer passes the filter, for at most three minutes.
await() {
  local deadline=$((SECONDS + 180))
  until curl --silent --noproxy '*' "http://$server/api/v1/query" --data-urlencode "query=$2" |
    jq --exit-status --null-input --arg file "$file" "input.data.result | $3" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "never true: $1"
    sleep 0.2
  done
  echo "ok: $1"
}

mkdir "$work/in"
"$RESURGE" run "$work/in" --follow --key k --agg count --out "$work/out" --throttle 2k \
  --parallelism 2 --memory 2MiB --no-pin --metrics "$job" 2>"$work/job.log" &
pids+=($!)
cat >"$work/prometheus.yml" <<END
scrape_configs:
  - {job_name: resurge, scrape_interval: 1s, static_configs: [{targets: ["$job"]}]}
END
prometheus --config.file "$work/prometheus.yml" --storage.tsdb.path "$work/tsdb" \
  --web.listen-address "$server" 2>"$work/prometheus.log" &
pids+=($!)
await "Prometheus scrapes the job" 'up == 1' 'length == 1'

# On any machine, the throttle and the wide keys keep the file open for ten seconds.
awk 'BEGIN { print "k"; for (n = 0; n < 25000; n++) printf "%0200d\n", n % 10 }' >"$work/rows"
mv "$work/rows" "$file"
# shellcheck disable=SC2016 # $file is jq's
await "the file's name is one label" 'resurge_split_position_lines' 'map(.metric.split) == [$file]'
curl --silent --show-error --fail --noproxy '*' "http://$job/metrics" >"$work/page"
grep --quiet '^resurge_split_' "$work/page" || fail "the page to be linted has no split"
promtool check metrics <"$work/page" || fail "promtool finds fault with the page"
echo "ok: promtool accepts the page"

await "every row is counted" 'sum(resurge_processed_records_total) == 25000' 'length == 1'
await "back-pressure shows" 'sum(resurge_back_pressured_seconds_total) > 1' 'length == 1'
await "checkpoints show" 'resurge_checkpoint_duration_seconds_count > 0' 'length == 1'
await "the finished file's series are gone" 'absent({split!=""}) and on() up == 1' 'length == 1'
