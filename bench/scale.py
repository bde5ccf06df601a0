#!/usr/bin/env python3
"""Time `workers`, `concurrency`, and a partition's own cost."""

import argparse
import filecmp
import statistics
from pathlib import Path

from harness import Database, Workplace, build, require, timed


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile, "batch-shape-bench")

    def seconds(database: Database, job: str, count: int, *flags: str | Path) -> float:
        command = [binary, "run", job, f"--count={count}", *flags, "--json", "--database-url", database.url()]
        return statistics.median(timed(command)[0] for _ in range(args.runs))

    with Workplace() as place:
        items, files = round(100_000 * args.scale), [place.folder / name for name in ("one", "two")]
        one, two = (
            seconds(place.sqlite, "heavy-work", items, "--output", file, f"--set=simulate-numbers.workers={workers}")
            for workers, file in enumerate(files, 1)
        )
        require(filecmp.cmp(files[0], files[1], shallow=False), "two workers wrote other bytes than one")
        print(f"A heavy processor, {items:,} items: {one:.2f} s with one worker, {two:.2f} s with two: {one / two:.2f}×")

        rate = items / seconds(place.sqlite, "slow-calls", items, "--output", files[0])
        print(f"A call of 20 ms at concurrency 200: {rate:,.0f} items a second, {rate / 100:.0f}% of 10,000")

        few, many = (max(1, round(count * args.scale)) for count in (500, 5000))
        for database in list[Database]([place.sqlite, place.postgres]):
            database.reset()
            of_few, of_many = (1000 * seconds(database, "many-partitions", count) / count for count in (few, many))
            print(f"A partition on {database.name}: {of_few:.2f} ms among {few:,}, {of_many:.2f} ms among {many:,}: {of_many / of_few:.2f}×")


if __name__ == "__main__":
    main()
