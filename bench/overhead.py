#!/usr/bin/env python3
"""Time what a step and a launch cost by themselves, as the job and the history grow."""

import argparse
import json
import statistics
import time
from pathlib import Path

from harness import Database, Workplace, build, output, require


def old_executions(job: str, count: int, database: Database) -> str:
    """The statements that fill the history with completed runs of this job."""
    analyze = "analyze table BATCH_JOB_INSTANCE, BATCH_JOB_EXECUTION, BATCH_JOB_EXECUTION_CONTEXT" if database.name == "MariaDB" else "analyze"
    return f"""
        insert into BATCH_JOB_INSTANCE (JOB_NAME, JOB_KEY, INSTANCE_UUID, IDENTITY_KEY, GENERATION, ENDING, PURPOSE)
        with recursive n (i) as (select 0 union all select i + 1 from n where i < 999), keyed (i) as (select a.i * 1000 + b.i from n a, n b)
        select '{job}', i, i, i, 0, 'COMPLETED', 'OLD' from keyed where i < {count};
        insert into BATCH_JOB_EXECUTION (JOB_INSTANCE_ID, CREATE_TIME, START_TIME, LAST_UPDATED, STATUS, EXIT_CODE, PROCESS, OF_JOB)
        select JOB_INSTANCE_ID, current_timestamp, current_timestamp, current_timestamp, 'COMPLETED', 'COMPLETED', '', JOB_NAME
        from BATCH_JOB_INSTANCE where PURPOSE = 'OLD';
        insert into BATCH_JOB_EXECUTION_CONTEXT
        select JOB_EXECUTION_ID, '', '{{"parameters": [], "overrides": [], "is_exclusive": false}}' from BATCH_JOB_EXECUTION where PROCESS = '';
        insert into BATCH_STEP_EXECUTION (STEP_NAME, JOB_EXECUTION_ID, CREATE_TIME, START_TIME, LAST_UPDATED, STATUS, EXIT_CODE)
        select 'tiny:0', JOB_EXECUTION_ID, CREATE_TIME, START_TIME, LAST_UPDATED, STATUS, EXIT_CODE
        from BATCH_JOB_EXECUTION where PROCESS = '';
        {analyze}
    """


def milliseconds(binary: Path, database: Database, steps: int, runs: int) -> float:
    """The median time of a job of this many steps."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        printed = output(binary, "run", "many-steps", f"--count={steps}", "--json", "--database-url", database.url())
        times.append((time.perf_counter() - started) * 1000)
        require([step["written"] for step in json.loads(printed)["steps"]] == [1] * steps, "a step did not run")
    return statistics.median(times)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--scale", type=float, default=1, help="multiplies the numbers of steps and of old executions")
    cli.add_argument("--profile", default="release", help="cargo's profile")
    args = cli.parse_args()

    binary = build(args.profile, "batch-shape-bench")
    few, many, old = (max(1, round(count * args.scale)) for count in (100, 1000, 100_000))
    print(f"| Repository | A step of {few:,}, ms | A step of {many:,}, ms | Ratio | A launch, ms | After {old:,} executions, ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with Workplace() as place:
        for database in list[Database]([place.sqlite, place.postgres]):
            database.reset()
            milliseconds(binary, database, 1, 1)
            fresh = milliseconds(binary, database, 1, args.runs * 5)
            of_few, of_many = (milliseconds(binary, database, steps, args.runs) / steps for steps in (few, many))
            database.execute(old_executions("many-steps", old, database))
            aged = milliseconds(binary, database, 1, args.runs * 5)
            print(f"| {database.name} | {of_few:.2f} | {of_many:.2f} | {of_many / of_few:.2f} | {fresh:.1f} | {aged:.1f} | {aged / fresh:.2f} |")


if __name__ == "__main__":
    main()
