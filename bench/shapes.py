#!/usr/bin/env python3
"""Time loads of other shapes than the trades import against PostgreSQL's `\\copy`, and again at ten times the size."""

import argparse
import functools
import random
import statistics
from dataclasses import dataclass
from pathlib import Path

from harness import Postgres, Workplace, build, output, require, timed
from latency import delayed
from trades import DAYS

TYPES = {"n": "bigint", "t": "text", "m": "numeric(18,2)", "d": "date"}
ACCOUNTS = 1000
INDEXES = (
    f"create table accounts as select generate_series(0, {ACCOUNTS})::bigint as id; alter table accounts add primary key (id);"
    "alter table loaded add foreign key (n0) references accounts; create index on loaded (t0); create index on loaded (m0); create index on loaded (d0)"
)


@dataclass(frozen=True)
class File:
    each_type: int = 1
    text_length: int = 12
    share_null: float = 0

    def columns(self) -> list[str]:
        return [f"{kind}{number}" for kind in TYPES for number in range(self.each_type)]


@dataclass(frozen=True)
class Shape:
    title: str
    rows: int = 100_000
    step: str = "plain"
    file: File = File()
    chunk: int = 1000
    set_up: str = ""
    round_trip_ms: int = 0


SHAPES = [
    Shape("5 columns"),
    Shape("61 columns", 20_000, "many-columns", File(15)),
    Shape("61 columns, 90% NULL", 50_000, "many-columns", File(15, share_null=0.9)),
    Shape("8 KB of text a row", 3000, file=File(text_length=8000)),
    Shape("chunk 10", 10_000, chunk=10),
    Shape("chunk 100", 50_000, chunk=100),
    Shape("chunk 500", chunk=500),
    Shape("three indexes and a foreign key", 20_000, set_up=INDEXES),
    Shape("1 ms away", 30_000, round_trip_ms=1),
    Shape("10 ms away", 10_000, round_trip_ms=10),
    Shape("an async processor", step="awaiting"),
    Shape("a query a row in `&Tx`", 5000, "querying"),
    Shape("five processors", step="chained"),
    Shape("three listeners", step="listening"),
    Shape("a table and two files", step="three-writers"),
]


@functools.cache
def make_file(wanted: File, rows: int, folder: Path) -> Path:
    path, rng = folder / f"shape-{abs(hash(wanted))}-{rows}.csv", random.Random(1)

    def value(kind: str) -> str:
        if rng.random() < wanted.share_null:
            return ""
        if kind == "t":
            return rng.randbytes(wanted.text_length // 2).hex()
        return rng.choice(DAYS) if kind == "d" else str(rng.randrange(ACCOUNTS)) + (f".{rng.randrange(100):02}" if kind == "m" else "")

    bodies = [",".join(value(column[0]) for column in wanted.columns()) for _ in range(min(rows, 20_000))]
    with path.open("w", encoding="ascii") as file:
        file.write(",".join(["id", *wanted.columns()]) + "\n")
        file.writelines(f"{number},{bodies[number % len(bodies)]}\n" for number in range(rows))
    return path


def reset(database: Postgres, shape: Shape, binary: Path) -> None:
    database.reset()
    columns = ", ".join(f"{column} {TYPES[column[0]]}" for column in shape.file.columns())
    database.execute(f"create table loaded (id bigint primary key, {columns}); {shape.set_up}")
    output(binary, "migrate", "--database-url", database.url())


def compare(place: Workplace, binary: Path, shape: Shape, rows: int, runs: int) -> str:
    near, source = place.postgres, make_file(shape.file, rows, place.folder)
    far = Postgres(place.enter_context(delayed(near.url(), shape.round_trip_ms))) if shape.round_trip_ms else near
    ours = [str(binary), "run", "load", f"--step={shape.step}", f"--input={source}", f"--set={shape.step}.chunk={shape.chunk}", f"--database-url={far.url()}"]
    turns, results = [], set()
    for command in [far.psql(f"\\copy loaded from {source} csv header"), ours] * runs:
        reset(near, shape, binary)
        turns.append(timed(command))
        results.add(output(*near.psql("select count(*), sum(hashtext(loaded::text)) from loaded")))
        for file in place.folder.glob("*.out.*"):
            file.unlink()
    require(len(results) == 1 and results.pop().startswith(f"{rows}|"), f"{shape.title}: the results differ")
    limit, seconds = (statistics.median(turn[0] for turn in turns[side::2]) for side in (0, 1))
    return f"{seconds:.2f} s, {seconds / limit:.1f}×, {max(turn[1] for turn in turns[1::2]):.0f} MB"


def list_rejects(place: Workplace, binary: Path, rows: int) -> str:
    source, url = place.folder / "rejected.csv", f"--database-url={place.postgres.url()}"
    source.write_text("id,n0,t0,m0,d0\n-1,1,text,1.00,2026-03-02\n" + "".join(f"{number},bad,text,1.00,2026-03-02\n" for number in range(rows)))
    reset(place.postgres, SHAPES[0], binary)
    output(binary, "run", "load", "--step=plain", f"--input={source}", "--set=plain.skip-limit=unlimited", url)
    seconds, megabytes, printed = timed([binary, "rejects", "1", "--json", url])
    require(printed.count("\n") == rows, "a reject is not listed")
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile, "batch-shape-bench")
    with Workplace() as place:
        print("| Shape | Rows | Time, against `\\copy`, memory | Ten times as many rows |\n|---|--:|--:|--:|")
        for shape in SHAPES:
            rows = max(10, round(shape.rows * args.scale))
            print(f"| {shape.title} | {rows:,} | " + " | ".join(compare(place, binary, shape, size, args.runs) for size in (rows, 10 * rows)) + " |", flush=True)
        rows = round(100_000 * args.scale)
        print(f"| listing `rejects` | {rows:,} | " + " | ".join(list_rejects(place, binary, size) for size in (rows, 10 * rows)) + " |")


if __name__ == "__main__":
    main()
