#!/usr/bin/env python3
"""Time the trades jobs against other frameworks and the databases' own tools, check that all give the same result, and print the ratios."""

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

import chart
from harness import COLUMNS, ROOT, Database, Workplace, build, make_input, output, require, timed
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
SIDES = {"spring": "Spring Batch", "custom": "with custom parts", "rival": "spring-batch-rs", "tool": "Database's tool", "ours": "batch"}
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
    others: str = "custom tool"
    """The sides that can do it, besides stock Spring Batch and batch."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    result: str


WORKLOADS = [
    Workload("postgres", "CSV → PostgreSQL", "import", others="custom rival tool"),
    Workload("postgres-10k", "CSV → PostgreSQL, chunk 10,000", "import", chunk=10_000),
    Workload("split", f"CSV → PostgreSQL, {SLICES} partitions", "split", others="custom"),
    Workload("sqlite", "CSV → SQLite", "import", "sqlite"),
    Workload("mariadb", "CSV → MariaDB", "import", "mariadb"),
    Workload("upsert", "CSV → PostgreSQL, upsert, half there already", "upsert", others="custom"),
    Workload("archive", "PostgreSQL → PostgreSQL, in pages", "archive"),
    Workload("topic", "Kafka → PostgreSQL", "consume", others="custom"),
    Workload("export", "PostgreSQL → CSV", "export", others="tool"),
    Workload("json", "CSV → JSON Lines", "convert", others="custom rival"),
    Workload("duplicates", "CSV → PostgreSQL, 0.014% duplicates", "import", input=Input(200_000, duplicate=0.00014), others=""),
    Workload("dirty", "CSV → PostgreSQL, 0.3% each of three faults", "import", input=Input(200_000, 0.003, 0.003, 0.003), others=""),
    Workload("tiny", "CSV → PostgreSQL, start to exit", "import", input=Input(10), others="rival tool"),
]


def digest(lines: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for line in lines:
        hashed.update(line.encode() + b"\n")
    return hashed.hexdigest()


class Bench:
    def __init__(self, place: Workplace, binary: Path, profile: str) -> None:
        self.profile = profile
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

    def spring(self, work: Workload, source: Path, is_custom: bool = False) -> list[str]:
        flags = ["-XX:+UseParallelGC", "-Xmx256m", "-XX:+IgnoreUnrecognizedVMOptions", "-Xlog:disable"]
        flags += ["-XX:+AutoCreateSharedArchive", f"-XX:SharedArchiveFile={self.folder / f'{work.key}-{is_custom}.jsa'}"]
        is_dirty = work.input != Input(work.input.rows)
        flags += [f"-Dchunk={work.chunk}", f"-Dtolerant={is_dirty}", f"-Dcustom={is_custom}"]
        arguments: list[object] = list(self.arguments(work, source).values())
        if work.job == "consume":
            arguments = [self.place.kafka, *arguments, PARTITIONS, work.input.rows]
        if work.job == "split":
            arguments = list(self.pieces(source))
        command = [JAVA, *flags, "-jar", PEER / "target" / "peer.jar", work.job, self.database(work).jdbc_url(), *arguments]
        return [str(word) for word in command]

    def custom(self, work: Workload, source: Path) -> list[str]:
        return self.spring(work, source, is_custom=True)

    @functools.cached_property
    def rival_binary(self) -> Path:
        target = self.binary.parent.parent / "rival"
        output("cargo", "build", "--locked", "--profile", self.profile, "--manifest-path", ROOT / "bench" / "rival" / "Cargo.toml", "--target-dir", target)
        # Its writer sends dates as text.
        self.place.postgres.execute("create cast (text as date) with inout as assignment")
        return target / self.binary.parent.name / "rival"

    def rival(self, work: Workload, source: Path) -> list[str]:
        return [str(self.rival_binary), work.job, str(work.chunk), str(source), str(self.file) if work.job == "convert" else self.database(work).url()]

    @functools.cache
    def priced(self, source: Path) -> Path:
        """A database's tool cannot price a trade, so it is given the rows as they are to be."""
        priced, header, *rows = source.with_suffix(".priced"), *source.read_text(encoding="utf-8").splitlines()
        values = (int(fields[3]) * Decimal(fields[4]) for fields in (row.split(",") for row in rows))
        priced.write_text(f"{header},value\n" + "".join(f"{row},{value}\n" for row, value in zip(rows, values)), encoding="utf-8")
        return priced

    def tool(self, work: Workload, source: Path) -> list[str]:
        if work.job == "export":
            return self.place.postgres.psql(f"\\copy (select {COLUMNS} from trades order by id) to {self.file} csv header", f"\\! sync {self.file}")
        if work.job == "archive":
            return self.place.postgres.psql("insert into archived_trades select * from trades")
        if work.database == "sqlite":
            return ["sqlite3", str(self.place.sqlite.path), f".import --csv --skip 1 {self.priced(source)} trades"]
        if work.database == "mariadb":
            fields = "fields terminated by ',' optionally enclosed by '\"' ignore 1 lines"
            return self.place.mariadb.command(f"load data local infile '{self.priced(source)}' into table trades character set utf8mb4 {fields}")
        return self.place.postgres.psql(f"\\copy trades from {self.priced(source)} csv header")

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
        if side not in ("rival", "tool"):
            report, predicted = json.loads(printed.splitlines()[-1]), prediction.counts()
            counts = {name: sum(step[name] for step in report.get("steps", [report])) for name in predicted}
            require(counts == predicted, f"{side} counted {counts}, not {predicted}")
        return Measurement(seconds, megabytes, self.result(work))

    def result(self, work: Workload) -> str:
        if work.job not in ("export", "convert"):
            return digest(self.database(work).rows("archived_trades" if work.job == "archive" else "trades"))
        with self.file.open(encoding="utf-8") as lines:
            if work.job == "export":
                return digest(lines)
            # Spring Batch writes decimals as numbers and the others as strings. spring-batch-rs writes an array.
            text = lines.read()
            objects = json.loads(text if text.startswith("[") else "[" + ",".join(text.splitlines()) + "]", parse_float=str)
            return digest(map(str, objects))


def spread(runs: list[Measurement]) -> str:
    seconds = [run.seconds for run in runs]
    return f"{statistics.median(seconds):.3g} ({min(seconds):.3g}–{max(seconds):.3g})"


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", help="the keys of the workloads to run; all by default")
    cli.add_argument("--runs", type=int, default=5)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    cli.add_argument("--chart", type=Path, help="an SVG file to draw")
    args = cli.parse_args()

    binary, ratios = build(args.profile, features="kafka"), {}
    subprocess.run(["mvn", "--quiet", "--batch-mode", "package"], cwd=PEER, check=True)
    with Workplace() as place:
        bench, keys = Bench(place, binary, args.profile), [work.key for work in WORKLOADS]
        require(set(args.only) <= set(keys), f"the workloads are {', '.join(keys)}")
        titles = ["Rows", *SIDES.values(), "Against Spring Batch", "Against the best framework", "MB, Spring Batch", "MB, batch"]
        print("| Workload | " + " | ".join(titles) + " |\n|---|" + "--:|" * len(titles))
        for work in (work for work in WORKLOADS if work.key in (args.only or keys)):
            work = replace(work, input=replace(work.input, rows=max(10, round(work.input.rows * args.scale))))
            runs: dict[str, list[Measurement]] = {side: [] for side in ["spring", *work.others.split(), "ours"]}
            for side in [*runs] * args.runs:
                runs[side].append(bench.measure(work, side))
            require(len({run.result for each in runs.values() for run in each}) == 1, f"{work.title}: the results differ")
            seconds = {side: statistics.median(run.seconds for run in each) for side, each in runs.items()}
            spring, best = seconds["spring"], min(seconds[side] for side in runs if side not in ("ours", "tool"))
            ratios[work.title] = (spring / seconds["ours"], spring / best)
            cells = [spread(runs[side]) if side in runs else "" for side in SIDES]
            cells += [f"{other / seconds['ours']:.1f}×" for other in (spring, best)]
            cells += [f"{max(run.megabytes for run in runs[side]):.0f}" for side in ("spring", "ours")]
            print(f"| {work.title} | {work.input.rows:,} | " + " | ".join(cells) + " |", flush=True)
    if args.chart:
        args.chart.write_text(chart.svg(ratios), encoding="utf-8")


if __name__ == "__main__":
    main()
