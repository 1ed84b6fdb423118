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
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "planted"
# A fault changes a line, so an incremental build recompiles little.
BUILD_SETTINGS = {
    "CARGO_INCREMENTAL": "1",
    "CARGO_PROFILE_DEV_DEBUG": "false",
    "RUST_BACKTRACE": "0",
}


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


def originals() -> dict[Path, bytes]:
    """The files of the repository, as the copies should have them."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {Path(name): (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    # Only the core's doc examples depend on the facade. With that dependency, each build of the
    # core's unit tests would also compile the core a second time, and the connectors.
    manifest = Path("engine/core/Cargo.toml")
    files[manifest] = re.sub(rb"(?m)^resurge = .*\n", b"", files[manifest])
    return files


class Copy:
    """A scratch tree for the faults whose checkers share one build."""

    def __init__(self, build: list[str]) -> None:
        # The copy stays in one place, so that cargo rebuilds only what a fault touches.
        folder = SCRATCH / f"{zlib.crc32(' '.join(build).encode()):08x}"
        self.tree = folder / "tree"
        self.environment = (
            os.environ | BUILD_SETTINGS | {"CARGO_TARGET_DIR": str(folder / "target")}
        )
        self.process: subprocess.Popen[str] | None = None
        self.closed = False

    def fill(self, files: dict[Path, bytes]) -> None:
        """Writes only what differs, since cargo goes by the time of a file's last change."""
        for path in list(self.tree.rglob("*")):
            if path.is_file() and path.relative_to(self.tree) not in files:
                path.unlink()
        for name, content in files.items():
            copy = self.tree / name
            if not copy.is_file() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            copy.chmod((ROOT / name).stat().st_mode)
        subprocess.run(["cargo", "update", "--quiet", "--workspace"], cwd=self.tree, check=True)

    def close(self) -> None:
        """Ends the running command, and refuses further ones."""
        self.closed = True
        self.kill()

    def kill(self) -> None:
        # Ending cargo alone would leave the program that it started.
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def run(self, command: list[str], seconds: int | None = None) -> tuple[bool, str]:
        """Whether the command passed, and what it printed."""
        if self.closed:
            raise InterruptedError
        with subprocess.Popen(
            command,
            cwd=self.tree,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,
        ) as process:
            self.process = process
            try:
                output, _ = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                self.kill()
                raise FaultError(f"missed: the checker gave no verdict in {seconds} s") from None
        return process.returncode == 0, output

    def check(self, fault: Fault, seconds: int) -> tuple[bool, str]:
        built, output = self.run(fault.checker.build)
        if not built:
            raise FaultError(f"does not compile\n{output}")
        return self.run(fault.checker.run + fault.args, seconds)

    def check_sound(self, fault: Fault) -> None:
        """A checker that fails anyway would seem to catch everything."""
        # A pass runs to the end, where a catch stops at the first failure.
        passed, output = self.check(fault, 5 * fault.checker.seconds)
        if not passed:
            raise FaultError(f"the checker fails without the fault\n{output}")

    def check_planted(self, fault: Fault) -> str:
        """The line with which the checker caught the fault."""
        path = self.tree / fault.file
        original = path.read_bytes()
        path.write_text(fault.planted_in(self.tree))
        try:
            passed, output = self.check(fault, fault.checker.seconds)
        finally:
            path.write_bytes(original)
        if passed:
            raise FaultError(f"missed: the checker passed\n{output}")
        for line in output.splitlines():
            if re.search(fault.expect, line):
                return line.strip()[:100]
        raise FaultError(f"the checker failed, but without saying {fault.expect!r}\n{output}")


def passing(faults: list[Fault], step: Callable[[Fault], object]) -> list[Fault]:
    """The faults for which `step` succeeds. The others are reported."""
    passed = []
    for fault in faults:
        try:
            step(fault)
            passed.append(fault)
        except FaultError as error:
            print(f"FAILED   {fault.name}: {error}\n", end="", flush=True)
    return passed


def plant_in_turn(copy: Copy, faults: list[Fault]) -> list[Fault]:
    """The faults that were caught."""
    sound: list[list[str]] = []

    def check_sound(fault: Fault) -> None:
        if (command := fault.checker.run + fault.args) not in sound:
            copy.check_sound(fault)
            sound.append(command)

    def plant(fault: Fault) -> None:
        print(f"caught   {fault.name}: {copy.check_planted(fault)}\n", end="", flush=True)

    return passing(passing(faults, check_sound), plant)


def plant_all(faults: list[Fault]) -> list[Fault]:
    """The faults that were caught. A rebuild keeps one core busy, so the copies work side by side."""
    by_build: dict[tuple[str, ...], list[Fault]] = {}
    for fault in faults:
        by_build.setdefault(tuple(fault.checker.build), []).append(fault)
    copies, files = [Copy(list(build)) for build in by_build], originals()
    for copy in copies:
        copy.fill(files)
    with ThreadPoolExecutor() as pool:
        try:
            return list(chain.from_iterable(pool.map(plant_in_turn, copies, by_build.values())))
        finally:
            for copy in copies:
                copy.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="faults to plant, or globs (default: all)")
    parser.add_argument("--dry-run", action="store_true", help="check only that each applies")
    options = parser.parse_args()
    # As with Ctrl-C, the running checkers are ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    faults = choose(read_faults(), options.names)
    passed = passing(faults, lambda fault: fault.planted_in(ROOT))
    if not options.dry_run:
        passed = plant_all(passed)
    print(f"faults: {len(passed)} passed, {len(faults) - len(passed)} failed")
    return 0 if len(passed) == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())
