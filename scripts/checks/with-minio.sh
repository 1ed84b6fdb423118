#!/usr/bin/env bash
# Runs a command beside a throw-away MinIO on 127.0.0.1, with the AWS_* variables set for it and an
# empty bucket called `resurge`. Takes MinIO from $MINIO, the PATH, or else conda-forge.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

(($# > 0)) || fail "usage: $0 COMMAND [ARGUMENT...]"

minio=${MINIO:-$(command -v minio || true)}
if [ -z "$minio" ]; then
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/resurge/minio
  minio=$prefix/bin/minio
  if [ ! -x "$minio" ]; then
    command -v micromamba >/dev/null ||
      fail "there is no MinIO, and no micromamba to fetch it from conda-forge (Debian has no MinIO)
  try: put minio or micromamba on the PATH, or set MINIO to the program"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      minio-server >&2
  fi
fi

need curl python3

# Nothing of the caller's own account may reach this server, nor these tests that account.
unset "${!AWS_@}" "${!MINIO_@}"
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export AWS_ENDPOINT_URL=http://127.0.0.1:$port AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=resurge
AWS_SECRET_ACCESS_KEY=$(python3 -c 'import secrets; print(secrets.token_hex(16))')
export AWS_SECRET_ACCESS_KEY AWS_EC2_METADATA_DISABLED=true no_proxy=127.0.0.1 NO_PROXY=127.0.0.1

work=$(mktemp -d)
MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY \
  MINIO_UPDATE=off MINIO_BROWSER=off \
  "$minio" server --quiet --address "127.0.0.1:$port" --certs-dir "$work/certs" "$work/data" \
  >"$work/log" 2>&1 &
server=$!
clean_up() {
  kill -KILL "$server" 2>/dev/null || true
  wait "$server" 2>/dev/null || true
  rm -rf "$work"
}
trap clean_up EXIT

deadline=$((SECONDS + 120))
until curl --silent --fail --max-time 10 --request PUT --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
  --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
  --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" "$AWS_ENDPOINT_URL/resurge"; do
  if ((SECONDS > deadline)) || ! kill -0 "$server" 2>/dev/null; then
    fail "MinIO did not start: $(cat "$work/log")"
  fi
  sleep 0.2
done

"$@"
