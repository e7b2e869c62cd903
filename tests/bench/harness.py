"""What the benchmarks share, and the runner behind `./dev bench [NAME...] [OPTION...]`.

A benchmark is a module bench_NAME.py in this folder with `def main() -> int`. It finds its options
in sys.argv, prints a Table, and returns 1 if it missed a target.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
AUXREEL = BUILD / "bin" / "auxreel"
AUXREELD = BUILD / "bin" / "auxreeld"
PROGRAMS = BUILD / "tests" / "programs"  # From tests/programs.
TOOLS = BUILD / "tests" / "bench"  # From the .cc files in this folder.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "auxreel" / "bench"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """Of a whole process, with the children that it waited for. Times are in seconds."""

    cpu: float
    wall: float
    peak_bytes: int


def cpu_of(usage: resource.struct_rusage) -> float:
    return usage.ru_utime + usage.ru_stime


def measure(command: Command, repeats: int = 1) -> Cost:
    """Runs a command with its output to /dev/null, and keeps the best of each figure."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile() as peak:
            # A child of ours would start with our own peak memory as its.
            timed: Command = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *command]
            start = time.perf_counter()
            process = subprocess.Popen(
                timed, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != 0:
                errors.seek(0)
                raise RuntimeError(f"{' '.join(map(str, command))}: status {process.returncode}\n"
                                   + errors.read().decode(errors="replace"))
            costs.append(Cost(cpu_of(usage), wall, int(peak.read()) * 1024))
    return Cost(min(cost.cpu for cost in costs), min(cost.wall for cost in costs),
                min(cost.peak_bytes for cost in costs))


def cpu_so_far(pid: int) -> float:
    """The CPU seconds of all live threads of a running process."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * percent / 100))]


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(0.01)


@contextlib.contextmanager
def background(command: Command, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command for the length of a `with` block, with all its output in `log`."""
    with log.open("wb") as output, subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def daemon(config: str) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Runs auxreeld with these recordings. Gives the process and its socket."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        socket, path = folder / "socket", folder / "auxreel.toml"
        path.write_text(f'[daemon]\nstate_dir = "{folder / "state"}"\n'
                        f'emulate_user = {os.geteuid()}\n{config}')
        command: Command = [AUXREELD, "--config", path, "--socket", socket]
        with background(command, folder / "log") as process:
            status: Command = [AUXREEL, "status", "--socket", socket]
            wait_until(lambda: subprocess.run(status, capture_output=True).returncode == 0
                       or process.poll() is not None, "the daemon")
            if process.poll() is not None:
                raise RuntimeError((folder / "log").read_text())
            yield process, socket


def workers_of(daemon: int) -> list[int]:
    """The daemon's workers, without the programs that it emulates."""
    found = []
    for children in Path(f"/proc/{daemon}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # A thread or a worker may end meanwhile.
            found += [int(pid) for pid in children.read_text().split()
                      if Path(f"/proc/{pid}/comm").read_text() == "auxreel-worker\n"]
    return found


class Table:
    """Rows for a Markdown table, and whether every target in them was met."""

    def __init__(self, *headings: str) -> None:
        self.rows = [list(headings)]
        self.missed = 0

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))

    def verdict(self, met: bool) -> str:
        """The cell for a target. A miss is remembered."""
        self.missed += not met
        return "met" if met else "MISSED"

    def show(self) -> int:
        """Prints the table. Returns the exit status."""
        widths = [max(len(cell) for cell in column) for column in zip(*self.rows, strict=True)]
        print()
        for row in [self.rows[0], ["-" * width for width in widths], *self.rows[1:]]:
            print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
        return 1 if self.missed else 0


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return f"{model}, {len(os.sched_getaffinity(0))} CPUs, load {os.getloadavg()[0]:.1f}"


def main(arguments: list[str]) -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    count = next((i for i, word in enumerate(arguments) if word.startswith("-")), len(arguments))
    names, options = arguments[:count], arguments[count:]
    if not set(names) <= set(known) or (options and len(names) != 1):
        print(f"usage: ./dev bench [NAME...] or ./dev bench NAME OPTION...\n"
              f"names: {' '.join(known)}", file=sys.stderr)
        return 2
    print(hardware())
    failed = []
    for name in names or known:
        print(f"\n## {name}", flush=True)
        script = f"import sys, bench_{name}; sys.exit(bench_{name}.main())"
        if subprocess.run([sys.executable, "-B", "-c", script, *options],
                          env={**os.environ, "PYTHONPATH": str(HERE)}).returncode != 0:
            failed.append(name)
    print(f"\nfailed or missed a target: {', '.join(failed)}" if failed else "\nall targets met")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
