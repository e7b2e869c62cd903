"""The CPU time that `capture --emulate` takes, beside the same programs running natively."""

import argparse
import math
import os
import shutil
import tempfile
from pathlib import Path

import harness
import traces

NODE_JOB = """
const accounts = new Map();
for (let round = 0; round < +process.argv[1]; round++) {
  for (let i = 0; i < 2000; i++) {
    const name = `user${i * 7 % 200}`;
    accounts.set(name, [...(accounts.get(name) ?? []).slice(-9),
                        {item: `item-${i}`, sum: i % 101}]);
  }
  const ranked = [...accounts].sort((a, b) => a[1][0].sum - b[1][0].sum);
  if (JSON.parse(JSON.stringify(ranked)).length != accounts.size) process.exit(1);
}
"""


def node_job(amount: int, _: Path) -> list[str]:
    return ["node", "-e", NODE_JOB, str(amount)]


JOBS = {**traces.JOBS, "node": node_job}

# Each job then takes about a tenth of a second natively.
AMOUNTS = {"zstd": 200, "cc1": 8, "python3": 200, "sqlite3": 600, "node": 30}

MIN_MEAN_SPEEDUP = 1.5
MAX_SLOWDOWN = 1.2


def emulated_cpu(auxreel: Path, command: list[str], repeats: int) -> float:
    return harness.measure(
        [auxreel, "capture", "--emulate", "--no-code", "-o", os.devnull, "--", *command],
        repeats).cpu


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench emulator", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work of each job")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--against", type=Path, metavar="AUXREEL",
                        help="also run this other build, and hold ours to the targets")
    options = parser.parse_args()

    compared = ["Other build", "Speed-up", "Target"] if options.against else []
    table = harness.Table("Program", "Native", "Emulated", "Slowdown", *compared)
    speedups = []
    for program in options.programs:
        if not shutil.which(traces.find(program)):
            print(f"{program} is not installed, and is left out")
            continue
        with tempfile.TemporaryDirectory() as folder:
            command = JOBS[program](math.ceil(AMOUNTS[program] * options.scale), Path(folder))
            native = harness.measure(command, 3).cpu
            ours = emulated_cpu(harness.AUXREEL, command, options.repeats)
            row = [program, f"{native:.3f} s", f"{ours:.2f} s", f"{ours / native:.0f} ×"]
            if options.against:
                other = emulated_cpu(options.against, command, options.repeats)
                speedups.append(other / ours)
                row += [f"{other:.2f} s", f"{other / ours:.2f} ×",
                        table.verdict(ours <= other * MAX_SLOWDOWN)]
            table.add(*row)
    if speedups:
        mean = math.prod(speedups) ** (1 / len(speedups))
        table.add("geometric mean", "", "", "", "", f"{mean:.2f} ×",
                  table.verdict(mean >= MIN_MEAN_SPEEDUP))
    return table.show()
