"""`annotate` and the exports of counts, against `report --no-children`, which counts the same.

The benchmark's programs have no DWARF, but the C library's debug file has. `lcov` is given that
library, and `callgrind` reads its lines too. The target leaves reading DWARF aside, so those two
rows are less what the same export adds to the report of a tiny trace.
"""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import harness
import traces
from harness import AUXREEL, Command

COUNTS = ["--cost", "instructions", "--no-children"]


def cpu(*arguments: str | Path) -> float:
    return harness.measure([AUXREEL, *arguments, "-j", "1"], repeats=3).cpu


def output(command: Command) -> str:
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def hottest_function(path: Path) -> str:
    """Also checks that `annotate` and `callgrind` have the counts of the report."""
    report = json.loads(output([AUXREEL, "report", path, *COUNTS, "--format", "json"]))
    functions = report["events"][0]["functions"]
    name = str(functions[0]["name"])
    annotated = json.loads(output([AUXREEL, "annotate", path, "--func", name, "--disasm",
                                   "--format", "json"]))
    total = output([AUXREEL, "export", path, "--format", "callgrind"]).split()[-1]
    # The report's own cost is no match, since it has the PLT stubs that a function calls.
    if (annotated["functions"][0]["calls"] != functions[0]["calls"]
            or int(total) != sum(function["self"] for function in functions)):
        raise RuntimeError(f"the counts of {path} differ from those of the report")
    return name


def main() -> int:
    lcov = ["--format", "lcov", "--dso", "libc.so.6"]
    callgrind = ["--format", "callgrind"]
    with tempfile.TemporaryDirectory() as folder:
        tiny = Path(folder) / "tiny.data"
        harness.measure([AUXREEL, "capture", "--emulate", "-o", tiny, "--", "true"])
        starting = cpu("report", tiny, *COUNTS)
        lcov_dwarf = cpu("export", tiny, *lcov) - starting
        callgrind_dwarf = cpu("export", tiny, *callgrind) - starting

    ratios: dict[str, list[float]] = {}
    for program in traces.JOBS:
        path = traces.trace_of(program, 20).path
        report = cpu("report", path, *COUNTS)
        for name, seconds in {
            "annotate": cpu("annotate", path, "--func", hottest_function(path)),
            "lcov": cpu("export", path, *lcov) - lcov_dwarf,
            "callgrind": cpu("export", path, *callgrind) - callgrind_dwarf,
            "bolt": cpu("export", path, "--format", "bolt"),
        }.items():
            ratios.setdefault(name, []).append(seconds / report)

    table = harness.Table("Times `report --no-children`", *traces.JOBS, "Mean", "Target", "")
    for name, row in ratios.items():
        mean = statistics.geometric_mean(row)
        table.add(f"`{name}`", *(f"{ratio:.2f}" for ratio in [*row, mean]), "2 or less on each",
                  table.verdict(max(row) <= 2))
    return table.show()
