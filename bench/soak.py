#!/usr/bin/env python3
"""Run mixed jobs on each database through kills, freezes, dropped connections, server crashes and full disks.

It checks that nothing is lost, doubled or leaked. It mounts small disks, so it needs root.
"""

import argparse
import filecmp
import json
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import Site
from harness import Workplace, build, make_input, output, require
from serve import Replica
from trades import Input, Prediction

COMPLETED, FAILED, ALREADY_COMPLETE, RUNNING_ELSEWHERE, KILLED = 0, 1, 4, 5, -9
STEPS = {"import": "load-trades", "split": "load-slice", "upsert": "merge-trades", "archive": "copy-trades", "export": "dump-trades", "convert": "price-trades"}
FAULTS = ["kills", "freezes", "dropped connections", "server crashes", "full disks"]
LONGEST_RUN_SECONDS = 300


class Soak:
    """One database's share."""

    def __init__(self, place: Workplace, binary: Path, kind: str, rows: int, seed: int) -> None:
        self.place, self.binary, self.rng = place, binary, random.Random(f"{kind} {seed}")
        self.site, self.originals = Site(place, kind, self.rng), place.temporary()
        self.database, self.name = self.site.database, self.site.database.name
        # Which of two rows with one key is refused would depend on the slices' pace, so only `import` meets those.
        self.dirty = make_input(Input(rows, 0.001, 0.001, 0.001, seed), place.folder)
        self.unique = make_input(Input(rows, 0.001, 0.001, 0, seed), place.folder)
        self.unbroken_rows: dict[Path, list[str]] = {}
        self.unbroken_seconds: dict[str, float] = {}
        self.jobs = 0

    def command(self, *words: object) -> list[str]:
        return [str(self.binary), *map(str, words), "--json", "--database-url", self.database.url()]

    def finish(self, job: str, *arguments: object) -> int:
        """Runs the same command until it completes, and returns that execution. A job's first run is left alone, and timed."""
        settings = [f"--set={STEPS[job]}.{setting}" for setting in (f"chunk={self.rng.choice([100, 500, 1000])}", "skip-limit=unlimited")]
        command, started, strikes = self.command("run", f"{job}-trades", *arguments, *settings), time.monotonic(), 0
        while True:
            with tempfile.TemporaryFile("w+") as errors:
                processes: list[subprocess.Popen[str]] = []

                def launch() -> None:
                    processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, text=True))
                    self.place.callback(processes[-1].kill)

                launch()
                strikes_before = strikes
                while job in self.unbroken_seconds and strikes < 8 and self.lasts(processes[0], self.rng.uniform(0, self.unbroken_seconds[job] / 2)):
                    self.site.strike(processes[0], launch)
                    strikes += 1
                codes = {process.wait(LONGEST_RUN_SECONDS) for process in processes}
                errors.seek(0)
                said = errors.read()
            allowed = {COMPLETED, ALREADY_COMPLETE} | ({FAILED, RUNNING_ELSEWHERE, KILLED} if strikes > strikes_before else set())
            require(codes <= allowed and "panicked" not in said, f"{self.name}: {job} exited with {codes}: {said}")
            if codes & {COMPLETED, ALREADY_COMPLETE}:
                break
        self.unbroken_seconds.setdefault(job, time.monotonic() - started)
        self.jobs += 1
        # What has been reported as complete must outlast a crash.
        if self.site.kind != "sqlite" and self.rng.random() < 0.1:
            self.site.crash()
        again = subprocess.run(command, capture_output=True, text=True)
        require(again.returncode == ALREADY_COMPLETE, f"{self.name}: {job} ran again after it had completed: {again.stderr}")
        return int(json.loads(again.stdout)["execution_id"])

    @staticmethod
    def lasts(process: subprocess.Popen[str], seconds: float) -> bool:
        time.sleep(seconds)
        return process.poll() is None

    def account(self, job: str, execution: int, predicted: Prediction) -> None:
        steps, wanted = json.loads(output(*self.command("show", execution)))["steps"], predicted.counts()
        counts = {name: sum(step[name] for step in steps if step["name"].startswith(STEPS[job])) for name in wanted}
        require(counts == wanted, f"{self.name}: {job} counted {counts}, not {wanted}")
        rejects = map(json.loads, output(*self.command("rejects", execution)).splitlines())
        require(sorted((reject["line"], reject["phase"]) for reject in rejects) == predicted.rejects, f"{self.name}: {job} has other rejects")

    def round(self, load: str) -> None:
        source, predicted = self.dirty if load == "import" else self.unique
        self.database.reset()
        self.account(load, self.finish(load, "--input", source), predicted)
        rows = list(self.database.rows())
        require(rows == self.unbroken_rows.setdefault(source, rows) and len(rows) == predicted.written, f"{self.name}: {load} left other rows")

        # Without a key, so that nothing but batch keeps a row from being there twice.
        self.database.execute("create table archived_trades as select * from trades where id < 0")
        self.account("archive", self.finish("archive"), Prediction(len(rows)))
        require(list(self.database.rows("archived_trades")) == rows, f"{self.name}: archive left other rows")

        self.write_file("export", Prediction(len(rows)), f"{source.stem}.csv")
        self.write_file("convert", self.unique[1], "trades.jsonl", "--input", self.unique[0])
        self.require_nothing_left()

    def write_file(self, job: str, predicted: Prediction, name: str, *arguments: object) -> None:
        file, original = self.site.files / name, self.originals / name
        self.account(job, self.finish(job, *arguments, "--output", file), predicted)
        if not original.exists():
            original.write_bytes(file.read_bytes())
        require(filecmp.cmp(file, original, shallow=False), f"{self.name}: {job} wrote other bytes")
        file.unlink()

    def require_nothing_left(self) -> None:
        files = [*self.site.files.iterdir(), *self.site.home.glob("jobs.db-BATCH_*")]
        require(not files, f"{self.name}: {files} are left")
        deadline = time.monotonic() + 10
        while self.site.connections(self.database):
            require(time.monotonic() < deadline, f"{self.name}: connections are left")

    def run(self, minutes: float) -> str:
        """A service that is never killed fires a job each second on the same server and disk, so that a leak has time to show."""
        folder, end = self.place.temporary(), time.monotonic() + 60 * minutes
        (folder / "batch.toml").write_text('[schedules.record-tick]\ncron = "* * * * * *"\nparameters = { parts = 3 }')
        service, uses = Replica(self.place, self.binary, self.site.beside, folder), list[tuple[int, int]]()
        for load in ("import", "upsert"):
            self.round(load)
        while len(uses) < 3 or time.monotonic() < end:
            self.round(self.rng.choice(["import", "split", "split", "upsert"]))
            uses.append(held_by(service.process.pid))
        calm = int(time.time())
        while not self.site.beside.query(f"select id from ticks where second > {calm}"):
            require(service.process.poll() is None and time.time() < calm + 120, f"{self.name}: the service no longer fires")
            time.sleep(0.5)
        require(not self.site.beside.query("select second from ticks group by second, part having count(*) > 1"), f"{self.name}: a tick is doubled")
        completed = len(self.site.beside.query("select JOB_EXECUTION_ID from BATCH_JOB_EXECUTION where STATUS = 'COMPLETED'"))
        whole = len(self.site.beside.query("select second from ticks group by second having count(*) = 3"))
        require(whole >= completed, f"{self.name}: {completed} ticks have completed, and {whole} are whole")
        require(self.site.suffered.total() > 0, f"{self.name}: every job has ended before a fault; give more --rows")
        third = len(uses) // 3
        (early_mb, early_files), (late_mb, late_files) = ([max(use[index] for use in part) for index in (0, 1)] for part in (uses[:third], uses[-third:]))
        require(late_mb < early_mb * 1.25 + 5 and late_files < early_files + 20, f"{self.name}: the service has grown: {uses}")
        faults = [self.site.suffered[name] for name in FAULTS]
        return " | ".join(map(str, ["", self.name, self.jobs, *faults, f"{early_mb} → {late_mb}", f"{early_files} → {late_files}", ""])).strip()


def held_by(process: int) -> tuple[int, int]:
    """Resident megabytes and open files."""
    return int(output("ps", "-o", "rss=", "-p", str(process))) // 1024, len(list(Path(f"/proc/{process}/fd").iterdir()))


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", help="sqlite, postgres or mariadb; all at once by default")
    cli.add_argument("--minutes", type=float, default=30)
    cli.add_argument("--rows", type=int, default=100_000)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile)

    def soak(kind: str) -> None:
        with Workplace() as place:
            try:
                print(Soak(place, binary, kind, args.rows, args.seed).run(args.minutes), flush=True)
            except BaseException as failure:
                # The others go on, and this would else be seen only at their end.
                print(failure, flush=True)
                raise

    titles = ["Database", "Jobs, all exact", *(name.capitalize() for name in FAULTS), "The service's MB", "Its open files"]
    print("| " + " | ".join(titles) + " |\n|---|" + "--:|" * (len(titles) - 1), flush=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(soak, args.only or ["sqlite", "postgres", "mariadb"]))


if __name__ == "__main__":
    main()
