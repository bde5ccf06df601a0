#!/usr/bin/env python3
"""Try `serve`: replicas that are killed, a fuzzed API, pages over a long history, and an import that is watched."""

import argparse
import json
import os
import random
import socket
import statistics
import subprocess
import time
import urllib.request
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import Database, Workplace, build, make_input, output, require
from overhead import old_executions
from trades import Input

TOKEN = "a-token-for-the-benchmark"


def call(url: str, body: object = None, method: str | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method)) as answer:
        return json.load(answer) if "json" in answer.headers["Content-Type"] else answer.read()


class Replica:
    def __init__(self, place: Workplace, binary: Path, database: Database, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url, self.api = f"http://{address}", f"http://{address}/api/batch"
        command: list[str | Path] = [binary, "serve", "--listen", address, "--database-url", database.url(), "--log-level=error"]
        self.process = subprocess.Popen(command, cwd=folder, env={**os.environ, "BATCH_TOKEN": TOKEN}, stderr=subprocess.DEVNULL)
        place.callback(self.kill)
        while True:
            require(self.process.poll() is None, "serve has ended")
            try:
                call(f"{self.url}/health")
                return
            except OSError:
                time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def finish(self, execution: int) -> Any:
        while (run := call(f"{self.api}/executions/{execution}"))["ended"] is None:
            time.sleep(2)
        require(run["status"] == "COMPLETED", f"{run}")
        return run


def replicas(place: Workplace, binary: Path, scale: float) -> None:
    database, folder, rng, parts, kills = place.postgres, place.temporary(), random.Random(1), 6, 0
    database.reset()
    (folder / "batch.toml").write_text(f'[schedules.record-tick]\ncron = "* * * * * *"\nmissed = "all"\nparameters = {{ parts = {parts} }}')
    running, end = [Replica(place, binary, database, folder) for _ in range(2)], time.time() + max(10, 300 * scale)
    while time.time() < end:
        time.sleep(rng.uniform(0, 3))
        victims = rng.choice([[0], [1], [0, 1]])
        for victim in victims:
            running[victim].kill()
        time.sleep(rng.uniform(0, 2))
        for victim in victims:
            running[victim], kills = Replica(place, binary, database, folder), kills + 1

    def ask(query: str) -> list[int]:
        return [int(figure or 0) for figure in output(*database.psql(query)).strip().split("|")]

    while ask("select max(second) from ticks")[0] <= end:
        require(time.time() < end + 120, "the schedule has not caught up")
        time.sleep(0.5)
    rows, distinct, ticks = ask(f"select count(*), count(distinct (second, part)), max(second) - min(second) + 1 from ticks where second <= {end}")
    require(rows == distinct == ticks * parts, f"{ticks} ticks of {parts} parts have left {rows} rows, {distinct} of them distinct")
    resumed = ask("select count(*) from batch_job_execution where exit_code = 'INTERRUPTED'")[0]
    print(f"{ticks} ticks, each whole and once, through {kills} kills that interrupted {resumed} runs.")
    for replica in running:
        replica.kill()


def fuzz(place: Workplace, binary: Path, scale: float) -> None:
    database, folder = place.postgres, place.temporary()
    database.reset()
    source, _ = make_input(Input(2000, 0.01, 0.01), place.folder)
    replica = Replica(place, binary, database, folder)
    replica.finish(call(f"{replica.api}/jobs/import-trades/launch", {"parameters": {"input": str(source)}})["execution_id"])
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    command = ["schemathesis", "run", f"{replica.api}/openapi.json", f"--url={replica.api}", f"--header=Authorization: Bearer {TOKEN}"]
    command += [f"--checks={checks}", f"--max-examples={max(5, round(200 * scale))}", "--seed=1", "--phases=coverage,fuzzing"]
    # Made-up names and ids are all refused, so a second pass has real ones.
    for settings in ("", '[parameters]\nname = "import-trades"\nid = 1'):
        (folder / "schemathesis.toml").write_text(settings)
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        require(run.returncode == 0, run.stdout + run.stderr)
        print("schemathesis:", next(line.strip() for line in run.stdout.splitlines() if " generated, " in line))
    replica.kill()


def pages(place: Workplace, binary: Path, scale: float) -> None:
    old, rejects = round(100_000 * scale), round(1_000_000 * scale)
    source, _ = make_input(Input(rejects, 0.5, 0.5), place.folder)
    paths = ["/", "/metrics", "/api/batch/jobs", "/api/batch/schedules", "/api/batch/executions/1"]
    paths += [f"/api/batch/jobs/export-trades/executions?{query}" for query in ("size=20", "size=500", f"page={old // 20 - 1}")]
    paths += [f"/api/batch/executions/1/rejects?{query}" for query in ("size=500", f"after=0-{rejects - 50}", "class=BadQuantity", "search=absent")]
    for database in list[Database]([place.sqlite, place.postgres, place.mariadb]):
        database.reset()
        output(binary, "run", "import-trades", "--input", source, "--set=load-trades.skip-limit=unlimited", "--json", "--database-url", database.url())
        database.execute(old_executions("export-trades", old, database))
        replica, slowest = Replica(place, binary, database, place.folder), {}
        for path in paths:
            times = []
            for _ in range(5):
                started = time.perf_counter()
                call(replica.url + path)
                times.append(1000 * (time.perf_counter() - started))
            slowest[path] = statistics.median(times)
        worst = sorted(slowest, key=lambda path: -slowest[path])[:3]
        print(f"{database.name}, {old:,} executions and {rejects:,} rejects: " + ", ".join(f"{slowest[path]:.0f} ms for {path}" for path in worst))
        replica.kill()


def watched(place: Workplace, binary: Path, scale: float) -> None:
    database, (source, _) = place.postgres, make_input(Input(round(4_000_000 * scale)), place.folder)
    database.reset()
    replica, driver = Replica(place, binary, database, place.folder), place.start("chromedriver")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    session = f"{driver}/session/" + call(f"{driver}/session", {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}})["value"]["sessionId"]
    call(f"{session}/url", {"url": replica.url})
    call(f"{session}/execute/sync", {"script": "sessionStorage.setItem('batch token /api/batch', arguments[0])", "args": [TOKEN]})
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for is_watched in [False, True] * 5:
        call(f"{session}/url", {"url": f"{replica.url}/#/executions/0"})
        database.execute("truncate trades; checkpoint")
        execution = call(f"{replica.api}/jobs/import-trades/launch", {"parameters": {"input": str(source)}, "again": True})["execution_id"]
        if is_watched:
            call(f"{session}/url", {"url": f"{replica.url}/#/executions/{execution}"})
        run = replica.finish(execution)
        shown = call(f"{session}/execute/sync", {"script": "return document.body.innerText", "args": []})["value"]
        require(("load-trades" in shown) == is_watched, f"the page shows {shown}")
        seconds[is_watched].append((datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["started"])).total_seconds())
    alone, seen = (statistics.median(each) for each in seconds.values())
    print(f"An import takes {alone:.2f} s, and {seen:.2f} s with its page open in Chromium on the same machine: {100 * (seen / alone - 1):+.1f}%.")


def main() -> None:
    trials = {trial.__name__: trial for trial in (replicas, fuzz, pages, watched)}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", help=f"of {', '.join(trials)}; all by default")
    cli.add_argument("--scale", type=float, default=1, help="multiplies sizes and times")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile)
    with Workplace() as place:
        for name in args.only or trials:
            trials[name](place, binary, args.scale)


if __name__ == "__main__":
    main()
