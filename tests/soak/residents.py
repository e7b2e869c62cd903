"""The recordings that run for the whole soak, each with one subscriber who hears all of it."""

import os
import shutil
import subprocess
import time
from concurrent.futures import Executor, Future
from pathlib import Path

from clients import PATIENCE, Broken, Tally, expect_equal
from harness import PROGRAMS
from rig import Rig

TICKER = PROGRAMS / "ticker"
BURST = 2000  # Calls of tick().


def listen(rig: Rig, pool: Executor, name: str, **view: object) -> Future[Tally]:
    connection = rig.connect()
    connection.ask("subscribe", recording=name, **view)

    def read() -> Tally:
        with connection:
            return Tally().read(connection)
    return pool.submit(read)


class Parent:
    """A shell that starts short-lived processes: sampled into files, and flight-recorded."""

    BATCHES = 20
    BATCH = 30

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      text=True, bufsize=1)
        self.forks = self.signals = self.programs = 0
        self.run("trap : USR1")

    def run(self, script: str) -> None:
        assert self.shell.stdin and self.shell.stdout
        self.shell.stdin.write(f"{script}\necho\n")
        if not self.shell.stdout.readline():
            raise Broken("the traced shell has died")

    def config(self) -> str:
        return f"""
            [recording.children]
            pid = {self.shell.pid}
            events = "page-faults:u"
            count = 20
            call_graph = "fp"
            max_disk = "1M"
            [recording.signals]
            pid = {self.shell.pid}
            when = ["signal:USR1", "slow_path@{PROGRAMS / 'watched'} > 1s"]
            keep = 3
            """

    def begin(self, rig: Rig, pool: Executor) -> None:
        rig.await_state("children", "running")
        expect_equal("signals", armed=rig.await_state("signals", "running")["armed"], wanted=True)
        self.samples = listen(rig, pool, "children", sideband=True)
        self.windows = listen(rig, pool, "signals")

    def work(self, rig: Rig, seconds: float) -> None:
        start = time.monotonic()
        for batch in range(self.BATCHES):
            time.sleep(max(0, start + seconds * batch / self.BATCHES - time.monotonic()))
            # As on a build server, some programs have never been seen before and soon are gone.
            self.programs += 1
            program = self.folder / f"program-{self.programs}"
            shutil.copy(TICKER, program)
            with program.open("ab") as file:
                file.write(bytes(self.programs % 4096))
            self.run(f"{program} 1\n" + f"{TICKER} 1; (:)\n" * (self.BATCH // 2 - 1) + "(:)")
            program.unlink()
            self.forks += self.BATCH
            rig.count("short-lived processes", self.BATCH)
        self.run("kill -USR1 $$")
        self.signals += 1

    def finish(self, rig: Rig) -> None:
        self.shell.communicate("exit\n", PATIENCE)
        tally = self.samples.result()
        status = rig.balance("children", "ended", tally)
        expect_equal("children", samples=status["samples"],
                     received_or_told=tally.samples + tally.lost["slow-client"])
        # The task state tells of the shell, and again of all who live after a loss.
        if tally.types["gap"] == 0:
            expect_equal("children", started=self.forks + 1, exits=tally.types["exit"])
        rig.count("exits that reached a subscriber", tally.types["exit"])
        kept = sum(path.stat().st_size for path in rig.socket.parent.glob("state/children/*"))
        if not 0 < kept <= 1 << 20:
            raise Broken(f"the files of children hold {kept} bytes")

        tally = self.windows.result()
        triggers = rig.balance("signals", "ended", tally)["triggers"]
        expect_equal("signals", sent=self.signals, fired=triggers["fired"],
                     snapshots=triggers["snapshots"], announced=tally.types["trigger"])
        rig.count("triggers", self.signals)


class Emulated:
    """One program under the emulator, whose calls are known in number."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "gate"
        os.mkfifo(self.path)
        self.gate = os.open(self.path, os.O_RDWR)
        self.bursts = 0

    def config(self) -> str:
        return f"""
            [recording.ticks]
            emulate = ["{TICKER}", "{BURST}", "{self.path}"]
            itrace = "cre"
            start = "on-subscribe"
            """

    def begin(self, rig: Rig, pool: Executor) -> None:
        self.calls = listen(rig, pool, "ticks", symbol="tick")

    def work(self, rig: Rig, seconds: float) -> None:
        for _ in range(5):
            os.write(self.gate, b".")
            self.bursts += 1
            time.sleep(seconds / 6)

    def finish(self, rig: Rig) -> None:
        os.close(self.gate)
        tally = self.calls.result()
        rig.balance("ticks", "waiting", tally)
        expect_equal("ticks", calls_and_returns=2 * BURST * self.bursts, received=tally.samples)
