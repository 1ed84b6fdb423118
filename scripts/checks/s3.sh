#!/usr/bin/env bash
# Checks the binary against a real MinIO. Names of checks in s3.py select among them.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need openssl
find_binary
exec "$root/scripts/checks/with-minio.sh" "$root/scripts/checks/s3.py" "$@"
