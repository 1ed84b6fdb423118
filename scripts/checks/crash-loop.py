#!/usr/bin/env python3
"""Kills and rescales `resurge run` over state many times its budget, and audits every row.

Each key comes several times, and the job prints its running count and sum. So a key whose state
was lost, stale or applied twice shows in the output. Flags that this script does not know are
passed to the job.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

KEYS = 200_000
VISITS = 4
BUDGET_BYTES = 2 << 20
LEAST_MULTIPLE = 10

Update = tuple[str, int, int]


def write_rows(path: Path, dice: random.Random) -> Counter[Update]:
    """Returns the updates that the job must print."""
    numbers = list(range(KEYS)) * VISITS
    dice.shuffle(numbers)
    counts: Counter[str] = Counter()
    sums: Counter[str] = Counter()
    updates: Counter[Update] = Counter()
    with path.open("w") as file:
        file.write("key,cents\n")
        for number in numbers:
            # Cents depend on the key alone, since a file's splits may be read in any order.
            key, cents = f"k{number:07}" * 20, number % 1000
            file.write(f"{key},{cents}\n")
            counts[key] += 1
            sums[key] += cents
            updates[key, counts[key], sums[key]] += 1
    return updates


def read_updates(out: Path) -> Counter[Update]:
    lines = (line for part in out.glob("part-*.jsonl") for line in part.read_text().splitlines())
    return Counter((row["key"], row["count"], row["sum_cents"]) for row in map(json.loads, lines))


def verified_state_bytes(binary: str, out: Path) -> int:
    command = [binary, "inspect", str(out / ".state"), "--verify", "--json"]
    checkpoints = json.loads(subprocess.check_output(command))["checkpoints"]
    return int(checkpoints[-1]["state_bytes"]) if checkpoints else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("binary")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=20)
    options, job_flags = parser.parse_known_args()
    dice = random.Random(options.seed)

    with tempfile.TemporaryDirectory() as folder:
        rows, out = Path(folder, "rows.csv"), Path(folder, "out")
        expected = write_rows(rows, dice)
        job = [options.binary, "run", str(rows), "--key", "key", "--agg", "count,sum:cents"]
        job += ["--emit", "updates", "--out", str(out), "--checkpoint-every", "100ms"]
        job += ["--memory", "16MiB", "--state-memory", str(BUDGET_BYTES), *job_flags]
        # An attempt lasts a second on average, so some input is left after the last kill.
        throttle = ["--throttle", str(KEYS * VISITS * 3 // 4 // options.kills)]

        multiples = []
        for _ in range(options.kills):
            parallelism = ["--parallelism", str(dice.randint(1, 5))]
            with subprocess.Popen(job + throttle + parallelism, stdout=subprocess.DEVNULL) as child:
                time.sleep(dice.uniform(0.2, 1.8))
                if child.poll() is not None:
                    sys.exit(f"the job ended before its kill, with status {child.returncode}")
                child.kill()
            multiples.append(verified_state_bytes(options.binary, out) / BUDGET_BYTES)
        subprocess.run(job, stdout=subprocess.DEVNULL, check=True, timeout=300)
        printed = read_updates(out)

    missing, wrong = (expected - printed).total(), (printed - expected).total()
    large = sum(multiple >= LEAST_MULTIPLE for multiple in multiples)
    print(
        f"{large} of {options.kills} kills left state of {LEAST_MULTIPLE} budgets or more", end=""
    )
    print(f" (at most {max(multiples):.0f}): {missing} rows missing, {wrong} wrong or doubled")
    if missing or wrong or large < options.kills // 3:
        sys.exit(1)


if __name__ == "__main__":
    main()
