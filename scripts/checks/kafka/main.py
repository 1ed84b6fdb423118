#!/usr/bin/env python3
"""Checks of `resurge` against a real Kafka broker. Arguments select checks by part of their name."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import crashes
import inputs
import refusals
from broker import Broker


def check_the_library(broker: Broker) -> None:
    environment = os.environ | {"KAFKA_BROKER": broker.address}
    subprocess.run([os.environ["BROKER_TESTS"], "--quiet"], env=environment, check=True)


def main() -> None:
    members = vars(inputs) | vars(refusals) | vars(crashes) | globals()
    checks = {name: check for name, check in members.items() if name.startswith("check_")}
    chosen = [name for name in checks if any(part in name for part in sys.argv[1:] or [""])]
    assert chosen, f"there are only: {', '.join(checks)}"
    # As with Ctrl-C, the broker is ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        broker = Broker(Path(folder))
        try:
            broker.start()
            for name in chosen:
                start = time.monotonic()
                checks[name](broker)
                print(f"ok: {name} ({time.monotonic() - start:.0f} s)", flush=True)
        finally:
            broker.close()


if __name__ == "__main__":
    main()
