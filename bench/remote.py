#!/usr/bin/env python3
"""Load a file through Temporal on three workers, while they are killed and frozen and the manager is killed."""

import argparse
import json
import os
import random
import signal
import subprocess
import time
from decimal import Decimal
from pathlib import Path

from harness import Postgres, Workplace, build, make_input, output, require
from trades import Input

WORKERS = 3

# Longer than Temporal waits for a heartbeat, so that the partition moves while its worker still lives.
FROZEN_SECONDS = 14

Process = subprocess.Popen[bytes]


class Cluster:
    def __init__(self, place: Workplace, binary: Path) -> None:
        self.place, self.binary, self.log = place, binary, place.enter_context((place.folder / "log").open("w+"))
        os.environ.update(TEMPORAL_ADDRESS=place.start("temporal"), BATCH_PARTITIONS_ON="temporal", DATABASE_URL=place.postgres.url())

    def start(self, *words: str | Path) -> Process:
        process = subprocess.Popen([self.binary, *words], stdout=self.log, stderr=self.log)
        self.place.callback(end, process)
        return process

    def require_success(self, manager: Process) -> None:
        require(manager.wait(timeout=900) == 0, f"the manager exited with {manager.returncode}: {Path(self.log.name).read_text()}")


def end(process: Process) -> None:
    process.kill()
    process.wait()


def number(database: Postgres, query: str) -> Decimal:
    return Decimal(output(*database.psql(query)).strip() or 0)


def chaos(cluster: Cluster, rows: int, chunk: int, rng: random.Random) -> None:
    database, worker = cluster.place.postgres, ("worker", "--parallel=2")
    source, prediction = make_input(Input(rows, 0.0005, 0.0005), cluster.place.folder)
    database.reset()
    output(cluster.binary, "migrate")
    job = ["run", "split-trades", f"--input={source}", "--slices=12", "--set=load-slice.skip-limit=unlimited", f"--set=load-slice.chunk={chunk}"]
    manager, workers = cluster.start(*job), [cluster.start(*worker) for _ in range(WORKERS)]
    accidents = ["kill a worker", "freeze a worker", "kill the manager", "stop a worker", "kill a worker", "kill the manager", "freeze a worker"]
    written = "select sum((state::jsonb -> 'counts' ->> 'written')::bigint) from batch_checkpoint"
    for done, accident in enumerate(accidents, 1):
        while (so_far := number(database, written)) < rows * 0.6 * done / len(accidents):
            require(manager.poll() is None, f"the manager has ended early: {Path(cluster.log.name).read_text()}")
            time.sleep(0.02)
        require(manager.poll() is None, f"the job was too quick to {accident}; give it more rows or a smaller chunk")
        print(f"At {so_far:,} rows: {accident}", flush=True)
        victim = rng.randrange(WORKERS)
        if accident == "kill the manager":
            end(manager)
            manager = cluster.start(*job)
        elif accident == "freeze a worker":
            workers[victim].send_signal(signal.SIGSTOP)
            thaw = ["sh", "-c", f"sleep {FROZEN_SECONDS}; kill -CONT {workers[victim].pid}"]
            cluster.place.callback(subprocess.Popen(thaw).wait)
            workers[victim] = cluster.start(*worker)
        else:
            workers[victim].send_signal(signal.SIGKILL if accident == "kill a worker" else signal.SIGTERM)
            workers[victim] = cluster.start(*worker)
    cluster.require_success(manager)

    execution = str(json.loads(output(cluster.binary, "history", "--json", "--limit=1").splitlines()[0])["execution_id"])
    steps = json.loads(output(cluster.binary, "show", execution, "--json"))["steps"]
    counted = {name: sum(step[name] for step in steps) for name in prediction.counts()}
    require(counted == prediction.counts(), f"it counted {counted}, not {prediction.counts()}")
    stored = [number(database, f"select {figure} from trades") for figure in ("count(*)", "sum(value)")]
    require(stored == [prediction.written, prediction.total_value], f"the table's count and total are {stored}")
    rejects = [json.loads(line) for line in output(cluster.binary, "rejects", execution, "--json").splitlines()]
    require(sorted((reject["line"], reject["phase"]) for reject in rejects) == prediction.rejects, "it has other rejects")
    print(f"Exact: {prediction.written:,} rows and {len(rejects):,} rejects.")


def traffic(cluster: Cluster) -> None:
    """Counts the transactions of many short partitions, and then of as many long ones."""
    database, count, seconds, used = cluster.place.postgres, 50, 20, []
    for each in (0, seconds):
        database.reset()
        output(cluster.binary, "migrate")
        committed = "select xact_commit from pg_stat_database where datname = current_database()"
        before, worker = number(database, committed), cluster.start("worker", f"--parallel={count}")
        cluster.require_success(cluster.start("run", "many-partitions", f"--count={count}", f"--seconds={each}"))
        end(worker)
        time.sleep(1)
        used.append((number(database, committed) - before) / count)
    print(f"Transactions of a partition: {used[0]:.0f}, and {(used[1] - used[0]) / seconds:.1f} for each second that it runs.")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--rows", type=int, default=10_000_000)
    cli.add_argument("--chunk", type=int, default=1000)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--traffic", action="store_true", help="measures the repository's traffic instead")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()
    binary = build(args.profile, "batch-shape-bench" if args.traffic else "batch-examples", "temporal")
    with Workplace() as place:
        cluster = Cluster(place, binary)
        if args.traffic:
            traffic(cluster)
        else:
            chaos(cluster, args.rows, args.chunk, random.Random(args.seed))


if __name__ == "__main__":
    main()
