"""`./dev soak [MINUTES]`: keeps one auxreeld busy, and fails if it grows or its books are wrong.

Every round does the same work. Between rounds only the residents are left, and what the daemon
holds then must be no more in the last quarter of the run than in the second.
"""

import argparse
import dataclasses
import resource
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import visitors
from clients import PATIENCE, expect_equal
from harness import Table
from residents import Emulated, Parent
from rig import Holdings, Rig

MIB = 1 << 20
ROUND_SECONDS = 10
MIN_ROUNDS = 4
LIMITS = f'subscriber_buffer = "256K"\nstall_timeout = "{visitors.STALL_TIMEOUT}s"\n'
# Free memory, the stacks of ended threads and the files of processes that have just exited are kept
# by amounts that vary. A leak of one descriptor a round is 60 in a run of twenty minutes.
SLACK = Holdings(memory=4 * MIB, descriptors=8, threads=0, mappings=8, children=0, segments=0)


def settle(rig: Rig) -> Holdings:
    """Waits until the visitors are gone and what the daemon holds is steady."""
    def alone() -> bool:
        status = rig.call("status")
        busy = [item for item in status["recordings"] if item["state"] not in ("waiting", "failed")]
        return len(busy) == 3 and bool(status["clients"] == 4)  # The residents, and this request.
    harness.wait_until(alone, "the visitors to be gone", PATIENCE)
    visitors.last(rig)
    harness.wait_until(alone, "the last visitor to be gone", PATIENCE)
    readings = []
    for _ in range(5):
        time.sleep(0.1)
        readings.append(dataclasses.asdict(rig.holdings()))
    return Holdings(**{what: min(reading[what] for reading in readings) for what in readings[0]})


def run_rounds(rig: Rig, daemon: subprocess.Popen[bytes], residents: list[Parent | Emulated],
               minutes: float) -> list[Holdings]:
    history: list[Holdings] = []
    start = time.monotonic()
    pool = ThreadPoolExecutor(32)
    for resident in residents:
        resident.begin(rig, pool)
    while time.monotonic() < start + 60 * minutes or len(history) < MIN_ROUNDS:
        jobs = [pool.submit(resident.work, rig, ROUND_SECONDS - 1) for resident in residents]
        jobs += [pool.submit(visit, rig) for visit in visitors.ALL]
        jobs.append(pool.submit(visitors.reload, rig, daemon))
        for job in jobs:
            job.result()
        history.append(now := settle(rig))
        print(f"{time.monotonic() - start:5.0f} s: {now.memory / MIB:6.1f} MiB, "
              f"{now.descriptors} descriptors, {now.threads} threads, {now.mappings} mappings",
              flush=True)
    for resident in residents:
        resident.finish(rig)
    return history


def judge(history: list[Holdings]) -> int:
    quarter = len(history) // 4
    table = Table("Held between rounds", "Second quarter", "Last quarter", "May grow by", "")
    for what, slack in dataclasses.asdict(SLACK).items():
        early, late = (statistics.median_low(getattr(holdings, what) for holdings in part)
                       for part in (history[quarter:2 * quarter], history[-quarter:]))
        cells = [f"{figure / MIB:.1f} MiB" if what == "memory" else str(figure)
                 for figure in (early, late, slack)]
        table.add(what, *cells, table.verdict(late <= early + slack))
    return table.show()


def show_books(rig: Rig) -> None:
    done = Table("Done", "Count")
    for what, count in sorted(rig.done.items()):
        done.add(what, f"{count:,}")
    done.show()
    stages = Table("Stage", "In", "Out", "Dropped")
    for stage, counts in rig.stages.items():
        stages.add(stage, *(f"{counts[key]:,}" for key in ("in", "out", "dropped")))
    stages.show()


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    minutes = parser.parse_args().minutes
    print(harness.hardware())
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        residents: list[Parent | Emulated] = [Parent(folder), Emulated(folder)]
        parts = [LIMITS, visitors.config(folder), *(resident.config() for resident in residents)]
        with harness.daemon("".join(map(textwrap.dedent, parts))) as (daemon, socket):
            rig = Rig(daemon.pid, socket)
            try:
                history = run_rounds(rig, daemon, residents, minutes)
            except Exception:
                log = socket.with_name("log").read_text().splitlines()
                print("The end of the daemon's log:", *log[-20:], sep="\n", file=sys.stderr)
                raise
            daemon.terminate()
            expect_equal("the daemon's exit", status=daemon.wait(PATIENCE), wanted=0)
    show_books(rig)
    verdict = judge(history)
    cpu = sum(harness.cpu_of(resource.getrusage(who))
              for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"\n{len(history)} rounds, on {cpu / (time.monotonic() - start):.2f} of a core: "
          + ("the daemon has grown" if verdict else "passed"))
    return verdict


if __name__ == "__main__":
    sys.exit(main())
