#!/usr/bin/env bash
# Checks the binary against a real MinIO. Names of checks in s3_checks.py select among them.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${RESURGE:-}" ]; then
  cargo build --quiet --package resurge-bench
  RESURGE=${CARGO_TARGET_DIR:-target}/debug/resurge
fi
RESURGE=$(realpath "$RESURGE") exec scripts/with-minio.sh scripts/s3_checks.py "$@"
