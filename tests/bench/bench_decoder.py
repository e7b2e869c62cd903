"""The decoder beside perf and libipt, as whole processes on the same traces of real programs."""

import argparse
import functools
import hashlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness
from traces import JOBS, Trace, reencoded, trace_of, whole_system

REPEATS = 3  # Of our runs and libipt's. perf's take minutes, and are made once.
GROWN = ("cc1", "sqlite3")  # The most code and the densest trace are also traced ten times as long.
SOCKET_BUFFER = 1 << 18

# Sends argv[1] bytes to its standard output.
BARE_SENDER = f"""
import os, sys
left, data = int(sys.argv[1]), memoryview(bytes({SOCKET_BUFFER}))
while left:
    left -= os.write(1, data[:left])
"""


def decode(path: Path, letters: str, form: str = "perf", jobs: int = 1) -> list[str | Path]:
    return [harness.AUXREEL, "decode", path, f"--itrace={letters}", "--format", form, f"-j{jobs}"]


@functools.cache
def ours(path: Path, letters: str, form: str = "perf", jobs: int = 1) -> harness.Cost:
    return harness.measure(decode(path, letters, form, jobs), REPEATS)


def perf(*arguments: str | Path) -> float:
    return harness.measure(["perf", *arguments]).cpu


@functools.cache
def libipt(trace: Trace) -> float:
    return harness.measure([harness.TOOLS / "libipt_blocks", trace.path], REPEATS).cpu


def output_hash(command: harness.Command) -> str:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        digest = hashlib.sha1()
        while block := process.stdout.read(1 << 20):
            digest.update(block)
    if process.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))}: status {process.returncode}")
    return digest.hexdigest()


def check(trace: Trace) -> None:
    """Speed counts only for output that is right."""
    with subprocess.Popen(decode(trace.path, "b"), stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as process:
        found = subprocess.check_output(
            [harness.TOOLS / "path_digest"], stdin=process.stdout, text=True)
    if process.returncode != 0 or found != trace.true_path:
        sys.exit(f"{trace.path}: we decode\n{found}but the true path is\n{trace.true_path}")
    if len({output_hash(decode(trace.path, "cr", jobs=jobs)) for jobs in (1, 2)}) != 1:
        sys.exit(f"{trace.path}: -j 1 and -j 2 give different output")


def check_against_walker(path: Path, letters: str, ipc: bool = False) -> None:
    """For what the true path does not tell: samples, cycles, and a trace from the guest."""
    command = [*decode(path, letters, "text"), "--ipc"] if ipc else decode(path, letters)
    plain: harness.Command = [
        harness.TOOLS / "plain_decode", path, letters, "ipc" if ipc else "perf"]
    if output_hash(command) != output_hash(plain):
        sys.exit(f"{path}: --itrace={letters} differs from the plain walker's output")


def long_tnt_seconds(trace: Trace) -> tuple[float, float]:
    check(reencoded(trace))
    return ours(reencoded(trace).path, "cr").cpu, ours(trace.path, "cr").cpu


def branch_stack_seconds(trace: Trace) -> tuple[float, float]:
    check_against_walker(trace.path, "i1000il")
    return (ours(trace.path, "i1000il").cpu,
            perf("inject", "--itrace=i1000il", "--strip", "-i", trace.path, "-o", "/dev/null"))


def ipc_seconds(trace: Trace) -> tuple[float, float]:
    check_against_walker(trace.path, "cr", ipc=True)
    return (harness.measure([*decode(trace.path, "cr", "text"), "--ipc"], REPEATS).cpu,
            ours(trace.path, "cr", "text").cpu)


def receive_all(connection: socket.socket) -> int:
    buffer, total = bytearray(SOCKET_BUFFER), 0
    while count := connection.recv_into(buffer):
        total += count
    return total


def subscribe(trace: Trace) -> tuple[int, float]:
    """The bytes that a subscriber to a replay of the trace gets, and the seconds that it takes."""
    config = f'[recording.r]\nreplay = "{trace.path}"\nitrace = "b"\nstart = "on-subscribe"\n'
    request = {"version": 1, "method": "subscribe",
               "parameters": {"recording": "r", "format": "perf"}}
    with harness.daemon(config) as (_, path), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        start = time.perf_counter()
        connection.sendall(json.dumps(request).encode() + b"\n")
        size = receive_all(connection)
        seconds = time.perf_counter() - start
    branches = sum(int(line.split()[1]) for line in trace.true_path.splitlines())
    if size < branches * 48:
        sys.exit(f"{trace.path}: {size} bytes cannot hold all {branches} branches")
    return size, seconds


def bare_copy(size: int) -> float:
    near, far = socket.socketpair()
    sender = [sys.executable, "-c", BARE_SENDER, str(size)]
    with near, subprocess.Popen(sender, stdout=far.fileno()):
        far.close()
        near.recv(1)  # The sender's start is no part of the copy.
        start = time.perf_counter()
        receive_all(near)
        return time.perf_counter() - start


def socket_seconds(trace: Trace) -> tuple[float, float]:
    size, seconds = min((subscribe(trace) for _ in range(REPEATS)), key=lambda run: run[1])
    return seconds, min(bare_copy(size) for _ in range(REPEATS))


@dataclass(frozen=True)
class Comparison:
    title: str
    seconds: Callable[[Trace], tuple[float, float]]  # Ours and the other side's.
    target: float  # For the geometric mean of their ratio.
    floor: float = 0  # For each program's.
    terms: str = ""
    longer: int = 1  # How many times the usual size its traces have.


COMPARISONS = {
    "inject": Comparison("b, perf format / perf inject --strip", lambda t: (
        ours(t.path, "b").cpu,
        perf("inject", "--itrace=b", "--strip", "-i", t.path, "-o", "/dev/null")), 100),
    "libipt": Comparison("cr, perf format / libipt blocks", lambda t: (
        ours(t.path, "cr").cpu, libipt(t)), 20, floor=6),
    "period": Comparison("i1000000i / perf script", lambda t: (
        ours(t.path, "i1000000i", "text").cpu,
        perf("script", "--itrace=i1000000i", "-i", t.path)), 20),
    "text": Comparison("b, text / perf script", lambda t: (
        ours(t.path, "b", "text").cpu, perf("script", "--itrace=b", "-i", t.path)), 25),
    "cyc": Comparison("cr with CYC / libipt blocks", lambda t: (
        ours(t.path, "cr").cpu, libipt(t)), 10, terms="cyc"),
    "long": Comparison("cr, long TNTs and deferred TIPs / short TNTs", long_tnt_seconds, 0.67),
    "stacks": Comparison("i1000il / perf inject --strip", branch_stack_seconds, 12),
    "ipc": Comparison("cr as text, with --ipc / without", ipc_seconds, 0.67),
    "jobs": Comparison("cr, -j 2 / -j 1, wall time, ten times the trace", lambda t: (
        ours(t.path, "cr", jobs=2).wall, ours(t.path, "cr").wall), 1.7, longer=10),
    "socket": Comparison("b to a subscriber / bare socket copy", socket_seconds, 0.5),
}


def compare(rows: list[str], programs: list[str], megabytes: float) -> int:
    table = harness.Table("Times as fast", *programs, "Geometric mean", "Target", "")
    for row in (COMPARISONS[name] for name in rows if name in COMPARISONS):
        ratios = []
        for program in programs:
            we, they = row.seconds(trace_of(program, megabytes * row.longer, row.terms))
            print(f"{row.title}, {program}: {we:.3f} s / {they:.3f} s", flush=True)
            ratios.append(they / we)
        mean = statistics.geometric_mean(ratios)
        table.add(row.title, *(f"{ratio:.2f}" for ratio in [*ratios, mean]),
                  f"{row.target:g}" + (f", none under {row.floor:g}" if row.floor else ""),
                  table.verdict(mean >= row.target and min(ratios) >= row.floor))
    return table.show()


def cores(programs: list[str], megabytes: float) -> int:
    table = harness.Table("Program", "Trace, MB", "Written natively, MB/s", "cr, MB/s", "b, MB/s",
                          "Decoding cores for a traced core, cr", "b")
    for program in programs:
        trace = trace_of(program, megabytes)
        with tempfile.TemporaryDirectory() as folder:
            native = harness.measure(trace.command(program, Path(folder)), REPEATS).cpu
        seconds = [ours(trace.path, letters).cpu for letters in ("cr", "b")]
        table.add(program, f"{trace.size / 1e6:.1f}",
                  *(f"{trace.size / 1e6 / each:.0f}" for each in [native, *seconds]),
                  *(f"{each / native:.1f}" for each in seconds))
    return table.show()


def growth(programs: list[str], megabytes: float) -> int:
    table = harness.Table("Longer trace, cr", "Size", "Time", "Peak memory, MB", "Target", "")
    for program in (name for name in programs if name in GROWN):
        short, long = trace_of(program, megabytes), trace_of(program, megabytes * 10)
        before, after = ours(short.path, "cr"), ours(long.path, "cr")
        longer, slower = long.size / short.size, after.cpu / before.cpu
        table.add(program, f"{longer:.1f} times", f"{slower:.1f} times",
                  f"{before.peak_bytes / 1e6:.0f} to {after.peak_bytes / 1e6:.0f}",
                  "time 1.1 times size; memory +20%, under 256",
                  table.verdict(slower <= 1.1 * longer
                                and after.peak_bytes <= min(1.2 * before.peak_bytes, 256e6)))
    return table.show()


def many_cpus(programs: list[str], megabytes: float) -> int:
    table = harness.Table("64 CPUs and 1,000 threads, cr", "Rate, of one stream's", "Target", "")
    for program in programs:
        trace = trace_of(program, megabytes)
        with tempfile.TemporaryDirectory() as folder:
            seconds = []
            for cpus, threads in (("1", "1"), ("64", "1000")):
                path = Path(folder) / f"{cpus}.data"
                subprocess.run([harness.TOOLS / "spread_trace", trace.path, path, cpus, threads],
                               check=True)
                seconds.append(ours(path, "cr").cpu)
        share = seconds[0] / seconds[1]
        table.add(program, f"{share:.2f}", "0.5", table.verdict(share >= 0.5))
    return table.show()


def system(_programs: list[str], _megabytes: float) -> int:
    path = whole_system()
    check_against_walker(path, "cr")
    table = harness.Table("Whole system, cr", "Times as fast as perf script", "Target", "")
    they = perf("script", "--itrace=cr", "-i", path)
    for form in ("perf", "text"):
        we = ours(path, "cr", form).cpu
        print(f"whole system, {form}: {we:.3f} s / {they:.3f} s", flush=True)
        table.add(f"{form} format", f"{they / we:.1f}", "35", table.verdict(they / we >= 35))
    return table.show()


TABLES = {"system": system, "cores": cores, "cpus": many_cpus, "growth": growth}


def main() -> int:
    rows = [*COMPARISONS, *TABLES]
    parser = argparse.ArgumentParser(prog="./dev bench decoder", description=__doc__)
    parser.add_argument("--megabytes", type=float, default=20, help="the least size of a trace")
    parser.add_argument("--programs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--traces-only", action="store_true", help="make the traces and stop")
    options = parser.parse_args()
    programs, megabytes = options.programs, options.megabytes

    for program in programs:
        traces = [trace_of(program, megabytes)]
        if "cyc" in options.rows:
            traces.append(trace_of(program, megabytes, "cyc"))
        if "jobs" in options.rows or ("growth" in options.rows and program in GROWN):
            traces.append(trace_of(program, megabytes * 10))
        for trace in [] if options.traces_only else traces:
            check(trace)
            print(f"{trace.path.name}: equal to the true path, and the same for any -j", flush=True)
    if options.traces_only:
        return 0
    statuses = [compare(options.rows, programs, megabytes)]
    statuses += [TABLES[name](programs, megabytes) for name in options.rows if name in TABLES]
    return max(statuses)
