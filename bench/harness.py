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


def build(profile: str, package: str = "batch-examples", features: str = "") -> Path:
    """With BENCH_BUILD set to cargo's flags for all that the scripts need, they share one build."""
    selection = os.environ.get("BENCH_BUILD", "").split() or ["--package", package, "--features", features]
    subprocess.run(["cargo", "build", "--quiet", "--profile", profile, *selection], cwd=ROOT, check=True)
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

    def query(self, select: str) -> list[str]:
        """Each row, with `|` or a tab between its values."""

    def rows(self, table: str = "trades") -> Iterator[str]:
        """Each row by id, with `|` between its values."""


@dataclass
class Sqlite:
    path: Path
    name: str = "SQLite"

    def url(self) -> str:
        return f"sqlite://{self.path}"

    def jdbc_url(self) -> str:
        return f"jdbc:sqlite:{self.path}?journal_mode=WAL&synchronous=NORMAL"

    def reset(self) -> None:
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()
        self.execute(TRADES.format(id="integer", price="text", value="text"))

    def execute(self, statements: str) -> None:
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(statements)

    def query(self, select: str) -> list[str]:
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            return ["|".join("" if value is None else str(value) for value in row) for row in connection.execute(select)]

    def rows(self, table: str = "trades") -> Iterator[str]:
        return iter(self.query(f"select {COLUMNS} from {table} order by id"))


@dataclass
class Postgres:
    address: str
    name: str = "PostgreSQL"

    def url(self) -> str:
        return self.address

    def jdbc_url(self) -> str:
        parts = urlsplit(self.address)
        return f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}?user={parts.username}&reWriteBatchedInserts=true&options=-c%20synchronous_commit=off"

    def psql(self, *statements: str) -> list[str]:
        flags = [flag for statement in statements for flag in ("-c", statement)]
        return ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.address, *flags]

    def reset(self) -> None:
        table = TRADES.format(id="bigint", price="numeric(18,4)", value="numeric(24,4)")
        fresh = "set client_min_messages = error; drop schema public cascade; create schema public"
        output(*self.psql(fresh, table, "checkpoint"))

    def execute(self, statements: str) -> None:
        output(*self.psql(statements))

    def query(self, select: str) -> list[str]:
        return output(*self.psql(select)).splitlines()

    def rows(self, table: str = "trades") -> Iterator[str]:
        return iter(self.query(f"select {COLUMNS} from {table} order by id"))


@dataclass
class MariaDb:
    address: str
    name: str = "MariaDB"

    def url(self) -> str:
        return self.address

    def jdbc_url(self) -> str:
        parts = urlsplit(self.address)
        return f"jdbc:mariadb://{parts.hostname}:{parts.port}{parts.path}?user={parts.username}&useServerPrepStmts=true&useBulkStmts=true"

    def command(self, statements: str) -> list[str]:
        parts = urlsplit(self.address)
        login = [f"--host={parts.hostname}", f"--port={parts.port}", f"--user={parts.username}", "--default-character-set=utf8mb4"]
        return ["mariadb", "--no-defaults", *login, "--local-infile", "--batch", "--raw", "--skip-column-names", "--execute", statements, parts.path[1:]]

    def query(self, select: str) -> list[str]:
        return output(*self.command(select)).splitlines()

    def reset(self) -> None:
        table = TRADES.format(id="bigint", price="decimal(18,4)", value="decimal(24,4)")
        self.execute(f"drop database batch; create database batch; use batch; {table}")

    def execute(self, statements: str) -> None:
        output(*self.command(statements))

    def rows(self, table: str = "trades") -> Iterator[str]:
        values = COLUMNS.replace("note", "coalesce(note, '')")
        return iter(self.query(f"select concat_ws('|', {values}) from {table} order by id"))


class Workplace(contextlib.ExitStack):
    """A folder, and servers that start when they are first needed. All are gone afterwards."""

    def temporary(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, server: str) -> str:
        script, home = ROOT / "scripts" / server, self.temporary()
        self.callback(output, script, "stop", home)
        return output(script, "start", home).strip()

    @functools.cached_property
    def folder(self) -> Path:
        return self.temporary()

    @functools.cached_property
    def sqlite(self) -> Sqlite:
        return Sqlite(self.folder / "bench.db")

    @functools.cached_property
    def postgres(self) -> Postgres:
        return Postgres(self.start("postgres"))

    @functools.cached_property
    def mariadb(self) -> MariaDb:
        return MariaDb(self.start("mariadb"))

    @functools.cached_property
    def kafka(self) -> str:
        """The examples find it in the environment."""
        os.environ["KAFKA_BROKERS"] = self.start("kafka")
        return os.environ["KAFKA_BROKERS"]
