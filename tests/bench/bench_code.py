"""What it costs to carry code in a capture, and to unwind and name sampled stacks."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import AUXREEL, Command, Table, measure

PYTHON = ["/usr/bin/python3", "-S", "-c"]


def carried_code(folder: Path) -> None:
    table = Table("python3 starting, emulated", "capture, CPU s", "file, MB", "decode, CPU s")
    (folder / "empty").mkdir()
    cases: list[tuple[str, Command, Command]] = [
        ("--no-code", ["--no-code"], []),
        ("with code; the files are still there", [], []),
        ("with code; the files are gone", [], ["--symfs", folder / "empty"]),
    ]
    for name, capture_options, decode_options in cases:
        path = folder / "trace.data"
        capture = measure([AUXREEL, "capture", "--emulate", *capture_options, "-o", path, "--",
                           *PYTHON, "pass"], repeats=3)
        decode = measure([AUXREEL, "decode", path, *decode_options, "--format", "perf"], repeats=3)
        megabytes = path.stat().st_size / 1e6
        table.add(name, f"{capture.cpu:.2f}", f"{megabytes:.1f}", f"{decode.cpu:.3f}")
    table.show()


def unwinding(folder: Path) -> None:
    path = folder / "stacks.data"
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    work = "import json\nfor i in range(300000): json.loads(json.dumps({'a': [i, str(i)]}))"
    with path.open("wb") as output:
        subprocess.run([*sudo, str(AUXREEL), "capture", "-e", "cpu-clock", "-F", "2000",
                        "--call-graph", "dwarf", "-o", "-", "--", *PYTHON, work],
                       stdout=output, stderr=subprocess.DEVNULL, check=True)
    table = Table("python3, --call-graph dwarf", "CPU s", "stacks", "that reach Py_BytesMain")
    readers: list[tuple[str, Command]] = [
        ("auxreel decode", [AUXREEL, "decode", path]),
        ("perf script --no-inline", ["perf", "script", "--no-inline", "-i", path]),
    ]
    for name, command in readers:
        text = subprocess.run(command, capture_output=True, check=True).stdout
        table.add(name, f"{measure(command, repeats=3).cpu:.3f}", str(text.count(b"cpu-clock")),
                  str(text.count(b" Py_BytesMain+")))
    table.show()


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        carried_code(Path(name))
        unwinding(Path(name))
    return 0
