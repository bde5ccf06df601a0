"""What the benchmark and the crash test share: the binary, the databases and the inputs."""

import contextlib
import functools
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import trades

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = "id, account, symbol, quantity, price, traded_on, note, value"
TRADES = (
    "create table trades (id {id} primary key, account text not null, symbol text not null, quantity integer not null,"
    " price {price} not null, traded_on date not null, note text, value {value} not null)"
)


def output(*command: str | Path) -> str:
    run = subprocess.run(command, capture_output=True, text=True)
    require(run.returncode == 0, f"{command}: {run.stderr}")
    return run.stdout


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {problem}")


def timed(command: Sequence[str | Path]) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output. A small parent measures it, since a child's peak starts at its parent's."""
    with tempfile.NamedTemporaryFile() as peak:
        started = time.perf_counter()
        printed = output("time", "-f", "%M", "-o", peak.name, *command)
        return time.perf_counter() - started, int(peak.read()) / 1024, printed


def build(profile: str, package: str = "batch-examples") -> Path:
    subprocess.run(["cargo", "build", "--quiet", "--profile", profile, "--package", package], cwd=ROOT, check=True)
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    return target / ("debug" if profile == "dev" else profile) / package


@functools.cache
def make_input(wanted: trades.Input, folder: Path) -> tuple[Path, trades.Prediction]:
    path = folder / f"trades-{abs(hash(wanted))}.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        return path, trades.write(wanted, file)


class Database(Protocol):
    name: str

    def url(self) -> str: ...

    def jdbc_url(self) -> str: ...

    def reset(self) -> None:
        """Leaves an empty `trades` and nothing else."""

    def execute(self, statements: str) -> None: ...

    def rows(self) -> Iterator[str]:
        """Each row of `trades` by id, with `|` between its values."""


@dataclass
class Sqlite:
    path: Path
    name: str = "SQLite"

    def url(self) -> str:
        return f"sqlite://{self.path}"

    def jdbc_url(self) -> str:
        return f"jdbc:sqlite:{self.path}?journal_mode=WAL&synchronous=FULL"

    def reset(self) -> None:
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()
        self.execute(TRADES.format(id="integer", price="text", value="text"))

    def execute(self, statements: str) -> None:
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(statements)

    def rows(self) -> Iterator[str]:
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            for row in connection.execute(f"select {COLUMNS} from trades order by id"):
                yield "|".join("" if value is None else str(value) for value in row)


@dataclass
class Postgres:
    address: str
    name: str = "PostgreSQL"

    def url(self) -> str:
        return self.address

    def jdbc_url(self) -> str:
        parts = urlsplit(self.address)
        return f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}?user={parts.username}&reWriteBatchedInserts=true"

    def psql(self, *statements: str) -> list[str]:
        flags = [flag for statement in statements for flag in ("-c", statement)]
        return ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.address, *flags]

    def reset(self) -> None:
        table = TRADES.format(id="bigint", price="numeric(18,4)", value="numeric(24,4)")
        fresh = "set client_min_messages = error; drop schema public cascade; create schema public"
        output(*self.psql(fresh, table, "checkpoint"))

    def execute(self, statements: str) -> None:
        output(*self.psql(statements))

    def rows(self) -> Iterator[str]:
        return iter(output(*self.psql(f"select {COLUMNS} from trades order by id")).splitlines())


@contextlib.contextmanager
def workplace() -> Iterator[tuple[Path, Sqlite, Postgres]]:
    """A folder and two databases, which are gone afterwards."""
    script = ROOT / "scripts" / "postgres"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cluster:
        address = output(script, "start", cluster).strip()
        try:
            yield Path(folder), Sqlite(Path(folder) / "bench.db"), Postgres(address)
        finally:
            output(script, "stop", cluster)
