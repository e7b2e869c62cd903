"""The daemon under test, and the books that are kept on it."""

import contextlib
import os
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
from clients import PATIENCE, Connection, Tally, expect_equal


@dataclass(frozen=True)
class Holdings:
    """What the daemon and its workers hold together, as the kernel sees it."""

    memory: int  # Resident and its own: neither mapped files nor the kernel's rings.
    descriptors: int
    threads: int
    mappings: int
    children: int
    segments: int  # Of the memory that the daemon shares with workers.


class Rig:
    """Thread-safe."""

    def __init__(self, pid: int, socket: Path) -> None:
        self.pid = pid
        self.socket = socket
        self.done: Counter[str] = Counter()
        self.stages: dict[str, Counter[str]] = {}
        self.lock = threading.Lock()

    def count(self, what: str, number: int = 1) -> None:
        with self.lock:
            self.done[what] += number

    def connect(self) -> Connection:
        self.count("connections")
        return Connection(self.socket)

    def call(self, method: str, **parameters: object) -> Any:
        with Connection(self.socket) as connection:
            return connection.ask(method, **parameters)

    def status_of(self, name: str) -> Any:
        return next(item for item in self.call("status")["recordings"] if item["name"] == name)

    def await_state(self, name: str, state: str) -> Any:
        harness.wait_until(lambda: bool(self.status_of(name)["state"] == state),
                           f"{name} to be {state}", PATIENCE)
        return self.status_of(name)

    def balance(self, name: str, state: str, *audience: Tally) -> Any:
        """Checks the books of a recording that ends, against all who heard it from its start.

        The daemon's own sums prove little, so each stage is also held to its neighbours.
        """
        status = self.await_state(name, state)
        stages = status["stages"]
        for stage, counts in stages.items():
            expect_equal(f"{name}, {stage}", came_in=counts["in"],
                         out_and_dropped=counts["out"] + counts["dropped"])
            with self.lock:
                self.stages.setdefault(f"{stage} ({counts['unit']})", Counter()).update(
                    {key: counts[key] for key in ("in", "out", "dropped")})
        if "files" in stages:
            expect_equal(name, samples=status["samples"], into_files=stages["files"]["in"])
        expect_equal(name, delivered=stages["deliver"]["out"],
                     received=sum(tally.samples for tally in audience))
        expect_equal(name, undelivered=stages["deliver"]["dropped"],
                     told=sum(tally.lost["slow-client"] for tally in audience))
        for tally in audience:
            if tally.lost_no_chunk:
                expect_equal(name, trace_shed=stages["decode"]["dropped"], told=tally.lost_bytes)
        return status

    def holdings(self) -> Holdings:
        total: Counter[str] = Counter()
        for pid in self.pid, *harness.workers_of(self.pid):
            with contextlib.suppress(OSError, KeyError):  # A worker may end meanwhile.
                total.update(holdings_of(pid))
        daemon = Path(f"/proc/{self.pid}")
        children = sum(len(path.read_text().split()) for path in daemon.glob("task/*/children"))
        return Holdings(**total, children=children,
                        segments=(daemon / "maps").read_text().count("/SYSV"))


def holdings_of(pid: int) -> dict[str, int]:
    proc = Path(f"/proc/{pid}")
    fields = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    return {"memory": int(fields["RssAnon"].split()[0]) * 1024,
            "descriptors": len(os.listdir(proc / "fd")),
            "threads": int(fields["Threads"]),
            "mappings": (proc / "maps").read_text().count("\n")}
