#!/usr/bin/env python3
"""Measure a step's memory with large records and with many rejects, each at two sizes of input."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from harness import Database, Workplace, build, output, require, timed

# A step may use this much, plus a few copies of its largest record.
LIMIT_IN_MB = 120


def write_trades(path: Path, rows: int, note_length: int, price: str = "1.50") -> Path:
    """The first row is always good."""
    with path.open("w", encoding="ascii") as file:
        file.write("id,account,symbol,quantity,price,traded_on,note\n")
        for number in range(rows):
            file.write(f"{number},A,MSFT,1,{price if number else 1},2026-03-02,{'x' * note_length}\n")
    return path


def measure(binary: Path, place: Workplace, megabytes: int, rejects: int) -> Iterator[tuple[str, float]]:
    def run(database: Database, written: int, *arguments: str | Path) -> float:
        _, peak, printed = timed([binary, *arguments, "--json", "--database-url", database.url()])
        require(json.loads(printed)["steps"][0]["written"] == written, f"{arguments}: {printed}")
        return peak

    source, target = place.folder / "in.csv", place.folder / "out"
    place.sqlite.reset()
    rows = megabytes * 10
    yield "records of 100 KB, CSV to JSON Lines", run(
        place.sqlite, rows, "run", "convert-trades", "--input", write_trades(source, rows, 100_000), "--output", target
    )
    rows = megabytes * 2
    write_trades(source, rows, 500_000)
    for database in list[Database]([place.sqlite, place.postgres, place.mariadb]):
        database.reset()
        if database is place.mariadb:
            database.execute("alter table trades modify note longtext")
        yield f"rows of 500 KB into {database.name}", run(database, rows, "run", "import-trades", "--input", source)
        yield f"rows of 500 KB, {database.name} to CSV", run(database, rows, "run", "export-trades", "--output", target)
        yield f"rows of 500 KB, table to table in {database.name}", run(database, rows, "run", "archive-trades")

    place.sqlite.reset()
    write_trades(source, rejects + 1, 0, price="bad")
    run(place.sqlite, 1, "run", "import-trades", "--input", source, "--set=load-trades.skip-limit=unlimited")
    exported = place.folder / f"rejects-{rejects}.csv"
    output(binary, "rejects", "1", "--export", exported, "--database-url", place.sqlite.url())
    exported.write_text(exported.read_text(encoding="utf-8").replace(",bad,", ",1.50,"), encoding="utf-8")
    yield "a replay of rejects", run(place.sqlite, rejects, "rejects", "1", "--replay", exported)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile)
    megabytes, rejects = round(100 * args.scale), round(100_000 * args.scale)
    with Workplace() as place:
        small, large = (dict(measure(binary, place, megabytes * times, rejects * times)) for times in (1, 10))
    print(f"| Step | MB, with {megabytes} MB or {rejects:,} rejects | MB, with ten times as much |\n|---|--:|--:|")
    for name in small:
        print(f"| {name} | {small[name]:.0f} | {large[name]:.0f} |")
    # A debug build's own code takes some 40 MB more.
    require(max(large.values()) < LIMIT_IN_MB + (40 if args.profile == "dev" else 0), "a step used too much memory")


if __name__ == "__main__":
    main()
