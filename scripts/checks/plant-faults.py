#!/usr/bin/env python3
"""Plant small faults in a scratch copy of the tree, one at a time, and show that each is caught.

The faults are the tables in scripts/faults/*.toml. See docs/testing.md. Needs Python 3.11.
"""

import argparse
import fnmatch
import os
import re
import signal
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The copy stays in one place, so that cargo rebuilds only what a fault touches.
SCRATCH = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "planted"
TREE = SCRATCH / "tree"


class FaultError(Exception):
    """A fault could not be tried, or was not caught."""


@dataclass(frozen=True)
class Checker:
    build: list[str]
    run: list[str]
    seconds: int


@dataclass(frozen=True)
class Fault:
    name: str
    checker: Checker
    file: str
    old: str
    new: str
    args: list[str]
    expect: str

    def planted_in(self, root: Path) -> str:
        path = root / self.file
        text = path.read_text() if path.is_file() else ""
        if (count := text.count(self.old)) != 1:
            raise FaultError(f"no longer applies: `old` is in {self.file} {count} times, not once")
        return text.replace(self.old, self.new)


def read_faults() -> list[Fault]:
    faults: list[Fault] = []
    for path in sorted((ROOT / "scripts/faults").glob("*.toml")):
        try:
            tables = tomllib.loads(path.read_text())
            checker = Checker(**tables["checker"])
            faults += [Fault(name, checker, **table) for name, table in tables["fault"].items()]
        except (tomllib.TOMLDecodeError, KeyError, TypeError) as error:
            sys.exit(f"error: {path}: {error}\n  docs/testing.md lists the fields")
    return faults


def choose(faults: list[Fault], patterns: list[str]) -> list[Fault]:
    names = [fault.name for fault in faults]
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        if not (matches := fnmatch.filter(names, pattern)):
            sys.exit(f"error: no fault is named {pattern!r}\n  there are: {', '.join(names)}")
        chosen.update(matches)
    return [fault for fault in faults if fault.name in chosen]


def copy_tree() -> None:
    """Writes only what differs, since cargo goes by the time of a file's last change."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    copies = {TREE / name: ROOT / name for name in names if (ROOT / name).is_file()}
    for stale in [path for path in TREE.rglob("*") if path.is_file() and path not in copies]:
        stale.unlink()
    for copy, original in copies.items():
        content = original.read_bytes()
        if not copy.is_file() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        copy.chmod(original.stat().st_mode)


def run(command: list[str], seconds: int | None = None) -> tuple[bool, str]:
    """Whether the command passed in the copy, and what it printed."""
    environment = os.environ | {"CARGO_TARGET_DIR": str(SCRATCH / "target"), "RUST_BACKTRACE": "0"}
    with subprocess.Popen(
        command,
        cwd=TREE,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise FaultError(f"missed: the checker gave no verdict in {seconds} s") from None
        finally:
            # Ending cargo alone would leave the program that it started.
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode == 0, output


def check(fault: Fault, seconds: int) -> tuple[bool, str]:
    built, output = run(fault.checker.build)
    if not built:
        raise FaultError(f"does not compile\n{output}")
    return run(fault.checker.run + fault.args, seconds)


def check_sound(fault: Fault) -> None:
    """A checker that fails anyway would seem to catch everything."""
    # A pass runs to the end, where a catch stops at the first failure.
    passed, output = check(fault, 5 * fault.checker.seconds)
    if not passed:
        raise FaultError(f"the checker fails without the fault\n{output}")


def check_planted(fault: Fault) -> str:
    """The line with which the checker caught the fault."""
    path = TREE / fault.file
    original = path.read_bytes()
    path.write_text(fault.planted_in(TREE))
    try:
        passed, output = check(fault, fault.checker.seconds)
    finally:
        path.write_bytes(original)
    if passed:
        raise FaultError(f"missed: the checker passed\n{output}")
    for line in output.splitlines():
        if re.search(fault.expect, line):
            return line.strip()[:100]
    raise FaultError(f"the checker failed, but without saying {fault.expect!r}\n{output}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="faults to plant, or globs (default: all)")
    parser.add_argument("--dry-run", action="store_true", help="check only that each applies")
    options = parser.parse_args()
    faults = choose(read_faults(), options.names)
    failed: set[str] = set()

    def fail(fault: Fault, error: FaultError) -> None:
        failed.add(fault.name)
        print(f"FAILED   {fault.name}: {error}", flush=True)

    if not options.dry_run:
        copy_tree()
    sound: list[tuple[Checker, list[str]]] = []
    for fault in faults:
        try:
            fault.planted_in(ROOT)
            if not options.dry_run and (fault.checker, fault.args) not in sound:
                check_sound(fault)
                sound.append((fault.checker, fault.args))
        except FaultError as error:
            fail(fault, error)
    for fault in [fault for fault in faults if fault.name not in failed]:
        try:
            if options.dry_run:
                print(f"applies  {fault.name}")
            else:
                print(f"caught   {fault.name}: {check_planted(fault)}", flush=True)
        except FaultError as error:
            fail(fault, error)
    print(f"faults: {len(faults) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
