"""Brokers, topics, passwords and records that will not do."""

import json
import os
import socket
import time

from broker import Broker, Record
from job import Job


def refuse_soon(job: Job, words: str, *flags: str) -> str:
    start = time.monotonic()
    said = job.refuse(words, *flags)
    # The job's own limit is 5 s. The client's defaults would take minutes, or for ever.
    assert time.monotonic() - start < 40
    return said


def check_no_broker_and_no_topic(broker: Broker) -> None:
    job = Job(broker, "missing")
    job.input = "mistyped"
    refuse_soon(job, 'there is no topic "mistyped"')
    # The port is bound, so that nobody else has it, and refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        job.address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "Connection refused" in refuse_soon(job, f"no broker answers at {job.address}")


def check_tls_and_passwords(broker: Broker) -> None:
    job = Job(broker, "secure")
    job.feed(100)
    job.address = f"127.0.0.1:{broker.secure_port}"
    options = ["security.protocol=SASL_SSL", "sasl.mechanism=PLAIN", "sasl.username=me"]
    untrusting = [f"--kafka-option={option}" for option in options]
    flags = [*untrusting, f"--kafka-option=ssl.ca.location={broker.certificate}"]
    os.environ["PASSWORD"] = broker.password
    password = "--kafka-option-env=sasl.password=PASSWORD"

    wrong = f"--kafka-option=sasl.password={broker.password}x"
    said = refuse_soon(job, "refused the user name, password", *flags, wrong)
    said += refuse_soon(job, "certificate verify failed", *untrusting, password)
    said += job.finish(*flags, password)
    stored = b"".join(file.read_bytes() for file in job.state.rglob("*") if file.is_file())
    assert b"secure-in" in stored and broker.password.encode() not in stored + said.encode()


def check_a_record_that_is_too_large_has_two_ways_on(broker: Broker) -> None:
    for name in ("raised", "aside"):
        job = Job(broker, name, 1)
        # Batches of the small records pass this limit too, unless the sink keeps them under it.
        broker.ask("configure", job.output, "max.message.bytes", 5_000)
        job.feed(1_000)
        key = "x" * 4_000
        broker.write(job.input, [Record(0, "", json.dumps({"key": key, "value": 1}))])
        for _ in range(2):
            said = job.refuse(f'is too large for the topic "{job.output}"')
            assert "trying again" not in said, said
        if name == "raised":
            broker.ask("configure", job.output, "max.message.bytes", 50_000)
            job.counts[key] = job.sums[key] = 1
            job.finish()
        else:
            job.finish("--on-bad-row", "set-aside")
            broker.await_transactions("aside-out-rejected")
            (note,) = broker.read("aside-out-rejected")
            assert json.loads(note.value)["key_start"] == key[:60]


def check_a_marker_topic_that_could_expire(broker: Broker) -> None:
    job = Job(broker, "expiring")
    broker.create("mine-commits", 1)
    job.refuse("cleanup.policy=delete", "--kafka-option", "transactional.id=mine")


def check_a_lost_marker_is_refused_and_nothing_is_written_twice(broker: Broker) -> None:
    job, flags = (
        Job(broker, "lost"),
        ["--checkpoint-every=1h", "--kafka-option=transactional.id=lost"],
    )
    job.feed(100)
    job.finish(*flags)
    broker.ask("delete", "lost-commits")
    job.refuse("marker of the Kafka sink", *flags)
    job.assert_exactly_once()
