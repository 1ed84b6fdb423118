"""Where the source starts, what it does as its topic changes, and its event time."""

import json
import signal
import subprocess

from broker import Broker, Record, until
from job import RESURGE, Job


def table(broker: Broker, topic: str, *flags: str) -> list[list[str]]:
    command = [RESURGE, "run", f"kafka://{broker.address}/{topic}", "--key", "key", *flags]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=180, check=True)
    return [line.split() for line in printed.stdout.splitlines()[1:]]


def check_each_way_to_start(broker: Broker) -> None:
    broker.create("start", 2, "retention.ms=-1")
    rows = ((part, second) for part in (0, 1) for second in range(1, 11 - 6 * part))
    broker.write("start", (Record(p, "", f'{{"key":"p{p}"}}', s * 1000) for p, s in rows), "commit")
    for start, counts in [
        ("earliest", [["p0", "10"], ["p1", "4"]]),
        ("latest", []),
        ("1970-01-01T00:00:04Z", [["p0", "7"], ["p1", "1"]]),
        ("1970-01-01T00:00:08Z", [["p0", "3"]]),
        ("0=8", [["p0", "2"], ["p1", "4"]]),
    ]:
        assert table(broker, "start", "--kafka-start", start) == counts, start


def check_a_bounded_job_ends_at_the_offsets_that_it_first_saw(broker: Broker) -> None:
    job = Job(broker, "bounded")
    job.feed(3_000)
    with job.running("--throttle", "100") as child:
        job.await_output(child, 1)
    job.grow()
    broker.write(job.input, (Record(partition, "", '{"key":"new"}') for partition in range(4)))
    job.finish()


def check_new_partitions_are_found_and_the_group_shows_no_lag(broker: Broker) -> None:
    job = Job(broker, "grown", 1)
    job.feed(100, "commit")
    with job.following("--kafka-option", "group.id=watched") as child:
        job.await_output(child)
        job.grow()
        job.grow()
        job.feed(100, "commit")
        job.feed(100, "abort")
        job.await_output(child)
        ends = broker.ends(job.input)
        until(lambda: broker.ask("group", job.input, "watched") == ends, "the group's offsets")
    job.finish("--parallelism", "3")


def check_a_compacted_topic_with_tombstones(broker: Broker) -> None:
    settings = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"]
    broker.create("compacted", 1, *settings)
    rows = [Record(0, f"k{n % 5}", json.dumps({"key": f"k{n % 5}", "n": n})) for n in range(50)]
    broker.write("compacted", [*rows, Record(0, "k0", "")])

    def is_compacted() -> bool:
        # Only a newer record closes the segment, which compaction waits for.
        broker.write("compacted", [Record(0, "filler", "")])
        return sum(record.value != "null" for record in broker.read("compacted")) == 4

    until(is_compacted, "the compaction")
    assert table(broker, "compacted", "--agg", "sum:n") == [
        [f"k{n - 45}", f"{n}"] for n in range(46, 50)
    ]


def check_removed_offsets_are_an_error_until_the_user_skips_them(broker: Broker) -> None:
    job = Job(broker, "removed", 1)
    job.feed(100)
    with job.following() as child:
        job.await_output(child)
        child.send_signal(signal.SIGSTOP)
        # The paused client may still be sent one fetch, so more is written than a fetch holds.
        job.feed(3_000, padding=1_000)
        broker.ask("trim", job.input, 3_090)
        child.send_signal(signal.SIGCONT)
        assert child.wait(120) == 1
    assert "to 3089 of partition 0" in job.log.read_text(), job.log.read_text()
    job.refuse("were removed before they were read")
    assert "they are skipped" in job.run("--kafka-skip-removed")
    assert 110 <= len(job.results()) < 3_100


def check_a_topic_that_was_made_anew_is_an_error(broker: Broker) -> None:
    job = Job(broker, "anew", 1)
    job.feed(100)
    with job.following() as child:
        job.await_output(child)
        child.send_signal(signal.SIGSTOP)
        broker.ask("delete", job.input)

        def is_anew() -> bool:
            # The write creates the topic. It is the longer one, so the job's offset is valid in it.
            broker.write(job.input, [Record(0, "new", '{"key":"new"}')] * 500)
            return {record.key for record in broker.read(job.input)} == {"new"}

        until(is_anew, "the new topic")
        child.send_signal(signal.SIGCONT)
        assert child.wait(120) == 1
    assert "made anew" in job.log.read_text(), job.log.read_text()
    job.refuse("made anew")
    job.assert_exactly_once()


def check_a_bad_value_stops_the_job_or_is_set_aside(broker: Broker) -> None:
    job = Job(broker, "bad", 1)
    job.feed(10)
    broker.write(job.input, [Record(0, "", "no JSON"), Record(0, "", '{"key":"k0","value":"x"}')])
    job.feed(10)
    job.refuse('topic "bad-in", partition 0, offset 10')
    assert "bad-out-rejected" in job.finish("--on-bad-row", "set-aside")
    broker.await_transactions("bad-out-rejected")
    rejected = [json.loads(record.value) for record in broker.read("bad-out-rejected")]
    assert sorted((row["file"], row["line"]) for row in rejected) == [
        ("bad-in/0", 10),
        ("bad-in/0", 11),
    ]


def check_a_bound_before_an_open_transaction_is_mentioned(broker: Broker) -> None:
    job = Job(broker, "open", 1)
    job.feed(10)
    job.feed(5, "open")
    assert "ends before it, at offset 10" in job.finish()
    broker.ask("abort", job.input)


def check_windows_wait_for_each_partition_but_not_for_an_idle_one(broker: Broker) -> None:
    for parallelism in ("1", "3"):
        close_windows(Job(broker, f"windows{parallelism}"), parallelism)


def close_windows(job: Job, parallelism: str) -> None:
    broker = job.broker
    job.query = ["--key", "key", "--time", "t", "--window", "1m", "--lateness", "0s"]

    def write(partition: int, *minutes: int) -> None:
        values = (json.dumps({"key": "k", "t": f"2025-01-01T00:{it:02}:00Z"}) for it in minutes)
        broker.write(job.input, (Record(partition, "", value) for value in values))

    # The second partition lags far behind the first, and the third is empty.
    write(0, *range(30))
    write(1, 0, 1, 2, 1)
    with job.following("--parallelism", parallelism, "--kafka-idle-after", "1s") as child:
        job.await_output(child, 29)
    counts = sorted((str(row["window_start"]), row["count"]) for row in job.results())
    assert [count for _, count in counts] == [2, 2, 2] + [1] * 26, counts
    (late,) = (json.loads(record.value) for record in broker.read(f"{job.output}-late"))
    assert (late["file"], late["line"]) == (f"{job.input}/1", 3)
