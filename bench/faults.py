"""What the soak does to a running job, and to the server and disks beneath it."""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, Database, MariaDb, Postgres, Sqlite, Workplace, output

TAKEOVER_SECONDS = 30


def small_disk(place: Workplace, megabytes: int) -> Path:
    folder = place.temporary()
    output("mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "soak", folder)
    place.callback(output, "umount", "--lazy", folder)
    return folder


class Site:
    """A database on one small disk, and output files on another."""

    def __init__(self, place: Workplace, kind: str, rng: random.Random) -> None:
        self.kind, self.rng, self.suffered = kind, rng, Counter[str]()
        self.home, self.files = small_disk(place, 1500), small_disk(place, 200)
        self.database: Database
        self.beside: Database
        """Another database on the same server and disk."""
        if kind == "sqlite":
            self.database, self.beside = Sqlite(self.home / "jobs.db"), Sqlite(self.home / "beside.db")
            return
        place.callback(self.server, "stop")
        url, connect = self.server("start"), Postgres if kind == "postgres" else MariaDb
        self.database, self.beside = connect(url), connect(url.rsplit("/", 1)[0] + "/beside")
        self.database.execute("create database beside")

    def server(self, verb: str) -> str:
        """Stopping one that has died by itself is no error."""
        command = [str(ROOT / "scripts" / self.kind), verb, str(self.home)]
        return output(*command).strip() if verb == "start" else subprocess.run(command, capture_output=True, text=True).stdout

    def connections(self, to: Database) -> list[str]:
        name = to.url().rsplit("/", 1)[1]
        if isinstance(self.database, Postgres):
            others = f"datname = '{name}' and backend_type = 'client backend' and pid <> pg_backend_pid()"
            return self.database.query(f"select pid from pg_stat_activity where {others}")
        if isinstance(self.database, MariaDb):
            return self.database.query(f"select id from information_schema.processlist where db = '{name}' and id <> connection_id()")
        return []

    def strike(self, process: subprocess.Popen[str], launch_rival: Callable[[], object]) -> None:
        faults: dict[str, Callable[[], object]] = {
            "kills": process.kill,
            "freezes": lambda: self.freeze(process, launch_rival),
            "full disks": lambda: self.fill(self.rng.choice([self.home, self.home, self.files])),
        }
        if self.kind != "sqlite":
            faults |= {"dropped connections": self.drop_connections, "server crashes": self.crash}
        name = self.rng.choice(list(faults))
        faults[name]()
        self.suffered[name] += 1

    def freeze(self, process: subprocess.Popen[str], launch_rival: Callable[[], object]) -> None:
        """Now and then for so long that the rival takes over, and the owner wakes up beside it."""
        process.send_signal(signal.SIGSTOP)
        time.sleep(TAKEOVER_SECONDS + 2 if self.rng.random() < 0.08 else 0)
        launch_rival()
        time.sleep(self.rng.uniform(0, 1.5))
        process.send_signal(signal.SIGCONT)

    def fill(self, disk: Path) -> None:
        with (disk / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
            free = os.statvfs(disk)
            os.posix_fallocate(filler.fileno(), 0, max(1, free.f_bavail * free.f_frsize - 20_000_000))
            filler.seek(0, os.SEEK_END)
            while filler.write(bytes(65536)):
                pass
        time.sleep(self.rng.uniform(0.2, 2))
        (disk / "filler").unlink()
        # A server whose log has had no room may have stopped, or be about to.
        if disk == self.home and self.kind != "sqlite" and not self.answers():
            self.crash()

    def answers(self) -> bool:
        time.sleep(1)
        with contextlib.suppress(SystemExit):
            self.database.execute("select 1")
            return True
        return False

    def drop_connections(self) -> None:
        for connection in self.connections(self.database) + self.connections(self.beside):
            if self.rng.random() < 0.7:
                # It may have closed since it was listed.
                with contextlib.suppress(SystemExit):
                    self.database.execute(f"select pg_terminate_backend({connection})" if self.kind == "postgres" else f"kill {connection}")

    def crash(self) -> None:
        self.server("stop")
        self.server("start")
