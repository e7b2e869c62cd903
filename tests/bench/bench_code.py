"""What it costs to carry code in a capture, to unwind sampled stacks, and to show inlined calls."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import AUXREEL, Command, Table, measure

PYTHON = ["/usr/bin/python3", "-S", "-c"]

INLINED = {
    "standard containers": """
        #include <algorithm>
        #include <map>
        #include <random>
        #include <unordered_map>
        #include <vector>
        volatile long sink;
        int main() {
          std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
          for (int round = 0; round < 6; ++round) {
            std::vector<int> items(40000);
            std::map<int, int> tree;
            std::unordered_map<int, int> table;
            for (int& x : items) x = random() % 100000;
            for (int x : items) ++tree[x], ++table[x];
            std::sort(items.begin(), items.end());
            for (int x : items) {
              sink += *std::lower_bound(items.begin(), items.end(), x) + table.count(x + 1);
            }
          }
        }""",
    "regular expressions, with deep recursion": r"""
        #include <regex>
        #include <string>
        volatile long sink;
        int main() {
          for (int round = 0; round < 1500; ++round) {
            const std::regex line(R"((GET|POST) /(\w+)/(\d+)\?id=([a-f0-9]+))");
            const std::string request = "POST /orders/" + std::to_string(round) + "?id=beef";
            std::smatch parts;
            for (int i = 0; i < 8; ++i) sink += std::regex_search(request, parts, line);
          }
        }""",
    "loops without calls": """
        volatile long sink;
        inline unsigned Step(unsigned x) { return x & 1 ? 3 * x + 1 : x / 2; }
        inline int Length(unsigned x) {
          int n = 0;
          while (x > 1 && n < 500) x = Step(x), ++n;
          return n;
        }
        inline int Divisor(int a, int b) {
          while (a != b) if (a > b) a -= b; else b -= a;
          return a;
        }
        [[gnu::noinline]] long Batch(int k) {
          long sum = 0;
          for (int i = 1; i < 1000; ++i) sum += Length(i + k) + Divisor(i + k, 977);
          return sum;
        }
        int main() { for (int k = 0; k < 400; ++k) sink += Batch(k); }""",
}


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


def check_inlined(path: Path) -> None:
    """Speed counts only for output that is right. A choice of code is summed from the call tree."""
    def rows(*options: str) -> list[tuple[str, int, int, int]]:
        report = json.loads(subprocess.check_output(
            [AUXREEL, "report", path, "--inline", "--cost=instructions", "--format=json",
             *options]))
        return sorted((row["name"], row["self"], row["total"], row["calls"])
                      for row in report["events"][0]["functions"])

    if rows() != rows("--dso=*"):
        sys.exit(f"{path}: the report does not have the sums of the call tree")


def inlined_calls(folder: Path) -> int:
    table = Table("g++ -O2 -g", "report, CPU s", "with --inline", "times", "at most 3")
    program, path = folder / "inlined", folder / "inlined.data"
    for name, source in INLINED.items():
        subprocess.run(["g++", "-O2", "-g", "-xc++", "-", "-o", program], input=source.encode(),
                       check=True)
        subprocess.run([AUXREEL, "capture", "--emulate", "-o", path, "--", program],
                       stderr=subprocess.DEVNULL, check=True)
        check_inlined(path)
        plain = measure([AUXREEL, "report", path, "-j1"], repeats=3).cpu
        inlined = measure([AUXREEL, "report", path, "-j1", "--inline"], repeats=3).cpu
        table.add(name, f"{plain:.2f}", f"{inlined:.2f}", f"{inlined / plain:.2f}",
                  table.verdict(inlined <= 3 * plain))
    return table.show()


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        carried_code(Path(name))
        unwinding(Path(name))
        return inlined_calls(Path(name))
