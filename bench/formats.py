#!/usr/bin/env python3
"""Time each file format against a bare loop over the library beneath it, and a resume against a hash."""

import argparse
import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import build, require, timed

FORMATS = ["csv", "csv.gz", "csv.zst", "fixed", "lines", "jsonl", "json", "xml", "parquet"]
ROWS = {"narrow": 300_000, "wide": 20_000}


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    checksum: int


def run(binary: Path, side: str, row: str, kind: str, path: Path, *count: int) -> Run:
    for file in path.parent.glob(f"{path.name}.db*"):
        file.unlink()
    _, megabytes, printed = timed([binary, side, row, kind, path, *map(str, count)])
    checksum, seconds = printed.split()
    return Run(float(seconds), megabytes, int(checksum))


def compare(binary: Path, folder: Path, row: str, kind: str, count: int, runs: int) -> tuple[str, str, float]:
    """Each side reads what the other wrote. Returns the cells for reading and writing, and our memory."""
    files = {side: folder / f"{side}.{kind}" for side in ("bare", "ours")}
    turns = []
    for _ in range(runs):
        writes = []
        for side, path in files.items():
            path.unlink(missing_ok=True)
            os.sync()
            writes.append(run(binary, side, row, kind, path, count))
        turns.append([run(binary, "bare", row, kind, files["ours"]), run(binary, "ours", row, kind, files["bare"]), *writes])
    require(all(bare.checksum == ours.checksum for bare, ours, *_ in turns), f"{kind}: the sides read other rows")
    for path in files.values():
        path.unlink()
    bare_read, read, bare_write, write = (statistics.median(each.seconds for each in side) for side in zip(*turns))
    memory = max(each.megabytes for turn in turns for each in turn[1::2])
    return f"{read:.2f} s, {read / bare_read:.2f}×", f"{write:.2f} s, {write / bare_write:.2f}×", memory


def resume(binary: Path, folder: Path, size: int) -> None:
    """An ambiguous date at the end fails the first run. Without it, the second has only to get there."""
    source, rows = folder / "large.csv", "".join(f"{number},{'text ' * 40},10.50,2026-03-02\n" for number in range(1000))
    with source.open("w", encoding="ascii") as file:
        file.write("id,text,price,day\n")
        while file.tell() < size:
            file.write(rows)
        end = file.tell()
        file.write("1,last,1,03/04/2026\n")
    command: list[str | Path] = [binary, "ours", "narrow", "csv", source]
    require(b"date-order" in subprocess.run(command, capture_output=True).stderr, "the first run was to fail at the end")
    os.truncate(source, end)
    os.sync()
    _warming, hashed, resumed = (float(timed([binary, side, *command[2:]])[2].split()[1]) for side in ("hash", "hash", "ours"))
    print(f"\nResuming at the end of {end / 1e9:.1f} GB: {resumed:.2f} s. Hashing it: {hashed:.2f} s. Ratio: {resumed / hashed:.2f}.")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", help=f"of {', '.join(FORMATS)} and resume; all by default")
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()

    binary = build(args.profile, "batch-format-bench")
    with tempfile.TemporaryDirectory() as folder:
        print("| Format | Row | Read | Read, 10 times as much | Write | Write, 10 times as much | MB | MB, 10 times as much |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for kind in (kind for kind in FORMATS if kind in (args.only or FORMATS)):
            for row, count in ROWS.items():
                small, large = (compare(binary, Path(folder), row, kind, round(count * args.scale * times), args.runs) for times in (1, 10))
                print(f"| {kind} | {row} | {small[0]} | {large[0]} | {small[1]} | {large[1]} | {small[2]:.0f} | {large[2]:.0f} |", flush=True)
        if "resume" in (args.only or ["resume"]):
            resume(binary, Path(folder), round(5e9 * args.scale))


if __name__ == "__main__":
    main()
