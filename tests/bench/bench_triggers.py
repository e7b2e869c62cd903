"""What a flight recorder costs: for each watched call, until the freeze, and while it is armed.

With --calls, only the first.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import harness

WATCHED = harness.PROGRAMS / "watched"
CALLS = 100_000
REDIS_CALLS = 160_000
REDIS_ROUNDS = 3
FREEZES = 150
ARMED_SECONDS = 12  # Longer than the window takes to fill.
MEASURED_SECONDS = 5


@contextlib.contextmanager
def program(*steps: str) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """The watched program and a folder. It starts on its steps when the folder has a file `go`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with harness.background([WATCHED, f"wait={folder}/go", *steps], folder / "out") as process:
            maps = Path(f"/proc/{process.pid}/maps")
            harness.wait_until(lambda: "libc.so" in maps.read_text(), "the program")
            yield process, folder


@contextlib.contextmanager
def watching(pid: int, folder: Path, when: str,
             *options: str) -> Iterator[subprocess.Popen[bytes]]:
    log = folder / "log"
    command = [str(harness.AUXREEL), "watch", "-p", str(pid), "-o", f"{folder}/snapshots",
               "--when", when, *options]
    with harness.background(command, log) as watch:
        harness.wait_until(lambda: "armed" in log.read_text(), "the probes")
        (folder / "go").touch()
        yield watch


def nanoseconds_a_call(when: str) -> int:
    with program(f"cost={CALLS}") as (process, folder):
        with watching(process.pid, folder, when):
            process.wait()
        return int((folder / "out").read_text().split()[0])


def redis_microseconds(when: str) -> float:
    """The server's own CPU time for a GET. Pipelined, so that the network is little of it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        socket = folder / "socket"
        command = ["redis-server", "--port", "0", "--unixsocket", str(socket), "--save", "",
                   "--dir", name]
        with harness.background(command, folder / "out") as server:
            harness.wait_until(socket.exists, "redis-server")
            with watching(server.pid, folder, when):
                before = harness.cpu_so_far(server.pid)
                subprocess.run(["redis-benchmark", "-s", socket, "-t", "get", "-P", "16", "-c", "4",
                                "-n", str(REDIS_CALLS)], check=True, stdout=subprocess.DEVNULL)
                return (harness.cpu_so_far(server.pid) - before) / REDIS_CALLS * 1e6


def add_call_costs(table: harness.Table) -> None:
    added = nanoseconds_a_call("handle_request > 1s") - nanoseconds_a_call("manual")
    table.add("Added to each watched call, in a tight loop", f"{added / 1e3:.1f} µs", "", "")
    # The first ends in a return, and the second in a tail call.
    for function in ["processCommand", "getCommand"]:
        costs = [redis_microseconds(f"{function} > 1s") - redis_microseconds("manual")
                 for _ in range(REDIS_ROUNDS)]
        table.add(f"Added to each call of redis-server's {function}",
                  f"{harness.percentile(costs, 50):.1f} µs", "", "")


def freeze_times() -> list[float]:
    """In microseconds, for triggers that come while the recorder has nothing else to do."""
    with program(*["sleep=200", "pace=1"] * FREEZES) as (process, folder):
        with watching(process.pid, folder, "call:handle_request", "--keep", "1000") as watch:
            watch.wait()
        times = []
        for path in (folder / "snapshots").iterdir():
            lines = subprocess.check_output([harness.AUXREEL, "decode", path, "--format", "jsonl"],
                                            stderr=subprocess.DEVNULL).splitlines()
            times.append(json.loads(lines[0])["freeze_ns"] / 1e3)
    return times


def armed_cpu(steps: list[str]) -> float:
    """The daemon's share of a core, in percent, while no trigger fires."""
    with program(*steps) as (process, folder), harness.daemon(
            f'[recording.r]\npid = {process.pid}\nwhen = "slow_path > 5ms"') as (daemon, socket):
        status = [str(harness.AUXREEL), "status", "--socket", str(socket)]
        harness.wait_until(lambda: b"armed" in subprocess.check_output(status), "the probes")
        (folder / "go").touch()
        time.sleep(ARMED_SECONDS - MEASURED_SECONDS)
        pids = [daemon.pid, *harness.workers_of(daemon.pid)]
        before = sum(map(harness.cpu_so_far, pids))
        time.sleep(MEASURED_SECONDS)
        return (sum(map(harness.cpu_so_far, pids)) - before) / MEASURED_SECONDS * 100


def storm() -> tuple[str, float]:
    with program("pace=50000") as (process, folder):
        with watching(process.pid, folder, "call:handle_request", "--max-disk", "20M") as watch:
            peak = os.wait4(watch.pid, 0)[2].ru_maxrss
        disk = sum(path.stat().st_size for path in (folder / "snapshots").iterdir())
    return f"{peak / 1024:.0f} MiB of memory, {disk / 2**20:.1f} MiB of disk", disk / 2**20


def main() -> int:
    if os.geteuid() != 0:  # Triggers need root.
        return subprocess.run(["sudo", sys.executable, "-B", __file__, *sys.argv[1:]]).returncode
    table = harness.Table("Flight recorder", "Measured", "Target", "")
    add_call_costs(table)
    if "--calls" in sys.argv:
        return table.show()
    times = freeze_times()
    table.add(f"Trigger to freeze, median of {len(times)}",
              f"{harness.percentile(times, 50):.0f} µs", "", "")
    worst = harness.percentile(times, 99)
    table.add("Trigger to freeze, 99th percentile", f"{worst:.0f} µs", "1,000 µs",
              table.verdict(worst < 1000))
    for title, steps in [("an idle target", ["sleep=100000"]),
                         ("a busy target", ["cost=4000000000"] * 100)]:
        share = armed_cpu(steps)
        table.add(f"Armed daemon's CPU, {title}", f"{share:.2f}%", "1%", table.verdict(share < 1))
    used, disk = storm()
    table.add("10,000 triggers a second", used, "20 MiB of disk", table.verdict(disk <= 20))
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
