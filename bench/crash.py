#!/usr/bin/env python3
"""Kill each trades job at random moments, rerun the same command, and check that nothing is lost or doubled."""

import argparse
import filecmp
import json
import random
import subprocess
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from harness import Database, Workplace, build, make_input, output, require
from trades import Input, Prediction

ALREADY_COMPLETE = 4
STEPS = {"import-trades": "load-trades", "export-trades": "dump-trades", "convert-trades": "price-trades"}


@dataclass
class Job:
    binary: Path
    database: Database
    name: str
    arguments: list[str | Path]
    chunk: int

    def command(self, *words: str | Path) -> list[str | Path]:
        return [self.binary, *words, "--json", "--database-url", self.database.url()]

    def run_command(self) -> list[str | Path]:
        settings = [f"--set={STEPS[self.name]}.{setting}" for setting in (f"chunk={self.chunk}", "skip-limit=unlimited")]
        return self.command("run", self.name, *self.arguments, *settings)

    def finish(self) -> int:
        """Returns the id of the execution that completed."""
        run = subprocess.run(self.run_command(), capture_output=True, text=True)
        require(run.returncode in (0, ALREADY_COMPLETE), f"{self.name} exited with {run.returncode}: {run.stderr}")
        return int(json.loads(run.stdout)["execution_id"])

    def is_killed_after(self, seconds: float) -> bool:
        with subprocess.Popen(self.run_command(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            try:
                _, errors = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                process.kill()
                return True
        require(process.returncode in (0, ALREADY_COMPLETE), f"{self.name} exited with {process.returncode}: {errors}")
        return False

    def rejects(self, execution: int) -> list[dict[str, object]]:
        return [json.loads(line) for line in output(*self.command("rejects", str(execution))).splitlines()]

    def counts(self, execution: int) -> dict[str, int]:
        step: dict[str, int] = json.loads(output(*self.command("show", str(execution))))["steps"][0]
        return step


def timed(job: Job) -> tuple[int, float]:
    started = time.perf_counter()
    return job.finish(), time.perf_counter() - started


def check(job: Job, execution: int, prediction: Prediction, source: Path) -> None:
    counts, predicted = job.counts(execution), prediction.counts()
    require({name: counts[name] for name in predicted} == predicted, f"{job.name} counted {counts}, not {predicted}")
    lines = source.read_text(encoding="utf-8").splitlines()
    stored = [(reject["line"], reject["phase"], reject["record"]) for reject in job.rejects(execution)]
    require(stored == [(line, phase, lines[line - 1]) for line, phase in prediction.rejects], f"{job.name} has other rejects")


def crash_import(job: Job, kills: int, rng: random.Random) -> tuple[int, str]:
    job.database.reset()
    _, seconds = timed(job)
    unbroken = list(job.database.rows())
    landed = rounds = execution = 0
    while landed < kills:
        job.database.reset()
        while landed < kills and job.is_killed_after(rng.uniform(0, 0.02 + 1.2 * seconds / kills)):
            landed += 1
        execution, rounds = job.finish(), rounds + 1
        require(list(job.database.rows()) == unbroken, f"{job.name} left other rows than an unbroken run")
    return execution, f"{landed} kills in {rounds} load(s)"


def crash_file(job: Job, file: Path, kills: int, rng: random.Random) -> tuple[int, str]:
    """A file's chunks commit once a second, so the waits range over a whole run."""
    arguments, unbroken = job.arguments, file.with_suffix(".unbroken")
    job.arguments = [*arguments, "--output", unbroken]
    _, seconds = timed(job)
    landed = rounds = execution = 0
    while landed < kills:
        rounds += 1
        target = file.with_suffix(f".{rounds}")
        job.arguments = [*arguments, "--output", target]
        while landed < kills and job.is_killed_after(rng.uniform(0, 1.1 * min(seconds, 1.5))):
            landed += 1
            require(not target.exists() or filecmp.cmp(target, unbroken, shallow=False), f"{job.name} published a part")
        execution = job.finish()
        require(filecmp.cmp(target, unbroken, shallow=False), f"{job.name} wrote other bytes than an unbroken run")
        target.unlink()
    unbroken.unlink()
    return execution, f"{landed} kills in {rounds} file(s)"


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--rows", type=int, default=1_000_000)
    cli.add_argument("--kills", type=int, default=20)
    cli.add_argument("--chunk", type=int, default=1000)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()

    binary, rng = build(args.profile), random.Random(args.seed)
    with Workplace() as place:
        folder, databases = place.folder, list[Database]([place.sqlite, place.postgres, place.mariadb])
        source, prediction = make_input(Input(args.rows, 0.001, 0.001, 0.001, args.seed), folder)
        without_keys = [(line, phase) for line, phase in prediction.rejects if phase != "write"]
        for database in databases:
            job = Job(binary, database, "import-trades", ["--input", source], args.chunk)
            execution, story = crash_import(job, args.kills, rng)
            check(job, execution, prediction, source)
            values = [Decimal(row.rsplit("|", 1)[1]) for row in database.rows()]
            require((len(values), sum(values)) == (prediction.written, prediction.total_value), "the total differs")
            print(f"{database.name}, {job.name}: exact after {story}", flush=True)

            files: list[tuple[str, list[str | Path], Prediction]] = [
                ("export-trades", [], Prediction(prediction.written)),
                ("convert-trades", ["--input", source], Prediction(args.rows - len(without_keys), rejects=without_keys)),
            ]
            for name, arguments, predicted in files:
                job = Job(binary, database, name, arguments, args.chunk)
                execution, story = crash_file(job, folder / name, args.kills, rng)
                check(job, execution, predicted, source)
                print(f"{database.name}, {name}: exact after {story}", flush=True)


if __name__ == "__main__":
    main()
