"""`resurge run` from topic to topic, with the input that it is given and the audit of its output."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from broker import Broker, Record, until

RESURGE = os.environ["RESURGE"]
KEYS = 50


class Job:
    """Counts and sums by key, with a line of output for each record."""

    def __init__(self, broker: Broker, name: str, partitions: int = 3, *settings: str) -> None:
        self.broker, self.partitions = broker, partitions
        self.input, self.output = f"{name}-in", f"{name}-out"
        self.state, self.log = Path(f"{name}-state"), Path(f"{name}.log")
        self.address = broker.address
        self.query = ["--key", "key", "--agg", "count,sum:value", "--emit", "updates"]
        self.counts, self.sums = Counter[str](), Counter[str]()
        broker.create(self.input, partitions, *settings)
        broker.create(self.output, 3)

    def feed(self, count: int, ending: str = "plain", padding: int = 0) -> None:
        records, first = [], self.counts.total()
        for number in range(first, first + count):
            key = f"k{number * 7 % KEYS}{'x' * padding}"
            value = json.dumps({"key": key, "value": number})
            records.append(Record(number % self.partitions, key, value))
            if ending in ("plain", "commit"):
                self.counts[key] += 1
                self.sums[key] += number
        self.broker.write(self.input, records, ending)

    def grow(self) -> None:
        self.partitions += 1
        self.broker.ask("grow", self.input, self.partitions)
        until(lambda: len(self.broker.ends(self.input)) == self.partitions, "the new partition")

    def command(self, *flags: str) -> list[str]:
        places = [f"kafka://{self.address}/{topic}" for topic in (self.input, self.output)]
        command = [RESURGE, "run", places[0], "--out", places[1], "--state", str(self.state)]
        if not any(flag.startswith("--checkpoint-every") for flag in flags):
            flags += ("--checkpoint-every", "50ms")
        return [*command, *self.query, "--no-pin", *flags]

    def following(self, *flags: str) -> AbstractContextManager[subprocess.Popen[bytes]]:
        return self.running("--follow", *flags)

    @contextmanager
    def running(self, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
        """The job, whose messages go to `log`. It is killed afterwards."""
        with self.log.open("wb") as log:
            child = subprocess.Popen(self.command(*flags), stderr=log)
        try:
            yield child
        finally:
            child.kill()
            child.wait()

    def await_output(self, child: subprocess.Popen[bytes], count: int | None = None) -> None:
        """Waits for this many committed records, or else for the output of all input."""

        def has_come() -> bool:
            assert child.poll() is None, self.log.read_text()
            return len(self.broker.read(self.output)) >= (count or self.counts.total())

        until(has_come, f"the output of {self.input}")

    def run(self, *flags: str, status: int = 0) -> str:
        """Runs the job to the end of its input, and gives its messages."""
        command = self.command(*flags)
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr

    def refuse(self, words: str, *flags: str) -> str:
        said = self.run(*flags, status=1)
        assert words in said and "try:" in said, said
        return said

    def results(self) -> list[dict[str, object]]:
        self.broker.await_transactions(self.output)
        return [json.loads(record.value) for record in self.broker.read(self.output)]

    def assert_exactly_once(self) -> None:
        """Each key's counts are 1, 2, 3 and so on, in one partition, and its last sum is right."""
        self.broker.await_transactions(self.output)
        counts, sums, partitions = Counter[str](), Counter[str](), dict[str, int]()
        for record in self.broker.read(self.output):
            row = json.loads(record.value)
            counts[record.key] += 1
            assert (row["key"], row["count"]) == (record.key, counts[record.key]), record
            assert partitions.setdefault(record.key, record.partition) == record.partition, record
            sums[record.key] = row["sum_value"]
        assert counts == self.counts and sums == self.sums, (counts.total(), self.counts.total())

    def finish(self, *flags: str) -> str:
        said = self.run(*flags)
        self.assert_exactly_once()
        return said
