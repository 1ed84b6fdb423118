#!/usr/bin/env python3
"""Compare `resurge run` with DuckDB's GROUP BY on any CSV file.

Counts, sums, minima and maxima must be equal. Means must agree to twelve digits.
With --time the groups are daily windows too, and with --late-hours the late lines must be the same.
Needs `pip install duckdb`.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import duckdb

FUNCTIONS = ["sum", "min", "max", "mean"]
Value = Decimal | float | int | None
Groups = dict[tuple[str, ...], list[Value]]


@dataclass
class Query:
    file: Path
    keys: list[str]
    values: list[str]
    time: str | None
    late_hours: int | None

    def aggregates(self) -> list[str]:
        return ["count"] + [f"{name}:{value}" for value in self.values for name in FUNCTIONS]

    def flags(self) -> list[str]:
        flags = [str(self.file), "--key", ",".join(self.keys), "--agg", ",".join(self.aggregates())]
        if self.time:
            flags += ["--time", self.time, "--window", "1d"]
        if self.late_hours is not None:
            flags += ["--lateness", f"{self.late_hours}h"]
        return flags


def quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def from_duckdb(query: Query, places: int) -> tuple[Groups, list[int]]:
    """The groups, and the late rows' lines if every row takes one line."""
    duckdb.execute("SET TimeZone = 'UTC'")
    source = "read_csv(?, header = true, all_varchar = true)"
    duckdb.execute(f"CREATE TABLE input AS FROM {source}", [str(query.file)])
    selected = [f"coalesce({quoted(key)}, '')" for key in query.keys]
    is_late = "false"
    if query.time:
        time = f"{quoted(query.time)}::TIMESTAMPTZ"
        days = [time, f"{time} + INTERVAL 1 DAY"]
        selected += [f"strftime({day}, '%Y-%m-%dT00:00:00Z')" for day in days]
        if query.late_hours is not None:
            is_late = f"{time} < max({time}) OVER (ORDER BY rowid) - to_hours({query.late_hours})"
    duckdb.execute(f"CREATE VIEW marked AS SELECT *, rowid + 2 _line, {is_late} _late FROM input")
    width = len(selected)
    selected.append("count(*)")
    for value in query.values:
        text = f"trim({quoted(value)})"
        present = f"CASE WHEN upper({text}) NOT IN ('', 'NA', 'N/A', 'NULL') THEN {text} END"
        selected += [f"{name}(({present})::DECIMAL(38, {places}))" for name in FUNCTIONS]
    rows = duckdb.execute(f"SELECT {', '.join(selected)} FROM marked WHERE NOT _late GROUP BY ALL")
    groups = {tuple(row[:width]): list(row[width:]) for row in rows.fetchall()}
    late = duckdb.execute("SELECT _line FROM marked WHERE _late ORDER BY _line").fetchall()
    return groups, [line for (line,) in late]


def kill_repeatedly(command: list[str], kills: int, rows: int) -> None:
    """Runs slowly enough that about half of the input is left after the last kill."""
    for _ in range(kills):
        flags = ["--throttle", str(max(1, rows // kills)), "--checkpoint-every", "50ms"]
        flags += ["--parallelism", str(random.randint(1, 5))]
        with subprocess.Popen(command + flags) as job:
            try:
                job.wait(random.uniform(0.05, 0.95))
                sys.exit("error: resurge run ended before it was killed")
            except subprocess.TimeoutExpired:
                job.kill()


def published(folder: Path) -> list[bytes]:
    return [line for part in folder.glob("part-*.jsonl") for line in part.read_bytes().splitlines()]


def from_resurge(command: list[str], out: Path, aggregates: int) -> tuple[Groups, list[int]]:
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit("error: resurge run failed")
    rows = [list(json.loads(line, parse_float=Decimal).values()) for line in published(out)]
    groups = {tuple(row[:-aggregates]): row[-aggregates:] for row in rows}
    if len(groups) != len(rows):
        sys.exit("error: resurge wrote a key twice")
    return groups, sorted(json.loads(line)["line"] for line in published(out / "late"))


def agree(aggregate: str, ours: Value, theirs: Value) -> bool:
    if aggregate.startswith("mean:") and ours is not None and theirs is not None:
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("file", type=Path)
    parser.add_argument("--key", required=True, help="columns to group by, with commas between")
    parser.add_argument("--values", required=True, help="numeric columns, with commas between")
    parser.add_argument("--time", help="a column of times, for daily windows")
    parser.add_argument("--late-hours", type=int, help="the lateness, with --time")
    parser.add_argument("--kills", type=int, default=0, help="crashes and rescales before the end")
    parser.add_argument("--places", type=int, default=10, help="decimal places that DuckDB keeps")
    parser.add_argument("--binary", default=Path(__file__).parents[2] / "target/release/resurge")
    args, engine_flags = parser.parse_known_args()
    query = Query(
        args.file, args.key.split(","), args.values.split(","), args.time, args.late_hours
    )
    aggregates = query.aggregates()

    theirs, their_late = from_duckdb(query, args.places)
    with tempfile.TemporaryDirectory() as out:
        command = [str(args.binary), "run", *query.flags(), "--out", out]
        kill_repeatedly(command, args.kills, sum(int(row[0] or 0) for row in theirs.values()))
        ours, our_late = from_resurge(command + engine_flags, Path(out), len(aggregates))
    differences = [f"{key}: only one side has this key" for key in ours.keys() ^ theirs.keys()]
    for key in ours.keys() & theirs.keys():
        for aggregate, left, right in zip(aggregates, ours[key], theirs[key], strict=True):
            if not agree(aggregate, left, right):
                differences.append(f"{key} {aggregate}: resurge {left}, DuckDB {right}")
    if our_late != their_late:
        differences.append(f"late lines differ: resurge has {len(our_late)}")
    for difference in sorted(differences)[:20]:
        print(difference)
    print(
        f"{len(theirs)} groups of {len(aggregates)} aggregates, and {len(their_late)} late rows: "
        f"{len(differences)} differences"
    )
    sys.exit(1 if differences else 0)


if __name__ == "__main__":
    main()
