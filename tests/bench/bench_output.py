"""The encoders alone, and text from a large file of call-chain samples beside `perf script`."""

import struct
import subprocess
import tempfile
from pathlib import Path

import harness

SAMPLE, EXIT, FINISHED_ROUND = 9, 4, 68
PIPE_HEADER_SIZE = 16
TIME_OFFSET = 24  # After the header, the address and the thread.


def record() -> tuple[bytes, list[bytes]]:
    """Has perf sample a program. Gives the stream's other records, and its samples."""
    stream = subprocess.run(
        ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-c", "50000", "-g", "-o", "-", "--",
         harness.PROGRAMS / "call_patterns", "deep"], stdout=subprocess.PIPE, check=True).stdout
    head, samples = bytearray(stream[:PIPE_HEADER_SIZE]), []
    offset = PIPE_HEADER_SIZE
    while offset < len(stream):
        kind, _, size = struct.unpack_from("<IHH", stream, offset)
        if kind == SAMPLE:
            samples.append(stream[offset:offset + size])
        elif kind not in (EXIT, FINISHED_ROUND):
            head += stream[offset:offset + size]
        offset += size
    return bytes(head), samples


def repeat(path: Path, head: bytes, samples: list[bytes], size: int) -> int:
    """Writes the samples over and over, ever later, up to `size` bytes. Gives their count."""
    time = max(struct.unpack_from("<Q", sample, TIME_OFFSET)[0] for sample in samples)
    count = 0
    with path.open("wb") as output:
        output.write(head)
        while output.tell() < size:
            for sample in samples:
                count += 1
                output.write(sample[:TIME_OFFSET] + struct.pack("<Q", time + 1000 * count)
                             + sample[TIME_OFFSET + 8:])
            output.write(struct.pack("<IHH", FINISHED_ROUND, 0, 8))
    return count


def main() -> int:
    table = harness.Table("What", "Result", "Target", "")
    rates = subprocess.run([harness.TOOLS / "encoder_rate"], capture_output=True, text=True,
                           check=True).stdout
    for name, rate in map(str.split, rates.splitlines()):
        target = ("200", table.verdict(float(rate) >= 200)) if name == "perf" else ("", "")
        table.add(f"`{name}` encoder alone, million branches a second", rate, *target)

    head, samples = record()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "perf.data"
        repeat(path, head, samples, 50_000_000)
        small = harness.measure([harness.AUXREEL, "decode", path])
        count = repeat(path, head, samples, 500_000_000)
        ours = harness.measure([harness.AUXREEL, "decode", path], repeats=2)
        perfs = harness.measure(["perf", "script", "--ns", "--no-inline", "-i", path])
    table.add(f"text of 500 MB, {count:,} call-chain samples, against `perf script`",
              f"{perfs.cpu / ours.cpu:.1f} times ({ours.cpu:.2f} s, {perfs.cpu:.1f} s)", "5 times",
              table.verdict(perfs.cpu >= 5 * ours.cpu))
    table.add("peak memory on 500 MB, and on 50 MB",
              f"{ours.peak_bytes / 1e6:.1f} MB, {small.peak_bytes / 1e6:.1f} MB", "within 20%",
              table.verdict(ours.peak_bytes <= 1.2 * small.peak_bytes))
    return table.show()
