#!/usr/bin/env bash
# Runs one Apache Kafka broker on 127.0.0.1 in the foreground. Its jars come from Maven Central, or
# from the mirror in $MAVEN_REPOSITORY_URL, and are kept in the cache that `resurge` also uses.
set -euo pipefail

usage="usage: $0 PORT DIR [KEY=VALUE...]
       $0 --class-path
DIR keeps the broker's data. Each KEY=VALUE overrides a broker setting. The controller's listener is
added to 'listeners' and 'listener.security.protocol.map', so leave it out of them."

pinned=$(dirname "$(realpath "$0")")/../bench-harness/src/peers/kafka
jars=$(realpath --canonicalize-missing "${XDG_CACHE_HOME:-$HOME/.cache}/resurge/kafka")
repository=${MAVEN_REPOSITORY_URL:-https://repo.maven.apache.org/maven2}
java=${JAVA_HOME:+$JAVA_HOME/bin/}java

fail() {
  echo "error: $1" >&2
  exit "${2:-1}"
}

# A jar gets its name only once its sum is right, so concurrent and interrupted fetches are safe.
fetch() {
  local sum=$1 path=$2 part
  mkdir -p "$jars"
  part=$(mktemp "$jars/.part-XXXXXX")
  echo "fetching ${path##*/}" >&2
  if ! curl --fail --silent --show-error --location --retry 3 --output "$part" "$repository/$path"; then
    rm -f "$part"
    fail "cannot fetch $repository/$path
  try: install curl, or set MAVEN_REPOSITORY_URL to a mirror of Maven Central"
  fi
  if [ "$(sha256sum <"$part")" != "$sum  -" ]; then
    rm -f "$part"
    fail "$repository/$path does not have the pinned SHA-256 sum $sum"
  fi
  chmod a+r "$part"
  mv "$part" "$jars/${path##*/}"
}

find_class_path() {
  local sum path
  class_path=
  while read -r sum path; do
    # The list also pins Flink's connector, which only Flink loads.
    [[ $path != org/apache/flink/* ]] || continue
    [ -f "$jars/${path##*/}" ] || fetch "$sum" "$path"
    class_path+=${class_path:+:}$jars/${path##*/}
  done <"$pinned/jars.sha256"
}

if [ "$*" = --class-path ]; then
  find_class_path
  echo "$class_path"
  exit
fi

(($# >= 2)) || fail "$usage" 2
port=$1
if [[ ! $port =~ ^[1-9][0-9]{0,4}$ ]] || ((port > 65535)); then
  fail "PORT must be a number from 1 to 65535, not '$port'" 2
fi
dir=$(realpath --canonicalize-missing "$2")
shift 2

listeners=PLAINTEXT://127.0.0.1:$port
protocols=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
overrides=()
for setting; do
  case $setting in
  listeners=*) listeners=${setting#*=} ;;
  listener.security.protocol.map=*) protocols=${setting#*=} ;;
  ?*=*) overrides+=("$setting") ;;
  *) fail "a broker setting is KEY=VALUE, not '$setting'" 2 ;;
  esac
done

command -v "$java" >/dev/null || fail "Kafka needs Java 17 or newer, and there is no $java
  try: install Debian's openjdk-17-jdk-headless, or set JAVA_HOME"
command -v python3 >/dev/null || fail "python3 is needed to find a free port for the controller"
find_class_path

# The lock outlives the exec, and keeps a second broker from rewriting this one's settings.
mkdir -p "$dir"
exec 9>"$dir/lock"
flock --wait 5 9 || fail "another broker is using $dir
  try: stop it, or give this one a folder of its own"

controller=127.0.0.1:$(python3 -c \
  'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
settings=$dir/broker.properties
# Of two lines with the same key, Kafka takes the later.
{
  cat "$pinned/broker.properties"
  printf '%s\n' "log.dirs=$dir/data" "controller.quorum.voters=1@$controller" \
    "listeners=$listeners,CONTROLLER://$controller" \
    "listener.security.protocol.map=$protocols,CONTROLLER:PLAINTEXT" "${overrides[@]}"
} >"$settings"

options=(-cp "$class_path" -Xmx1g -XX:+UseSerialGC -XX:-UsePerfData
  "-Dorg.slf4j.simpleLogger.defaultLogLevel=${KAFKA_LOG_LEVEL:-warn}"
  -Dorg.slf4j.simpleLogger.showDateTime=true)
if [ ! -f "$dir/data/meta.properties" ]; then
  "$java" "${options[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
    --config "$settings" --cluster-id "$(head -c 16 /dev/urandom | basenc --base64url | tr -d = | tr - _)" >&2
fi
exec "$java" "${options[@]}" kafka.Kafka "$settings"
