"""The views beside libipt and perf, as whole processes on the same traces of real programs."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
from traces import JOBS, Trace, reencoded, trace_of, whole_system

REPEATS = 3
GROWN = ("cc1", "sqlite3")  # The most code and the densest trace are also traced ten times as long.
LEAST_CALLS = 100  # Of the function that is watched.

COUNTS = ("report", "--cost", "instructions", "--no-children")
REPORT = ("report",)
PPROF = ("export", "--format", "pprof")

View = tuple[str, ...]


def command(path: Path, view: View, jobs: int = 1) -> list[str | Path]:
    return [harness.AUXREEL, *view, path, f"-j{jobs}"]


@functools.cache
def ours(path: Path, view: View, jobs: int = 1) -> harness.Cost:
    return harness.measure(command(path, view, jobs), REPEATS)


@functools.cache
def libipt(path: Path) -> float:
    return harness.measure([harness.TOOLS / "libipt_blocks", path], REPEATS).cpu


def output(words: harness.Command) -> bytes:
    return subprocess.check_output(words, stderr=subprocess.DEVNULL)


def as_json(path: Path, view: View, jobs: int = 1) -> Any:
    return json.loads(output(command(path, (*view, "--format", "json"), jobs)))


@functools.cache
def watched(path: Path) -> str:
    """The dearest function to watch: of those that are called often, the one that runs longest."""
    rows = as_json(path, REPORT)["events"][0]["functions"]
    return str(next(row["name"] for row in rows if row["calls"] >= LEAST_CALLS))


def check(trace: Trace) -> None:
    """Speed counts only for output that is right."""
    path, function = trace.path, watched(trace.path)

    def expect(what: str, found: object, expected: object) -> None:
        if found != expected:
            sys.exit(f"{path}: {what}")

    def careful(*words: str) -> bytes:
        return output([harness.TOOLS / "careful_view", path, *words])

    for view, words, keys in (
            (COUNTS, ("counts", "instructions"), ["events"]),
            (REPORT, ("report", "cpu"), ["events"]),
            (("latency", "--func", function), ("latency", function),
             ["calls", "histogram", "total_ns", "callees"]),
            (("explain", "--func", function), ("explain", function), ["calls", "cause"])):
        found, expected = as_json(path, view), json.loads(careful(*words))
        for key in keys:
            expect(f"'{key}' of {words[0]} is not as on the careful path",
                   found.get(key), expected.get(key))
        expect(f"-j 1 and -j 2 give different {words[0]}", as_json(path, view, 2), found)
    expect("the call tree is not as on the careful path",
           output(command(path, ("export", "--format", "folded"))), careful("folded", "cpu"))
    instructions = int(output([harness.TOOLS / "libipt_blocks", path]))
    for view in (COUNTS, COUNTS[:-1]):
        expect("libipt counts other instructions", as_json(path, view)["events"][0]["total"],
               instructions)


def against_libipt(view: View) -> Callable[[Trace], tuple[float, float]]:
    def seconds(trace: Trace) -> tuple[float, float]:
        function = (watched(trace.path),) if view[-1] == "--func" else ()
        return ours(trace.path, view + function).cpu, libipt(trace.path)
    return seconds


def in_long_tnts(trace: Trace) -> tuple[float, float]:
    long = reencoded(trace).path
    view = COUNTS[:-1]
    if as_json(long, view)["events"] != as_json(trace.path, view)["events"]:
        sys.exit(f"{long}: the report is not that of {trace.path}")
    return ours(long, REPORT).cpu, ours(trace.path, REPORT).cpu


@dataclass(frozen=True)
class Comparison:
    title: str
    seconds: Callable[[Trace], tuple[float, float]]  # Ours and the other side's.
    target: float  # For the geometric mean of their ratio.


COMPARISONS = {
    "counts": Comparison(f"{' '.join(COUNTS)} / libipt blocks", against_libipt(COUNTS), 25),
    "report": Comparison("report / libipt blocks", against_libipt(REPORT), 10),
    "pprof": Comparison("export --format pprof / libipt blocks", against_libipt(PPROF), 10),
    "latency": Comparison("latency / libipt blocks", against_libipt(("latency", "--func")), 6),
    "explain": Comparison("explain / libipt blocks", against_libipt(("explain", "--func")), 6),
    "long": Comparison("report, long TNTs and deferred TIPs / short TNTs", in_long_tnts, 2 / 3),
}


def compare(rows: list[str], programs: list[str], megabytes: float) -> int:
    table = harness.Table("Times as fast", *programs, "Geometric mean", "Target", "")
    for row in (COMPARISONS[name] for name in rows if name in COMPARISONS):
        ratios = []
        for program in programs:
            we, they = row.seconds(trace_of(program, megabytes))
            print(f"{row.title}, {program}: {we:.3f} s / {they:.3f} s", flush=True)
            ratios.append(they / we)
        mean = statistics.geometric_mean(ratios)
        table.add(row.title, *(f"{ratio:.2f}" for ratio in [*ratios, mean]), f"{row.target:.2g}",
                  table.verdict(mean >= row.target))
    return table.show()


def cores(programs: list[str], megabytes: float) -> int:
    table = harness.Table("Program", "Trace written, MB/s", "Counted, MB/s", "report, MB/s",
                          "Cores for a traced core, counts", "report")
    for program in programs:
        trace = trace_of(program, megabytes)
        with tempfile.TemporaryDirectory() as folder:
            native = harness.measure(trace.command(program, Path(folder)), REPEATS).cpu
        seconds = [ours(trace.path, view).cpu for view in (COUNTS, REPORT)]
        table.add(program, *(f"{trace.size / 1e6 / each:.0f}" for each in [native, *seconds]),
                  *(f"{each / native:.1f}" for each in seconds))
    return table.show()


def growth(programs: list[str], megabytes: float) -> int:
    table = harness.Table("Longer trace, report", "Size", "Time", "Peak memory, MB", "Target", "")
    for program in (name for name in programs if name in GROWN):
        short, long = trace_of(program, megabytes), trace_of(program, megabytes * 10)
        before, after = ours(short.path, REPORT), ours(long.path, REPORT)
        longer, slower = long.size / short.size, after.cpu / before.cpu
        table.add(program, f"{longer:.1f} times", f"{slower:.1f} times",
                  f"{before.peak_bytes / 1e6:.0f} to {after.peak_bytes / 1e6:.0f}",
                  "time 1.1 times size; memory +20%, under 256",
                  table.verdict(slower <= 1.1 * longer
                                and after.peak_bytes <= min(1.2 * before.peak_bytes, 256e6)))
    return table.show()


def two_jobs(programs: list[str], megabytes: float) -> int:
    table = harness.Table("Longer trace, report, wall time", "-j 2 / -j 1", "Target", "")
    for program in (name for name in programs if name in GROWN):
        path = trace_of(program, megabytes * 10).path
        if as_json(path, REPORT, 2) != as_json(path, REPORT):
            sys.exit(f"{path}: -j 1 and -j 2 give different reports")
        ratio = ours(path, REPORT).wall / ours(path, REPORT, 2).wall
        table.add(program, f"{ratio:.2f}", "1.7", table.verdict(ratio >= 1.7))
    return table.show()


def window(programs: list[str], megabytes: float) -> int:
    table = harness.Table("A timeline of 1% of the trace, in times of report", "At the start",
                          "At the end", "Target", "")
    for program in programs:
        path = trace_of(program, megabytes).path
        length = as_json(path, REPORT)["coverage"]["running_ns"]
        view = ("export", "--format", "perfetto")
        first, last = (
            ours(path, (*view, f"--from={start}ns", f"--to={start + length // 100}ns")).cpu
            / ours(path, REPORT).cpu for start in (0, length * 99 // 100))
        table.add(program, f"{first:.2f}", f"{last:.2f}", "0.5; 1.5",
                  table.verdict(first <= 0.5 and last <= 1.5))
    return table.show()


def own_costs(report: Any) -> list[tuple[str, int, int]]:
    rows = report["events"][0]["functions"]
    return sorted((row["name"], row["self"], row["calls"]) for row in rows)


def system(_programs: list[str], _megabytes: float) -> int:
    table = harness.Table("The whole system", "report / perf script --itrace=cr", "Target", "")
    path = whole_system()
    expected = json.loads(output([harness.TOOLS / "careful_view", path, "report", "instructions"]))
    # An exec cuts a stack at the last branch that was given, which moves a little of some totals.
    if own_costs(as_json(path, COUNTS[:-1])) != own_costs(expected):
        sys.exit(f"{path}: the report is not as on the careful path")
    perf = harness.measure(["perf", "script", "--itrace=cr", "-i", path]).cpu
    ratio = perf / ours(path, REPORT).cpu
    table.add(path.name, f"{ratio:.1f}", "15", table.verdict(ratio >= 15))
    return table.show()


TABLES = {"cores": cores, "window": window, "growth": growth, "jobs": two_jobs, "system": system}


def main() -> int:
    rows = [*COMPARISONS, *TABLES]
    parser = argparse.ArgumentParser(prog="./dev bench views", description=__doc__)
    parser.add_argument("--megabytes", type=float, default=20, help="the least size of a trace")
    parser.add_argument("--programs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    options = parser.parse_args()
    programs, megabytes = options.programs, options.megabytes

    for program in programs:
        trace = trace_of(program, megabytes)
        check(trace)
        print(f"{trace.path.name}: equal to the careful path and to libipt's count, and the same "
              f"for any -j; watching {watched(trace.path)}", flush=True)
    statuses = [compare(options.rows, programs, megabytes)]
    statuses += [TABLES[name](programs, megabytes) for name in options.rows if name in TABLES]
    return max(statuses)
