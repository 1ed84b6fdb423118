#!/usr/bin/env python3
"""Checks of `resurge` on an object store. s3.sh starts the server and runs them."""

import http.client
import json
import os
import random
import re
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

RESURGE = os.environ["RESURGE"]
ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
ROWS, KEYS = 60_000, 500


def s3(method: str, target: str) -> str:
    keys = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    command = ["curl", "-sSf", "-X", method, "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", keys]
    command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", f"{ENDPOINT}/resurge{target}"]
    return subprocess.check_output(command, text=True)


def objects(prefix: str) -> dict[str, str]:
    """Each key, with its time and tag."""
    listing = s3("GET", f"?list-type=2&prefix={prefix}")
    return dict(re.findall("<Key>(.*?)</Key>(.*?)</ETag>", listing))


def resurge(*arguments: str, **settings: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | settings
    command = [RESURGE, *arguments]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=180, check=False
    )


def succeed(*arguments: str, **settings: str) -> str:
    done = resurge(*arguments, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refuse(words: str, *arguments: str, **settings: str) -> None:
    done = resurge(*arguments, **settings)
    assert done.returncode == 1 and words in done.stderr and "try:" in done.stderr, done.stderr


def job(state: str, out: str = "out") -> list[str]:
    query = ["rows.csv", "--key", "key", "--agg", "count,sum:value", "--emit", "updates"]
    return ["run", *query, "--out", out, "--state", state, "--checkpoint-every", "100ms"]


def rows() -> Iterator[tuple[str, int]]:
    return ((f"{number * 7 % KEYS:0100}", number) for number in range(ROWS))


def parts(out: str) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(out).glob("part-*")}


def assert_exactly_once(out: str = "out") -> None:
    counts, sums, wanted = Counter[str](), Counter[str](), []
    for key, value in rows():
        counts[key] += 1
        sums[key] += value
        wanted.append((key, counts[key], sums[key]))
    lines = (json.loads(line) for part in parts(out).values() for line in part.splitlines())
    assert sorted((row["key"], row["count"], row["sum_value"]) for row in lines) == sorted(wanted)


def latest(state: str, *flags: str) -> dict[str, Any]:
    listed = json.loads(succeed("inspect", state, "--json", *flags))["checkpoints"]
    return dict(listed[-1]) if listed else {"id": 0}


@contextmanager
def running(state: str, *flags: str, throttle: int = 300) -> Iterator[subprocess.Popen[str]]:
    """A slow job that has completed a checkpoint. It is killed afterwards."""
    before = latest(state)["id"]
    command = [RESURGE, *job(state), "--throttle", str(throttle), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            deadline = time.monotonic() + 60
            while latest(state)["id"] == before:
                assert child.poll() is None, child.communicate()[1]
                assert time.monotonic() < deadline, "no checkpoint completed"
            yield child
        finally:
            child.kill()


@contextmanager
def server(
    answer: Callable[[BaseHTTPRequestHandler, bytes], None], tls: ssl.SSLContext | None = None
) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def serve(self) -> None:
            with suppress(ConnectionError):
                answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))

        do_GET = do_PUT = do_POST = do_DELETE = serve

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        if tls:
            listening.socket = tls.wrap_socket(listening.socket, server_side=True)
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listening.server_port}"
        listening.shutdown()


def reply(to: BaseHTTPRequestHandler, status: int, body: bytes) -> None:
    to.send_response_only(status)
    to.send_header("ETag", '"0"')
    to.send_header("Content-Length", str(len(body)))
    to.end_headers()
    to.wfile.write(body)


def ask_store(request: BaseHTTPRequestHandler, body: bytes) -> http.client.HTTPResponse:
    store = http.client.HTTPConnection(ENDPOINT.removeprefix("http://"))
    store.request(request.command, request.path, body, dict(request.headers))
    return store.getresponse()


def relay(request: BaseHTTPRequestHandler, body: bytes, share: float = 1) -> None:
    """Passes the request to the store, and this share of the answer's body back."""
    answer = ask_store(request, body)
    content = answer.read()
    request.send_response_only(answer.status)
    for name, value in answer.getheaders():
        if name != "Transfer-Encoding":
            request.send_header(name, value)
    request.end_headers()
    request.wfile.write(content[: int(len(content) * share)])


def reset(request: BaseHTTPRequestHandler) -> None:
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.connection.close()


def check_kills() -> None:
    state, dice, seen = "s3://resurge/kills/a b+ü", random.Random(1), []
    for tasks in [2, 3, 1, 5, 2, 3]:
        with running(state, "--parallelism", str(tasks)):
            time.sleep(dice.uniform(0, 0.3))
        seen.append(latest(state, "--verify"))
    assert any(it["in_flight_bytes"] and it["during_recovery"] for it in seen), seen
    succeed(*job(state))
    assert_exactly_once()
    finished = objects("kills")
    assert len(finished) < 20, f"old objects were left: {finished}"
    succeed(*job(state))
    assert objects("kills") == finished, "a finished job changed something"


def check_large_state() -> None:
    """Each key comes twice, the second time long after it has left memory."""
    state, keys = "s3://resurge/large", 40_000
    names = [f"{number:0250}" for number in range(keys)]
    Path("rows.csv").write_text("key,value\n" + "".join(f"{name},1\n" for name in names) * 2)
    flags = ["--state-memory", "1MiB", "--memory", "4MiB"]
    for tasks, stored_bytes in [(2, 4 << 20), (3, 8 << 20)]:
        with running(state, *flags, "--parallelism", str(tasks), throttle=5000) as child:
            while latest(state)["state_bytes"] < stored_bytes:
                assert child.poll() is None, child.communicate()[1]
    assert sum(part.count(b"\n") for part in parts("out").values()) < 2 * keys
    lookups: list[tuple[str, str]] = []

    def note_lookups(request: BaseHTTPRequestHandler, body: bytes) -> None:
        start = re.match(r"bytes=(\d+)-", request.headers.get("Range", ""))
        if start and request.path.endswith(".layer") and int(start[1]) % (256 << 10) == 0:
            lookups.append((request.path, start[1]))
        relay(request, body)

    with server(note_lookups) as url:
        succeed(*job(state), *flags, "--parallelism", "2", AWS_ENDPOINT_URL=url)
    assert 0 < len(lookups) < keys / 20, f"{len(lookups)} chunks were fetched"
    latest(state, "--verify")
    lines = (json.loads(line) for part in parts("out").values() for line in part.splitlines())
    counts = sorted((row["key"], row["count"]) for row in lines)
    assert counts == [(name, count) for name in names for count in [1, 2]]


def check_paused_run() -> None:
    state = "s3://resurge/paused"
    with running(state) as old:
        old.send_signal(signal.SIGSTOP)
        os.waitpid(old.pid, os.WUNTRACED)
        # The paused run holds the lock on its output folder, so the new one gets a copy.
        shutil.copytree("out", "copy")
        succeed(*job(state, "copy"))
        stored, last = objects("paused"), latest(state, "--verify")
        old.send_signal(signal.SIGCONT)
        said = old.communicate(timeout=60)[1]
        assert old.returncode == 1 and "a later run has taken" in said, said
    assert stored.items() <= objects("paused").items(), "the old run changed or deleted something"
    assert parts("out").items() <= parts("copy").items(), "the old run published something"
    assert latest(state, "--verify") == last
    assert_exactly_once("copy")


def check_savepoints() -> None:
    """From S3 to S3, from there to a disk, and back."""
    origin: list[str] = []
    Path("second").mkdir()
    for state, savepoint in [("s3://resurge/first", "s3://resurge/saved"), ("second", "saved")]:
        flags = [*origin, "--savepoint-on-stop", savepoint, "--memory", "2MiB"]
        # A savepoint waits for the queues to drain.
        with running(state, *flags, throttle=2000) as child:
            child.terminate()
            said = child.communicate(timeout=120)[1]
            assert child.returncode == 0 and latest(savepoint, "--verify")["state_bytes"] > 0, said
        origin = ["--from-savepoint", savepoint]
    succeed(*job("s3://resurge/third"), *origin)
    assert_exactly_once()


def check_recovery() -> None:
    """The backlog is large enough to go up in parts."""
    flags = ["--in-flight", "48MiB", "--keys", "1k", "--crashes", "2", "--runs", "1", "--json"]
    [result] = json.loads(succeed("recovery", "--state", "s3://resurge/bench", *flags))["results"]
    assert result["audit"]["records"] > 0 and result["audit"]["lost"] == 0, result
    assert result["metrics"]["store_bytes"]["median"] > 40 << 20, result
    assert not objects("bench") and "<Upload>" not in s3("GET", "?uploads=")


def check_bad_network() -> None:
    dice, met = random.Random(1), Counter[str]()
    faults = ["slow down", "timeout", "error after", "no answer", "cut short"]
    # Each comes early once, since a slow job takes few checkpoints and so makes few requests.
    early = iter([it for fault in faults for it in ["none", "none", "none", fault]])

    def forward(request: BaseHTTPRequestHandler, body: bytes) -> None:
        fault = next(early, None) or dice.choice(faults + ["none"] * 25)
        met[fault] += 1
        if fault == "slow down":
            return reply(request, 503, b"<Error><Code>SlowDown</Code></Error>")
        if fault == "timeout":
            return reply(request, 400, b"<Error><Code>RequestTimeout</Code></Error>")
        if fault in ["none", "cut short"]:
            return relay(request, body, 1 if fault == "none" else 0.5)
        ask_store(request, body).read()
        if fault == "error after":
            reply(request, 500, b"<Error><Code>InternalError</Code></Error>")

    state = "s3://resurge/network"
    with running(state):
        pass
    with server(forward) as url:
        succeed(*job(state), "--throttle", "15000", AWS_ENDPOINT_URL=url)
    assert len(met) == 6, met
    assert_exactly_once()


def check_retries() -> None:
    """Faults of any kind, in any order, get the attempts that were asked for."""
    met: list[str] = []

    def fail_the_probe(request: BaseHTTPRequestHandler, body: bytes) -> None:
        if not request.path.endswith("/probe") or not faults:
            return relay(request, body)
        met.append(faults.pop(0))
        if met[-1] == "reset":
            return reset(request)
        status = {"SlowDown": 503, "NotImplemented": 501}.get(met[-1], 400)
        reply(request, status, f"<Error><Code>{met[-1]}</Code></Error>".encode())

    state = "s3://resurge/retries"
    with server(fail_the_probe) as url:
        for fault, words, attempts in [
            ("RequestTimeout", "RequestTimeout", 2),
            ("Throttling", "Throttling", 2),
            ("NotImplemented", "conditional writes", 1),
        ]:
            faults, met = [fault] * 9, []
            done = resurge(*job(state), AWS_ENDPOINT_URL=url, AWS_MAX_ATTEMPTS="2")
            assert words in done.stderr and len(met) == attempts, (done.stderr, met)
        faults = ["SlowDown", "reset", "RequestTimeout"]
        succeed(*job(state), AWS_ENDPOINT_URL=url, AWS_MAX_ATTEMPTS="4")
        assert not faults
    assert_exactly_once()


def check_tls() -> None:
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=store"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command += " -keyout key.pem -out trusted.pem"
    subprocess.run(command.split(), capture_output=True, check=True)
    tls, state = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "s3://resurge/tls"
    tls.load_cert_chain("trusted.pem", "key.pem")
    with server(relay, tls) as url:
        refuse("AWS_CA_BUNDLE", *job(state), AWS_ENDPOINT_URL=url, AWS_MAX_ATTEMPTS="1")
        bare = {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": "absent", "AWS_ENDPOINT_URL": url}
        refuse("ca-certificates", *job(state), **bare)
        succeed(*job(state), **bare, AWS_CA_BUNDLE="trusted.pem")
    assert_exactly_once()


def check_refusals() -> None:
    state = "s3://resurge/refusals"
    refuse("NoSuchBucket", *job("s3://absent/state"))
    refuse("SignatureDoesNotMatch", *job(state), AWS_SECRET_ACCESS_KEY="wrong")
    refuse("no credentials", *job(state), AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    follower = {"RESURGE_RANK": "1", "RESURGE_PROCESSES": "2", "AWS_REGION": "no/where"}
    refuse("not the name of a region", *job(state), **follower)
    refuse("spill files", *job(state), "--spill-dir", state)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        refuse("refused", *job(state), AWS_ENDPOINT_URL=url, AWS_MAX_ATTEMPTS="2")

    def ignore_conditions(request: BaseHTTPRequestHandler, _: bytes) -> None:
        reply(request, 200, b"<ListBucketResult/>")

    def reject_conditions(request: BaseHTTPRequestHandler, body: bytes) -> None:
        if request.command != "PUT":
            return ignore_conditions(request, body)
        reply(request, 501, b"<Error><Code>NotImplemented</Code></Error>")

    for answer in [ignore_conditions, reject_conditions]:
        with server(answer) as url:
            refuse("conditional writes", *job(state), AWS_ENDPOINT_URL=url, AWS_MAX_ATTEMPTS="1")

    with running(state) as owner:
        refuse("another job", *job(state, "elsewhere"), "--agg", "min:value")
        refuse("another job is writing", *job(state))
        before = latest(state)["id"]
        while latest(state)["id"] < before + 2:
            assert owner.poll() is None, "a job that was refused ended the one that was running"
    for key in objects("refusals"):
        if key.endswith((".flight", ".state", ".inline")):
            s3("DELETE", f"/{key}")
    refuse("is missing", "inspect", state, "--verify")
    refuse("is missing", *job(state))


def main() -> None:
    checks = {name[6:]: check for name, check in globals().items() if name.startswith("check_")}
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            lines = "".join(f"{key},{value}\n" for key, value in rows())
            Path("rows.csv").write_text(f"key,value\n{lines}")
            checks[name]()
        print(f"ok: {name}", flush=True)


if __name__ == "__main__":
    main()
