#!/usr/bin/env python3
"""Time the trades jobs against Spring Batch, check that both give the same result, and print the ratios."""

import argparse
import functools
import hashlib
import json
import os
import statistics
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from harness import ROOT, Database, Workplace, build, make_input, output, require, timed
from trades import Input

PEER = ROOT / "bench" / "peer"
JAVA = Path(os.environ["JAVA_HOME"], "bin", "java") if "JAVA_HOME" in os.environ else "java"
STEPS = {
    "import": "load-trades",
    "split": "load-slice",
    "upsert": "merge-trades",
    "archive": "copy-trades",
    "consume": "store-trades",
    "export": "dump-trades",
    "convert": "price-trades",
}
SLICES = 2
PARTITIONS = 4


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    job: str
    database: str = "postgres"
    input: Input = Input(1_000_000)
    chunk: int = 1000


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    result: str


WORKLOADS = [
    Workload("postgres", "CSV → PostgreSQL", "import"),
    Workload("postgres-10k", "CSV → PostgreSQL, chunk 10,000", "import", chunk=10_000),
    Workload("split", f"CSV → PostgreSQL, {SLICES} partitions", "split"),
    Workload("sqlite", "CSV → SQLite", "import", "sqlite"),
    Workload("mariadb", "CSV → MariaDB", "import", "mariadb"),
    Workload("upsert", "CSV → PostgreSQL, upsert, half there already", "upsert"),
    Workload("archive", "PostgreSQL → PostgreSQL, in pages", "archive"),
    Workload("topic", "Kafka → PostgreSQL", "consume"),
    Workload("export", "PostgreSQL → CSV", "export"),
    Workload("json", "CSV → JSON Lines", "convert"),
    Workload("duplicates", "CSV → PostgreSQL, 0.014% duplicates", "import", input=Input(200_000, duplicate=0.00014)),
    Workload("dirty", "CSV → PostgreSQL, 0.3% each of three faults", "import", input=Input(200_000, 0.003, 0.003, 0.003)),
    Workload("tiny", "CSV → PostgreSQL, start to exit", "import", input=Input(10)),
]


def digest(lines: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for line in lines:
        hashed.update(line.encode() + b"\n")
    return hashed.hexdigest()


class Bench:
    def __init__(self, place: Workplace, binary: Path) -> None:
        self.place, self.binary, self.folder, self.file = place, binary, place.folder, place.folder / "output"

    def database(self, work: Workload) -> Database:
        database: Database = getattr(self.place, work.database)
        return database

    @functools.cache
    def topic(self, source: Path) -> str:
        """Makes a topic of the file's trades."""
        output(JAVA, "-cp", PEER / "target" / "peer.jar", "CreateTopic", self.place.kafka, source.stem, str(PARTITIONS))
        output(self.binary, "run", "produce-trades", "--input", source, "--topic", source.stem, "--database-url", self.place.sqlite.url())
        return source.stem

    @functools.cache
    def pieces(self, source: Path) -> list[Path]:
        """Spring Batch partitions by files, so it is given the input cut up already."""
        header, *rows = source.read_bytes().splitlines(keepends=True)
        pieces = [source.with_suffix(f".{number}") for number in range(SLICES)]
        for number, piece in enumerate(pieces):
            piece.write_bytes(header + b"".join(rows[len(rows) * number // SLICES : len(rows) * (number + 1) // SLICES]))
        return pieces

    def arguments(self, work: Workload, source: Path) -> dict[str, str | Path]:
        if work.job == "consume":
            return {"topic": self.topic(source)}
        reads, writes = work.job in ("import", "split", "upsert", "convert"), work.job in ("export", "convert")
        return {name: path for name, path, is_wanted in [("input", source, reads), ("output", self.file, writes)] if is_wanted}

    def ours(self, work: Workload, source: Path) -> list[str]:
        flags = [f"--{name}={value}" for name, value in self.arguments(work, source).items()]
        flags += [f"--slices={SLICES}"] if work.job == "split" else []
        flags += [f"--set={STEPS[work.job]}.{setting}" for setting in (f"chunk={work.chunk}", "skip-limit=unlimited")]
        return [str(self.binary), "run", f"{work.job}-trades", *flags, "--again", "--json", "--database-url", self.database(work).url()]

    def spring(self, work: Workload, source: Path) -> list[str]:
        flags = ["-XX:+UseParallelGC", "-Xmx256m", "-XX:+IgnoreUnrecognizedVMOptions", "-Xlog:disable"]
        flags += ["-XX:+AutoCreateSharedArchive", f"-XX:SharedArchiveFile={self.folder / f'{work.key}.jsa'}"]
        is_dirty = work.input != Input(work.input.rows)
        flags += [f"-Dchunk={work.chunk}", f"-Dtolerant={str(is_dirty).lower()}"]
        arguments: list[object] = list(self.arguments(work, source).values())
        if work.job == "consume":
            arguments = [self.place.kafka, *arguments, PARTITIONS, work.input.rows]
        if work.job == "split":
            arguments = list(self.pieces(source))
        command = [JAVA, *flags, "-jar", PEER / "target" / "peer.jar", work.job, self.database(work).jdbc_url(), *arguments]
        return [str(word) for word in command]

    def prepare(self, work: Workload, side: str) -> None:
        """Leaves the side's own tables in place, its caches warm, and `trades` as the job needs it."""
        database, warming = self.database(work), replace(work, input=Input(10))
        database.reset()
        if work.job == "archive":
            database.execute("create table archived_trades (like trades including all)")
        timed(getattr(self, side)(warming, make_input(warming.input, self.folder)[0]))
        database.execute("truncate trades" if work.database == "postgres" else "delete from trades")
        self.file.unlink(missing_ok=True)
        present = {"export": work.input, "archive": work.input, "upsert": Input(work.input.rows // 2, seed=2)}.get(work.job)
        if present:
            timed([*self.ours(replace(work, job="import"), make_input(present, self.folder)[0]), "--table-prefix", "LOADER_"])
            output(*self.place.postgres.psql("vacuum analyze trades", "checkpoint"))
        os.sync()

    def measure(self, work: Workload, side: str) -> Measurement:
        source, prediction = make_input(work.input, self.folder)
        self.prepare(work, side)
        seconds, megabytes, printed = timed(getattr(self, side)(work, source))
        report = json.loads(printed.splitlines()[-1])
        predicted = prediction.counts()
        counts = {name: sum(step[name] for step in report.get("steps", [report])) for name in predicted}
        require(counts == predicted, f"{side} counted {counts}, not {predicted}")
        return Measurement(seconds, megabytes, self.result(work))

    def result(self, work: Workload) -> str:
        if work.job not in ("export", "convert"):
            return digest(self.database(work).rows("archived_trades" if work.job == "archive" else "trades"))
        with self.file.open(encoding="utf-8") as lines:
            if work.job == "export":
                return digest(lines)
            # One side writes decimals as strings, the other as numbers.
            objects = (json.loads(line, parse_float=Decimal) for line in lines)
            return digest(str({name: str(value) for name, value in sorted(each.items())}) for each in objects)


def spread(runs: list[Measurement]) -> str:
    seconds = [run.seconds for run in runs]
    return f"{statistics.median(seconds):.3g} ({min(seconds):.3g}–{max(seconds):.3g})"


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", help="the keys of the workloads to run; all by default")
    cli.add_argument("--runs", type=int, default=5)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()

    binary = build(args.profile, features="kafka")
    subprocess.run(["mvn", "--quiet", "--batch-mode", "package"], cwd=PEER, check=True)
    with Workplace() as place:
        bench, keys = Bench(place, binary), [work.key for work in WORKLOADS]
        require(set(args.only) <= set(keys), f"the workloads are {', '.join(keys)}")
        print("| Workload | Rows | Spring Batch, s | batch, s | Ratio | Spring Batch, MB | batch, MB |\n|---|--:|--:|--:|--:|--:|--:|")
        for work in (work for work in WORKLOADS if work.key in (args.only or keys)):
            work = replace(work, input=replace(work.input, rows=max(10, round(work.input.rows * args.scale))))
            turns = [(bench.measure(work, "spring"), bench.measure(work, "ours")) for _ in range(args.runs)]
            spring, ours = [turn[0] for turn in turns], [turn[1] for turn in turns]
            require(len({run.result for run in spring + ours}) == 1, f"{work.title}: the results differ")
            ratio = statistics.median(run.seconds for run in spring) / statistics.median(run.seconds for run in ours)
            memory = " | ".join(f"{max(run.megabytes for run in runs):.0f}" for runs in (spring, ours))
            print(f"| {work.title} | {work.input.rows:,} | {spread(spring)} | {spread(ours)} | {ratio:.1f}× | {memory} |", flush=True)


if __name__ == "__main__":
    main()
