"""What kept profiles cost the daemon and the disk, and how fast a long history is read.

usage: ./dev bench history [--seconds N] [--call-graph fp|dwarf]

The service is redis-server under redis-benchmark. It needs the right to record through the kernel.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import harness

INTERVAL = 10
HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
WARM_UP = 2  # Seconds, in which the symbols and lines are read once.
START = 1_772_323_200


def report(*arguments: str | Path) -> Any:
    command: harness.Command = [harness.AUXREEL, "report", "--format", "json", *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def record(call_graph: str, seconds: int, into: Path) -> tuple[float, float, list[Path]]:
    """CPU seconds to start, the share of a core from then on, and the whole intervals' files."""
    redis = into / "redis"
    server: harness.Command = ["redis-server", "--port", "0", "--unixsocket", redis, "--save", "",
                               "--dir", into]
    load: harness.Command = ["redis-benchmark", "-s", redis, "-l", "-q", "-n", "20000", "-P", "16",
                             "-r", "10000", "-t", "set,get,incr,lpush,lpop,sadd,hset,zadd"]
    with harness.background(server, into / "server.log") as service:
        harness.wait_until(redis.exists, "redis-server")
        config = (f'[recording.api]\npid = {service.pid}\nevents = ["cpu-clock"]\nfreq = 99\n'
                  f'call_graph = "{call_graph}"\nprofile = "{INTERVAL}s"\n')
        with harness.daemon(config) as (daemon, socket):
            folder = socket.parent / "state" / "api" / "profiles"
            # The first interval is a short one.
            harness.wait_until(lambda: any(folder.glob("*.pb.gz")), "a profile")
            with harness.background(load, into / "load.log"):
                time.sleep(WARM_UP)
                pids = [daemon.pid, *harness.workers_of(daemon.pid)]
                before, start = sum(map(harness.cpu_so_far, pids)), time.monotonic()
                harness.wait_until(lambda: len(list(folder.glob("*.pb.gz"))) > seconds // INTERVAL,
                                   "the profiles", seconds + 60)
                used = sum(map(harness.cpu_so_far, pids)) - before
                share = used / (time.monotonic() - start)
            files = sorted(folder.glob("*.pb.gz"))[1:1 + seconds // INTERVAL]
            return before, share, [Path(shutil.copy(file, into)) for file in files]


def fill_week(folder: Path, files: list[Path]) -> None:
    """Links to the recorded files, in turn, under the names of a week's intervals."""
    folder.mkdir(parents=True)
    for index in range(WEEK // INTERVAL):
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(START + index * INTERVAL))
        os.link(files[index % len(files)],
                folder / f"{index + 1:08}-{stamp}.000Z-{INTERVAL * 1000}ms.pb.gz")


def add_reading(table: harness.Table, files: list[Path], state: Path) -> None:
    fill_week(state / "api" / "profiles", files)
    totals = [report(file)["events"][0]["total"] for file in files]

    def measure(source: list[str | Path], length: int, repeats: int) -> harness.Cost:
        dates = ["--since", f"@{START + DAY}", "--until", f"@{START + DAY + length}"]
        first, last = DAY // INTERVAL, (DAY + length) // INTERVAL
        expected = sum(totals[index % len(files)] for index in range(first, last))
        if length == HOUR and report(*source, *dates)["events"][0]["total"] != expected:
            raise RuntimeError("the report's total is not that of its files")
        return harness.measure([harness.AUXREEL, "report", *source, *dates], repeats)

    hour = measure([state / "api"], HOUR, 3)
    table.add("Report over an hour of a week, from the folder", f"{hour.wall:.2f} s", "1 s",
              table.verdict(hour.wall < 1))
    with harness.daemon("") as (_, socket):
        (socket.parent / "state").symlink_to(state)
        asked = measure(["--recording", "api", "--socket", socket], HOUR, 3)
    table.add("The same, through the daemon", f"{asked.wall:.2f} s", "1 s",
              table.verdict(asked.wall < 1))
    day = measure([state / "api"], DAY, 1)
    table.add("Peak memory over a day, and over an hour",
              f"{day.peak_bytes / 1e6:.1f} MB and {hour.peak_bytes / 1e6:.1f} MB", "within 20%",
              table.verdict(day.peak_bytes <= 1.2 * hour.peak_bytes))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=30, help="of each recording; at least 10")
    parser.add_argument("--call-graph", choices=["fp", "dwarf"], help="only this one")
    options = parser.parse_args()
    table = harness.Table("What", "Measured", "Target", "")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        for call_graph in [options.call_graph] if options.call_graph else ["fp", "dwarf"]:
            folder = Path(name) / call_graph
            folder.mkdir()
            once, share, files = record(call_graph, options.seconds, folder)
            samples = min(report(file)["coverage"]["samples"] for file in files)
            size = max(file.stat().st_size for file in files)
            table.add(f"Daemon and worker at 99 Hz, stacks by {call_graph}",
                      f"{100 * share:.2f}% of a core", "2%", table.verdict(share < 0.02))
            table.add("Once, to start and to read symbols and lines", f"{once:.2f} CPU s", "", "")
            table.add(f"Disk for 10 s, of {samples} samples or more", f"{size / 1000:.1f} KB",
                      "64 KB", table.verdict(size < 64_000))
        add_reading(table, files, Path(name) / "state")
    return table.show()
