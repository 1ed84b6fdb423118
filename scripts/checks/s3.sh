#!/usr/bin/env bash
# Checks the binary against a real MinIO. Names of checks in s3.py select among them.
# Debian has no package of MinIO, so without one this says so and passes, unless checks are named.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ -z "${RESURGE:-}" ]; then
  cargo build --quiet --package resurge-bench
  RESURGE=${CARGO_TARGET_DIR:-target}/debug/resurge
fi
status=0
RESURGE=$(realpath "$RESURGE") scripts/checks/with-minio.sh scripts/checks/s3.py "$@" || status=$?
if ((status == 77 && $# == 0)); then
  echo "!! SKIPPED: nothing was checked against an S3 server" >&2
  exit 0
fi
exit "$status"
