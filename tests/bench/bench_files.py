"""Reading, converting and compressing large files, with and without round markers.

bench_output.py has the comparison with `perf script`.
"""

import struct
import tempfile
from pathlib import Path

import harness

SAMPLE, ATTR, FINISHED_ROUND = 9, 64, 68
IP_TID_TIME_CALLCHAIN = 0x27
SAMPLE_ID_ALL = 1 << 18
RINGS = 8
FRAMES = 26
SAMPLE_SIZE = 40 + 8 * FRAMES


def write(path: Path, size: int, rounds: bool) -> None:
    """A stream in perf's pipe format. Without rounds, each ring's samples come in one piece."""
    attr = struct.pack("<IIQQQQQ", 1, 128, 0, 1000, IP_TID_TIME_CALLCHAIN, 0, SAMPLE_ID_ALL)
    head = struct.Struct("<IHHQIIQQ")
    chains = [struct.pack(f"<{FRAMES}Q", *(0x400000 + 64 * (i * j % 977) for j in range(FRAMES)))
              for i in range(500)]
    per_ring = size // SAMPLE_SIZE // RINGS
    per_round = 200 if rounds else per_ring
    with path.open("wb") as output:
        output.write(b"PERFILE2" + struct.pack("<QIHH", 16, ATTR, 0, 136) + attr.ljust(128, b"\0"))
        for start in range(1, per_ring, per_round):
            for ring in range(RINGS):
                output.writelines(
                    head.pack(SAMPLE, 2, SAMPLE_SIZE, 0x400000, 1, 1 + ring, 999 * i + ring, FRAMES)
                    + chains[i % 500] for i in range(start, start + per_round))
            if rounds:
                output.write(struct.pack("<IHH", FINISHED_ROUND, 0, 8))


def measure(script: str, path: Path) -> tuple[float, int]:
    """CPU seconds and peak bytes. A child of ours would inherit our peak, which is the larger."""
    report = path.with_suffix(".peak")
    cost = harness.measure(
        ["/usr/bin/time", "-f", "%M", "-o", report, "sh", "-c", script, harness.AUXREEL, path])
    return cost.cpu, int(report.read_text()) * 1024


def main() -> int:
    table = harness.Table("What", "MB a second", "Peak on 500 MB", "on 50 MB", "within 20%")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        small, large = Path(name) / "small", Path(name) / "large"

        def add(what: str, script: str) -> None:
            (_, little), (cpu, much) = measure(script, small), measure(script, large)
            table.add(what, f"{500 / cpu:.0f}", f"{much / 1e6:.1f} MB", f"{little / 1e6:.1f} MB",
                      table.verdict(much <= 1.2 * little))

        write(small, 50_000_000, rounds=True)
        write(large, 500_000_000, rounds=True)
        add("`dump --stats`", '"$0" dump --stats "$1"')
        add("convert", '"$0" decode "$1" --format perf')
        add("convert, with `-z`", '"$0" decode "$1" --format perf -z')
        add("text", '"$0" decode "$1"')
        write(small, 50_000_000, rounds=False)
        write(large, 500_000_000, rounds=False)
        add("text, no rounds, from a file", '"$0" decode "$1"')
        add("text, no rounds, from a pipe", 'cat "$1" | "$0" decode -')
    return table.show()
