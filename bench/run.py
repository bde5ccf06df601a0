#!/usr/bin/env python3
"""Time the trades jobs against Spring Batch, check that both give the same result, and print the ratios."""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from harness import ROOT, Database, Postgres, build, make_input, output, require, timed, workplace
from trades import Input

PEER = ROOT / "bench" / "peer"
STEPS = {"import": "load-trades", "export": "dump-trades", "convert": "price-trades"}


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    job: str
    database: Database
    input: Input
    chunk: int = 1000


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    result: str


def workloads(sqlite: Database, postgres: Database) -> list[Workload]:
    clean = Input(1_000_000)
    return [
        Workload("postgres", "CSV → PostgreSQL", "import", postgres, clean),
        Workload("postgres-10k", "CSV → PostgreSQL, chunk 10,000", "import", postgres, clean, chunk=10_000),
        Workload("sqlite", "CSV → SQLite", "import", sqlite, clean),
        Workload("export", "PostgreSQL → CSV", "export", postgres, clean),
        Workload("json", "CSV → JSON Lines", "convert", postgres, clean),
        Workload("duplicates", "CSV → PostgreSQL, 0.014% duplicates", "import", postgres, Input(200_000, duplicate=0.00014)),
        Workload("dirty", "CSV → PostgreSQL, 0.3% each of three faults", "import", postgres, Input(200_000, 0.003, 0.003, 0.003)),
        Workload("tiny", "CSV → PostgreSQL, start to exit", "import", postgres, Input(10)),
    ]


def digest(lines: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for line in lines:
        hashed.update(line.encode() + b"\n")
    return hashed.hexdigest()


class Bench:
    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder, self.binary, self.file = folder, binary, folder / "output"

    def ours(self, work: Workload, source: Path) -> list[str]:
        files = {"import": ["--input", source], "export": ["--output", self.file], "convert": ["--input", source, "--output", self.file]}
        settings = [f"--set={STEPS[work.job]}.{setting}" for setting in (f"chunk={work.chunk}", "skip-limit=unlimited")]
        command = [self.binary, "run", f"{work.job}-trades", *files[work.job], "--again", "--json", "--database-url", work.database.url()]
        return [str(word) for word in [*command, *settings]]

    def spring(self, work: Workload, source: Path) -> list[str]:
        java = Path(os.environ["JAVA_HOME"], "bin", "java") if "JAVA_HOME" in os.environ else "java"
        flags = ["-XX:+UseParallelGC", "-Xmx256m", "-XX:+IgnoreUnrecognizedVMOptions", "-Xlog:disable"]
        flags += ["-XX:+AutoCreateSharedArchive", f"-XX:SharedArchiveFile={self.folder / 'peer.jsa'}"]
        is_dirty = work.input != Input(work.input.rows)
        flags += [f"-Dchunk={work.chunk}", f"-Dtolerant={str(is_dirty).lower()}"]
        files = {"import": [source], "export": [self.file], "convert": [source, self.file]}
        command = [java, *flags, "-jar", PEER / "target" / "peer.jar", work.job, work.database.jdbc_url(), *files[work.job]]
        return [str(word) for word in command]

    def prepare(self, work: Workload, side: str) -> None:
        """Leaves the side's own tables in place, its caches warm, and `trades` as the job needs it."""
        work.database.reset()
        self.file.unlink(missing_ok=True)
        header_only, _ = make_input(Input(0), self.folder)
        timed(getattr(self, side)(replace(work, job="import"), header_only))
        if work.job == "export":
            loader = self.ours(replace(work, job="import"), make_input(work.input, self.folder)[0])
            timed([*loader, "--table-prefix", "LOADER_"])
            assert isinstance(work.database, Postgres)
            output(*work.database.psql("vacuum analyze trades", "checkpoint"))
        os.sync()

    def measure(self, work: Workload, side: str) -> Measurement:
        source, prediction = make_input(work.input, self.folder)
        self.prepare(work, side)
        seconds, megabytes, printed = timed(getattr(self, side)(work, source))
        report = json.loads(printed.splitlines()[-1])
        counts = report["steps"][0] if "steps" in report else report
        predicted = prediction.counts()
        require({name: counts[name] for name in predicted} == predicted, f"{side} counted {counts}, not {predicted}")
        return Measurement(seconds, megabytes, self.result(work))

    def result(self, work: Workload) -> str:
        if work.job == "import":
            return digest(work.database.rows())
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

    binary = build(args.profile)
    subprocess.run(["mvn", "--quiet", "--batch-mode", "package"], cwd=PEER, check=True)
    with workplace() as (folder, sqlite, postgres):
        bench, known = Bench(folder, binary), workloads(sqlite, postgres)
        keys = [work.key for work in known]
        require(set(args.only) <= set(keys), f"the workloads are {', '.join(keys)}")
        print("| Workload | Rows | Spring Batch, s | batch, s | Ratio | Spring Batch, MB | batch, MB |\n|---|--:|--:|--:|--:|--:|--:|")
        for work in (work for work in known if work.key in (args.only or keys)):
            work = replace(work, input=replace(work.input, rows=max(10, round(work.input.rows * args.scale))))
            turns = [(bench.measure(work, "spring"), bench.measure(work, "ours")) for _ in range(args.runs)]
            spring, ours = [turn[0] for turn in turns], [turn[1] for turn in turns]
            require(len({run.result for run in spring + ours}) == 1, f"{work.title}: the results differ")
            ratio = statistics.median(run.seconds for run in spring) / statistics.median(run.seconds for run in ours)
            memory = " | ".join(f"{max(run.megabytes for run in runs):.0f}" for runs in (spring, ours))
            print(f"| {work.title} | {work.input.rows:,} | {spread(spring)} | {spread(ours)} | {ratio:.1f}× | {memory} |", flush=True)


if __name__ == "__main__":
    main()
