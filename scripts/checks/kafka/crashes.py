"""Nothing is lost, doubled or reordered, whatever happens to the job or the broker."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from broker import Broker, until
from job import Job

SHORT_TRANSACTIONS = ["--kafka-option", "transaction.timeout.ms=3000"]
RESUMED_COMMIT = "staged and not committed"
# A manifest must still be there when a stalled `await_checkpoint` comes to read it.
WATCHED = ["--retain", "1000"]


def manifests(job: Job) -> set[Path]:
    return set(job.state.glob("checkpoint-*"))


def await_checkpoint(job: Job, child: subprocess.Popen[bytes], known: set[Path]) -> None:
    """Returns once a checkpoint has staged output, whose commit begins at that moment."""
    deadline = time.monotonic() + 120
    while True:
        for manifest in manifests(job) - known:
            known.add(manifest)
            with suppress(FileNotFoundError):
                if b'"count":' in manifest.read_bytes():
                    return
        assert child.poll() is None and time.monotonic() < deadline, job.log.read_text()
        time.sleep(0.0005)


def check_kills_with_rescaling(broker: Broker) -> None:
    kills, chance = int(os.environ.get("KILLS", "12")), random.Random(1)
    job = Job(broker, "kills")
    done = before_commit = during_commit = 0
    # The loop goes on until both of the narrow cases have been seen.
    while done < kills or not before_commit or not during_commit:
        assert done < kills + 100, f"{before_commit=}, {during_commit=}"
        job.feed(300, "abort")
        job.feed(2_000, chance.choice(["plain", "commit"]))
        if done % 10 == 3 and job.partitions < 9:
            job.grow()
        flags = ["--parallelism", str(chance.randint(1, 4)), "--throttle", "10k"]
        flags += ["--checkpoint-mode", chance.choice(["unaligned", "unaligned", "aligned"])]
        known = manifests(job)
        with job.following(*WATCHED, *flags) as child:
            if chance.random() < 0.15:
                time.sleep(chance.uniform(0, 0.2))
            else:
                await_checkpoint(job, child, known)
                time.sleep(chance.choice([0, chance.uniform(0, 0.02), chance.uniform(0, 0.06)]))
            assert child.poll() is None, job.log.read_text()
        done += 1
        before_commit += RESUMED_COMMIT in job.log.read_text()
        during_commit += broker.has_open_transaction(job.output)
    job.finish()
    assert len(broker.read(job.output, "read_uncommitted")) > job.counts.total()
    print(
        f"  {done} kills: {before_commit} left a commit to do, {during_commit} an open transaction"
    )


def interrupt_a_commit(job: Job, child: subprocess.Popen[bytes]) -> None:
    """Leaves the job paused, with a transaction open."""
    chance = random.Random(2)
    for _ in range(500):
        known = manifests(job)
        job.feed(500)
        await_checkpoint(job, child, known)
        time.sleep(chance.uniform(0, 0.02))
        child.send_signal(signal.SIGSTOP)
        # A commit that has been sent takes a moment to show.
        if job.broker.has_open_transaction(job.output):
            time.sleep(0.5)
            if job.broker.has_open_transaction(job.output):
                return
        child.send_signal(signal.SIGCONT)
    raise AssertionError("no pause met an open transaction")


def check_an_outage_longer_than_the_transaction_timeout(broker: Broker) -> None:
    # A commit that a slow broker is still completing looks like an open transaction.
    for attempt in range(5):
        job = Job(broker, f"outage{attempt}")
        with job.following(*WATCHED, *SHORT_TRANSACTIONS, "--throttle", "2k") as child:
            interrupt_a_commit(job, child)
        # Only the broker's time-out can end an open one.
        broker.await_transactions(job.output)
        if RESUMED_COMMIT in job.finish("--parallelism", "3"):
            return
    raise AssertionError("no start found a commit to do")


def check_a_paused_run_is_fenced_by_its_successor(broker: Broker) -> None:
    job = Job(broker, "paused")
    with job.following(*WATCHED, "--throttle", "2k") as old:
        interrupt_a_commit(job, old)
        # The paused run holds its folder's lock, so the successor gets a copy, as on another host.
        old_state, old_log = job.state, job.log
        job.state, job.log = Path(shutil.copytree(old_state, "successor")), Path("successor.log")
        with job.following("--parallelism", "3") as new:
            job.feed(500)
            job.await_output(new)
            old.send_signal(signal.SIGCONT)
            assert old.wait(120) == 1 and "is fenced" in old_log.read_text(), old_log.read_text()
            # A launcher starts the old run again, which must not fence its successor.
            job.state, new_state = old_state, job.state
            job.refuse("newer than this checkpoint")
            job.feed(500)
            job.await_output(new)
    job.state = new_state
    job.finish()


def check_a_job_outlives_a_restart_of_the_broker_and_can_stop_meanwhile(broker: Broker) -> None:
    job = Job(broker, "restart")
    # With no input, this one has nothing to commit but its group's offsets.
    idle = Job(broker, "stopping")
    flags = [*WATCHED, "--throttle", "2k", "--kafka-option", "transaction.timeout.ms=600000"]
    with job.following(*flags) as child, idle.following() as stopping:
        until(lambda: manifests(idle), "a checkpoint of the idle job")
        interrupt_a_commit(job, child)
        broker.kill()
        child.send_signal(signal.SIGCONT)
        until(lambda: "waiting" in idle.log.read_text(), "the idle job to miss the broker")
        stopping.terminate()
        assert stopping.wait(120) == 0, idle.log.read_text()
        until(lambda: "waiting" in job.log.read_text(), "the job to miss the broker")
        # On a busy machine, the broker's start would outlast the job's retries.
        child.send_signal(signal.SIGSTOP)
        broker.start()
        job.feed(500)
        child.send_signal(signal.SIGCONT)
        job.await_output(child)
    job.finish()


def check_two_processes_with_more_output_than_a_checkpoint_carries(broker: Broker) -> None:
    job = Job(broker, "large")
    job.feed(12_000, padding=1_000)
    size = {"RESURGE_PROCESSES": "2"}
    command = job.command("--checkpoint-every", "1h", "--follow", "--parallelism", "2")
    with job.log.open("wb") as log:
        ranks = [
            subprocess.Popen(command, env=os.environ | size | {"RESURGE_RANK": rank}, stderr=log)
            for rank in "01"
        ]
    try:
        # No checkpoint is due, so only a full sink can have brought this about.
        job.await_output(ranks[0], 1)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    job.finish()


def check_at_least_once_needs_no_checkpoint_and_loses_nothing(broker: Broker) -> None:
    job = Job(broker, "direct", 1)
    job.feed(1_000)
    with job.following("--kafka-at-least-once", "--checkpoint-every", "1h") as child:
        job.await_output(child)
    job.assert_exactly_once()
    job.feed(1_000)
    with job.following("--kafka-at-least-once", "--throttle", "500") as child:
        job.await_output(child, 1_100)
    job.run("--kafka-at-least-once")
    rows = [(row["key"], row["count"]) for row in job.results()]
    wanted = {(key, count + 1) for key, total in job.counts.items() for count in range(total)}
    assert set(rows) == wanted and len(rows) > len(wanted)
