"""A throw-away Kafka broker on 127.0.0.1, and Kafka's own Java clients to write and read it."""

import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parents[1] / "kafka-broker.sh"
JAVA = f"{os.environ['JAVA_HOME']}/bin/java" if "JAVA_HOME" in os.environ else "java"


@dataclass(frozen=True)
class Record:
    partition: int
    key: str
    value: str
    timestamp_ms: int | None = None


def until(is_done: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Broker:
    """It has a plain listener, and one with TLS and a password."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port, self.secure_port = folder, free_port(), free_port()
        self.address, self.password = f"127.0.0.1:{self.port}", secrets.token_hex(12)
        self.certificate = folder / "certificate.pem"
        self.process: subprocess.Popen[bytes] | None = None
        self.tool: subprocess.Popen[str] | None = None

    def settings(self) -> list[str]:
        key, store = self.folder / "key.pem", self.folder / "store.pem"
        if not store.exists():
            request = [
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "rsa:2048",
                "-nodes",
                "-subj",
                "/CN=it",
            ]
            request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", str(key)]
            subprocess.run([*request, "-out", self.certificate], check=True, capture_output=True)
            store.write_text(key.read_text() + self.certificate.read_text())
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        return [
            f"listeners=PLAINTEXT://{self.address},SASL_SSL://127.0.0.1:{self.secure_port}",
            "sasl.enabled.mechanisms=PLAIN",
            f'listener.name.sasl_ssl.plain.sasl.jaas.config={login} user_me="{self.password}";',
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={store}",
            "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
            "log.cleaner.backoff.ms=200",
            # A check whose records are too old for its topic then fails always, and not rarely.
            "log.retention.check.interval.ms=200",
            "log.initial.task.delay.ms=0",
            "num.partitions=3",
        ]

    def start(self) -> None:
        with (self.folder / "broker.log").open("ab") as log:
            command = [str(SCRIPT), str(self.port), str(self.folder / "data"), *self.settings()]
            self.process = process = subprocess.Popen(command, stdout=log, stderr=log)

        def is_listening() -> bool:
            assert process.poll() is None, (self.folder / "broker.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(is_listening, "the broker to start")
        if self.tool is None:
            jars = subprocess.check_output([SCRIPT, "--class-path"], text=True).strip()
            options = ["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"]
            command = [JAVA, "-cp", jars, *options, str(HERE / "KafkaTool.java"), self.address]
            pipe = subprocess.PIPE
            self.tool = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self.kill()
        if self.tool:
            self.tool.kill()
            self.tool.wait()

    def ask(self, *words: object) -> Any:
        """Runs a command of KafkaTool.java. One that meets a topic too early is tried again."""
        assert self.tool and self.tool.stdin and self.tool.stdout
        for _ in range(100):
            print(*words, sep="\t", file=self.tool.stdin, flush=True)
            status, _space, answer = self.tool.stdout.readline().partition(" ")
            if "UnknownTopicOrPartition" not in answer:
                break
            time.sleep(0.1)
        assert status == "ok", f"{words}: {answer}"
        return json.loads(answer)

    def create(self, topic: str, partitions: int, *settings: str) -> None:
        self.ask("create", topic, partitions, *settings)
        self.ends(topic)

    def write(self, topic: str, records: Iterable[Record], ending: str = "plain") -> None:
        """`ending` is `commit`, `abort` or `open` for a transaction."""
        file = self.folder / "written.tsv"
        lines = (
            f"{it.partition}\t{it.timestamp_ms or ''}\t{it.key}\t{it.value}\n" for it in records
        )
        file.write_text("".join(lines))
        self.ask("write", topic, file, ending)
        if ending in ("commit", "abort"):
            self.await_transactions(topic)

    def read(self, topic: str, isolation: str = "read_committed") -> list[Record]:
        file = self.folder / "read.tsv"
        self.ask("read", topic, file, isolation)
        lines = (line.split("\t") for line in file.read_text().splitlines())
        return [Record(int(partition), key, value) for partition, key, value in lines]

    def ends(self, topic: str, isolation: str = "read_committed") -> list[int]:
        return list(self.ask("ends", topic, isolation))

    def has_open_transaction(self, topic: str) -> bool:
        return self.ends(topic, "read_uncommitted") != self.ends(topic)

    def await_transactions(self, topic: str) -> None:
        until(lambda: not self.has_open_transaction(topic), f"the transactions of {topic} to end")
