#!/usr/bin/env bash
# Checks the Kafka connector against a real broker. Arguments select checks by part of their name,
# and KILLS sets the number of kills.
set -euo pipefail
# shellcheck source=scripts/checks/common.sh
source "$(dirname "$0")/common.sh"

need openssl jq
find_binary
# `cargo test` leaves these tests out, since they need the broker.
BROKER_TESTS=$(cargo test --manifest-path "$root/Cargo.toml" --locked --workspace --features kafka \
  --test broker --no-run --quiet --message-format json-render-diagnostics |
  jq --raw-output 'select(.target.name == "broker") | .executable')
export BROKER_TESTS PYTHONDONTWRITEBYTECODE=1
exec "$root/scripts/checks/kafka/main.py" "$@"
