#!/usr/bin/env python3
"""Time `resurge run`, with checkpoints, beside DuckDB's GROUP BY on copies of a CSV file.

Both count each key's rows, and sum and average the columns of --values. They take turns on the
same cores, with the files in the page cache, and their results must agree. Resurge's time is its
whole process; DuckDB's is its query alone, without the start of Python, and it is told the file's
dialect and column types. With --one-file the copies are joined under one header.
Other flags go to `resurge run`. Needs `pip install duckdb` and GNU time.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb

FUNCTIONS = ["sum", "mean"]
MISSING = "nullstr = ['', 'NA']"
Groups = dict[str, list[float | None]]

# Each run has a process of its own, so that its peak memory can be measured.
DUCKDB = """
import duckdb, json, sys, time
connection = duckdb.connect(config={"threads": sys.argv[1]})
connection.execute("SET enable_progress_bar = false")
start = time.perf_counter()
rows = connection.execute(sys.argv[2]).fetchall()
json.dump({"time_s": time.perf_counter() - start, "rows": rows}, sys.stdout)
"""


@dataclass
class Run:
    time_s: float
    peak_rss_bytes: int
    groups: Groups


def quoted(text: str, quote: str = '"') -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def literal(text: str) -> str:
    return quoted(text, "'")


@dataclass
class Bench:
    folder: Path
    key: str
    values: list[str]
    cores: int

    def copy_input(self, file: Path, copies: int, one_file: bool) -> None:
        (self.folder / "in").mkdir()
        shutil.copyfile(file, self.folder / "in/0.csv")
        if one_file:
            text = file.read_bytes()
            rows = text.partition(b"\n")[2]
            with (self.folder / "in/0.csv").open("ab") as joined:
                for _ in range(1, copies):
                    joined.write(rows if text.endswith(b"\n") else b"\n" + rows)
        else:
            for number in range(1, copies):
                shutil.copyfile(file, self.folder / f"in/{number}.csv")
        # Otherwise the first checkpoint's sync would wait for these.
        os.sync()

    def measure(self, command: list[str]) -> tuple[str, int]:
        """A command's output and peak memory. A direct child would inherit this script's peak."""
        timed = ["time", "--format", "%M", "--output", "peak", *command]
        done = subprocess.run(timed, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"error: {command[0]} failed:\n{done.stderr}")
        return done.stdout, int((self.folder / "peak").read_text()) * 1024

    def resurge(self, binary: Path, flags: list[str]) -> Run:
        aggregates = ["count"] + [f"{name}:{value}" for value in self.values for name in FUNCTIONS]
        command = [str(binary.resolve()), "run", "in", "--out", "out", "--key", self.key]
        command += ["--agg", ",".join(aggregates), "--cores", str(self.cores), *flags]
        start = time.perf_counter()
        _, peak_rss_bytes = self.measure(command)
        time_s = time.perf_counter() - start
        parts = [part.read_bytes() for part in self.folder.glob("out/part-*.jsonl")]
        rows = [list(json.loads(line).values()) for part in parts for line in part.splitlines()]
        shutil.rmtree(self.folder / "out")
        return Run(time_s, peak_rss_bytes, by_key(rows))

    @cached_property
    def csv_options(self) -> str:
        """What DuckDB detects in the file. Detecting it in each run would take a third of the time."""
        key_is_text = "{" + literal(self.key) + ": 'VARCHAR'}"
        file = literal(str(self.folder / "in/0.csv"))
        sniffed = f"sniff_csv({file}, {MISSING}, header = true, types = {key_is_text})"
        found = duckdb.execute(f"SELECT Delimiter, Columns FROM {sniffed}").fetchall()
        delimiter, columns = found[0]
        # A column that the query does not use needs no other type than text.
        types = {
            it["name"]: it["type"] if it["name"] in self.values else "VARCHAR" for it in columns
        }
        listed = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
        dialect = f"header = true, delim = {literal(delimiter)}, {MISSING}"
        return f"auto_detect = false, {dialect}, columns = {{{listed}}}"

    def duckdb(self) -> Run:
        columns = [f"coalesce({quoted(self.key)}, '')", "count(*)"]
        columns += [f"{name}({quoted(value)})" for value in self.values for name in FUNCTIONS]
        source = f"read_csv('in/*.csv', {self.csv_options})"
        query = f"SELECT {', '.join(columns)} FROM {source} GROUP BY ALL"
        text, peak_rss_bytes = self.measure([sys.executable, "-c", DUCKDB, str(self.cores), query])
        result = json.loads(text)
        return Run(result["time_s"], peak_rss_bytes, by_key(result["rows"]))


def by_key(rows: list[list[str | float | None]]) -> Groups:
    groups = {str(key): [None if it is None else float(it) for it in rest] for key, *rest in rows}
    if len(groups) != len(rows):
        sys.exit("error: a key was written twice")
    return groups


def check_agreement(ours: Groups, theirs: Groups) -> None:
    """DuckDB adds fractions as doubles, so all but the counts may differ in their last digits."""

    def is_close(left: float | None, right: float | None) -> bool:
        return left == right or (
            left is not None and right is not None and math.isclose(left, right, abs_tol=1e-9)
        )

    for key in sorted(ours.keys() | theirs.keys()):
        left, right = ours.get(key), theirs.get(key)
        if not (left and right and left[0] == right[0] and all(map(is_close, left, right))):
            sys.exit(f"error: for the key {key!r}, resurge has {left} and DuckDB has {right}")


def median_time_s(runs: list[Run]) -> float:
    return statistics.median(run.time_s for run in runs)


def summary(runs: list[Run]) -> dict[str, object]:
    return {
        "median_s": round(median_time_s(runs), 3),
        "runs_s": [round(run.time_s, 3) for run in runs],
        "peak_rss_bytes": max(run.peak_rss_bytes for run in runs),
    }


def main() -> None:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("file", type=Path)
    parser.add_argument("--key", required=True, help="the column to group by")
    parser.add_argument("--values", required=True, help="numeric columns, with commas between")
    parser.add_argument("--copies", type=int, default=20)
    parser.add_argument("--one-file", action="store_true", help="join the copies into one file")
    parser.add_argument("--runs", type=int, default=5, help="timed runs, after one to warm up")
    parser.add_argument("--cores", type=int, default=len(allowed))
    parser.add_argument("--work-dir", default=".", help="where the copies and checkpoints go")
    parser.add_argument(
        "--binary", type=Path, default=Path(__file__).parents[2] / "target/release/resurge"
    )
    args, flags = parser.parse_known_args()
    if min(args.copies, args.runs, args.cores) < 1 or args.cores > len(allowed):
        parser.error(f"--copies and --runs must be 1 or more, and --cores 1 to {len(allowed)}")
    if not args.file.is_file():
        parser.error(f"{args.file} is not a file")
    if not shutil.which("time"):
        sys.exit("error: GNU time is missing\n  try: apt-get install time")
    os.sched_setaffinity(0, allowed[: args.cores])

    with tempfile.TemporaryDirectory(dir=args.work_dir) as folder:
        bench = Bench(Path(folder), args.key, args.values.split(","), args.cores)
        bench.copy_input(args.file, args.copies, args.one_file)
        sizes = [file.stat().st_size for file in bench.folder.glob("in/*")]
        turns = [(bench.resurge(args.binary, flags), bench.duckdb()) for _ in range(1 + args.runs)]
    for our_run, their_run in turns:
        check_agreement(our_run.groups, their_run.groups)
    ours, theirs = map(list, zip(*turns[1:], strict=True))
    report = {
        "copies": args.copies,
        "files": len(sizes),
        "input_bytes": sum(sizes),
        "groups": len(ours[0].groups),
        "cores": args.cores,
        "resurge": summary(ours),
        "duckdb": {"version": duckdb.__version__, **summary(theirs)},
        "duckdb_time_over_resurge_time": round(median_time_s(theirs) / median_time_s(ours), 2),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
