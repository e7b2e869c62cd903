"""What the daemon costs its host, and how fresh its streams are.

The option `--overload SECONDS` sets the length of the overload run. Two minutes is the full one.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import harness
from harness import AUXREEL, PROGRAMS, Table

TICKER = PROGRAMS / "ticker"
MB = 1e6
MIB = 1 << 20


@contextlib.contextmanager
def request(path: Path, method: str, **parameters: object) -> Iterator[tuple[Any, BinaryIO]]:
    """Gives the reply's parameters, and the rest of the connection."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        line = json.dumps({"version": 1, "method": method, "parameters": parameters})
        connection.sendall(line.encode() + b"\n")
        with connection.makefile("rb") as stream:
            reply = json.loads(stream.readline())
            if "error" in reply:
                raise RuntimeError(reply["message"])
            yield reply["parameters"], stream


def status(path: Path) -> Any:
    with request(path, "status") as (parameters, _):
        return parameters


def memory(pid: int, field: str, file: str = "status") -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@contextlib.contextmanager
def busy_program() -> Iterator[int]:
    with harness.background([TICKER, "0"], Path("/dev/null")) as process:
        yield process.pid


def counting(limit: int) -> list[str]:
    return ["sqlite3", ":memory:", "with recursive n(i) as (select 1 union all select i + 1 from n "
            f"where i < {limit}) select sum(i) from n"]


def idle(table: Table) -> None:
    seconds = 5
    with harness.daemon("") as (daemon, _):
        time.sleep(0.5)
        before = harness.cpu_so_far(daemon.pid)
        time.sleep(seconds)
        share = 100 * (harness.cpu_so_far(daemon.pid) - before) / seconds
        resident = memory(daemon.pid, "VmRSS") / MB
    table.add("idle: resident", f"{resident:.1f} MB", "under 20", table.verdict(resident < 20))
    table.add("idle: CPU", f"{share:.4f}% of a core", "under 0.1", table.verdict(share < 0.1))


def idle_recordings(table: Table) -> None:
    """What each adds to the daemon's own memory, with its worker's and the kernel's rings."""
    count = 8
    with harness.background(["sleep", "600"], Path("/dev/null")) as target, \
            harness.daemon("") as (daemon, path):
        before = own_memory(daemon.pid)
        for i in range(count):
            with request(path, "start", recording=f"r{i}", pid=target.pid, events=["cpu-clock:u"]):
                pass
        time.sleep(1)
        workers = harness.workers_of(daemon.pid)
        each = (sum(map(own_memory, [daemon.pid, *workers])) - before) / count / MB
    table.add("each idle recording: memory of its own", f"{each:.1f} MB", "under 10",
              table.verdict(len(workers) == count and each < 10))


def own_memory(pid: int) -> int:
    """Without the pages of files that others map too."""
    private = sum(memory(pid, f"Private_{kind}", "smaps_rollup") for kind in ("Clean", "Dirty"))
    return private + memory(pid, "RssShmem") + memory(pid, "VmPTE")


def trace_for(seconds: float, settings: str) -> tuple[Any, int, int]:
    """Streams an emulated program. Gives the status, the peak memory and the bytes in gaps.

    The peak is the daemon's and its worker's added up, so the pages that they share count twice.
    """
    config = f'{settings}\n[recording.busy]\nemulate = {json.dumps(counting(10**12))}\n' \
             f'itrace = "cre"\nstart = "on-subscribe"\nduration = "{seconds}s"\n'
    with harness.daemon(config) as (daemon, path):
        # The filter passes no branch, so that the decoder and not this reader sets the pace.
        with request(path, "subscribe", recording="busy", symbol="main") as (_, stream):
            [worker] = harness.workers_of(daemon.pid)
            reported = worker_peak = 0
            for event in map(json.loads, stream):
                reported += event.get("bytes", 0) if event.get("cause") == "overload" else 0
                with contextlib.suppress(OSError, StopIteration):  # It ends before its stream.
                    worker_peak = memory(worker, "VmHWM")
        harness.wait_until(lambda: str(status(path)["recordings"][0]["state"]) == "waiting",
                           "the end")
        return status(path), memory(daemon.pid, "VmHWM") + worker_peak, reported


def overload(table: Table, seconds: float) -> None:
    uncapped, _, _ = trace_for(3, "")
    cores, cap = uncapped["decode_cpu_seconds"] / 3 / 10, 64 * MIB
    capped, peak, reported = trace_for(seconds, f"max_memory = {cap}\nmax_decode_cpu = {cores:.6f}")
    stages = capped["recordings"][0]["stages"]
    drain, decode = stages["drain"], stages["decode"]
    name = f"overload for {seconds:.0f} s"
    table.add(f"{name}: trace in / decoded", f"{decode['in'] / max(decode['out'], 1):.1f} times",
              "about 10", table.verdict(decode["in"] > 5 * decode["out"] > 0))
    table.add(f"{name}: peak resident", f"{peak / MIB:.0f} MiB", f"under {cap // MIB}",
              table.verdict(peak < cap))
    lost = drain["dropped"] + capped["recordings"][0]["gaps"]["aux-full"]
    table.add(f"{name}: lost in the drain", f"{lost} of {drain['in'] / MB:.0f} MB", "0",
              table.verdict(lost == 0))
    table.add(f"{name}: shed and not reported", f"{decode['dropped'] - reported} bytes", "0",
              table.verdict(decode["dropped"] == reported))


def beside_perf(table: Table) -> None:
    seconds = 5
    with busy_program() as pid, tempfile.TemporaryDirectory() as folder:
        what = ["-e", "cpu-clock:u", "-F", "20000", "-g", "-p", str(pid)]
        timed = [*what, "--duration", f"{seconds}s"]
        perf = harness.measure(["perf", "record", *what, "-o", f"{folder}/perf.data",
                                "--", "sleep", str(seconds)]).cpu
        capture = harness.measure([AUXREEL, "capture", *timed, "-o", f"{folder}/ours.data"]).cpu
        with harness.daemon("") as (daemon, path):
            before = total_cpu(daemon.pid)
            harness.measure([AUXREEL, "stream", "--socket", path, *timed, "--format", "perf"])
            harness.wait_until(lambda: not harness.workers_of(daemon.pid), "the worker's end")
            served = total_cpu(daemon.pid) - before
    for name, cpu in ("capture", capture), ("the daemon, to a subscriber", served):
        table.add(f"20,000 call chains a second for {seconds} s: {name}",
                  f"{cpu * 1e3:.0f} ms of CPU", f"perf record's {perf * 1e3:.0f}",
                  table.verdict(cpu <= perf))


def total_cpu(pid: int) -> float:
    """With the threads and the children that have exited. The children's time is in ticks."""
    process_cpu_clock = (~pid << 3) | 2
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(process_cpu_clock) + children


def latency(table: Table) -> None:
    with busy_program() as pid, harness.daemon("") as (_, path):
        with request(path, "record", pid=pid, events=["cpu-clock:u"], freq=1000,
                     duration="5s") as (_, stream):
            ages = [(time.monotonic_ns() - int(event["time"])) / 1e6
                    for event in map(json.loads, stream) if event["type"] == "sample"]
    worst = harness.percentile(ages, 99)
    table.add("from a sample to its subscriber, 99th percentile",
              f"{worst:.1f} ms (median {harness.percentile(ages, 50):.1f})", "under 20",
              table.verdict(0 < worst < 20))


def drain(connection: socket.socket) -> tuple[int, float]:
    """Reads to the end. Gives the bytes and the seconds."""
    start, total, buffer = time.perf_counter(), 0, bytearray(MIB)
    while count := connection.recv_into(buffer):
        total += count
    return total, time.perf_counter() - start


def replay_rate(table: Table) -> None:
    with tempfile.TemporaryDirectory() as folder:
        harness.measure([AUXREEL, "capture", "--emulate", "-o", f"{folder}/trace.data", "--",
                         *counting(40000)])
        config = f'[recording.r]\nreplay = "{folder}/trace.data"\nitrace = "b"\n'
        with harness.daemon(config) as (_, path):
            runs = []
            for _ in range(3):
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(str(path))
                    connection.sendall(b'{"version":1,"method":"subscribe",'
                                       b'"parameters":{"recording":"r","format":"perf"}}\n')
                    runs.append(drain(connection))
    size, seconds = min(runs, key=lambda run: run[1])

    bare = []
    for _ in range(3):
        ours, theirs = socket.socketpair()
        with ours, subprocess.Popen(["dd", "if=/dev/zero", "bs=256K", f"count={size >> 18}",
                                     "status=none"], stdout=theirs.fileno()):
            theirs.close()
            bare.append(drain(ours)[1])
    table.add(f"a replay of {size / MB:.0f} MB to one subscriber",
              f"{size / seconds / MB:.0f} MB/s, {min(bare) / seconds:.2f} of a bare copy",
              "0.5 or more", table.verdict(min(bare) / seconds >= 0.5))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overload", type=float, default=120, metavar="SECONDS")
    seconds = parser.parse_args().overload
    table = Table("What", "Measured", "Target", "")
    idle(table)
    idle_recordings(table)
    latency(table)
    beside_perf(table)
    replay_rate(table)
    overload(table, seconds)
    return table.show()
