"""The C++ client: every branch of a replay as a typed event with names, in batches and from JSON.

The wall time includes the daemon's decoding, on another core. Each program's batches are first
checked against its `jsonl` stream, on the shorter trace that the slow client has time for.
"""

import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import harness
import traces


@dataclass(frozen=True)
class Reading:
    events: int
    wall: float
    cpu: float
    digest: str


def read(kind: str, socket: Path, recording: str, *more: str) -> Reading:
    events, wall, cpu, digest = subprocess.check_output(
        [harness.TOOLS / "client_rate", kind, socket, recording, *more], text=True).split()
    return Reading(int(events), float(wall), float(cpu), digest)


def main() -> int:
    table = harness.Table("Million events a second", "`jsonl`", "Batches",
                          "Batches, by the client's CPU time", "Target", "")
    rates = []
    for program in traces.JOBS:
        config = "".join(
            f'[recording.{name}]\nreplay = "{traces.trace_of(program, megabytes).path}"\n'
            f'itrace = "be"\n' for name, megabytes in (("short", 0.5), ("long", 20)))
        with harness.daemon(config) as (_, socket):
            lines = read("jsonl", socket, "short", "digest")
            if read("batches", socket, "short", "digest").digest != lines.digest:
                raise RuntimeError(f"the batches of {program} differ from its jsonl stream")
            best = min((read("batches", socket, "long") for _ in range(2)), key=lambda r: r.wall)
        rates.append(best.events / best.wall / 1e6)
        table.add(program, f"{lines.events / lines.wall / 1e6:.2f}", f"{rates[-1]:.1f}",
                  f"{best.events / best.cpu / 1e6:.1f}", "", "")
    mean = statistics.geometric_mean(rates)
    table.add("geometric mean", "", f"{mean:.1f}", "", "10", table.verdict(mean >= 10))
    return table.show()
