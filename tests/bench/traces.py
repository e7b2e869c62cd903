"""Traces of real programs, made with the emulator and kept in the user's cache."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness

VERSION = 1  # Of the jobs and of the emulator's traces. A new one makes cached traces stale.

PYTHON_JOB = """
import json, re, sys
class Account:
    def __init__(self, name): self.name, self.entries = name, []
    def total(self): return sum(amount for _, amount in self.entries)
for round in range(int(sys.argv[1])):
    accounts = {f"user{i}": Account(f"user{i}") for i in range(20)}
    for i in range(200):
        accounts[f"user{i * 7 % 20}"].entries.append((f"item-{i}", i * round % 101))
    ranked = sorted(accounts.values(), key=Account.total)
    text = json.dumps({account.name: account.entries for account in ranked})
    assert len(re.findall(r"item-(\\d+)", text)) == sum(map(len, json.loads(text).values()))
"""

SQLITE_JOB = """
CREATE TABLE t(id INTEGER PRIMARY KEY, bucket INTEGER, name TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
  INSERT INTO t SELECT i, i * 7919 % 1000, printf('name-%d', i * 104729 % 99991) FROM n;
CREATE INDEX by_name ON t(name);
SELECT a.bucket, count(*), max(b.name) FROM t a JOIN t b ON a.name = b.name GROUP BY a.bucket;
"""

# Pipes between short processes, and many system calls. Stock perf records it, since it needs the
# kernel's code in a form of its own; it cannot write straight to the host's folder.
GUEST_JOB = """
perf record --kcore -a -e intel_pt// -m,32M -o /vm/tmp/trace -- sh -c \\
  'cat /proc/kallsyms | head -2000 | sort | cksum; ls -lR /sys/class >/dev/null' &&
cp -r /vm/tmp/trace /vm/out
"""

C_FUNCTION = """
long walk{i}(struct node *n, const char *s, int k) {{
  long sum = {a};
  for (; n; n = n->next) {{
    switch ((n->key + {b}) % 5) {{
      case 0: sum += n->value * {c}; break;
      case 1: for (int j = 0; j < k; j++) sum ^= s[j] << (j & {d}); break;
      case 2: if (n->value > {a}) return sum / {c}; break;
      default: n->value = n->value * {b} + (sum > k ? sum : walk{j}(n->next, s + 1, k - {d}));
    }}
  }}
  return sum;
}}
"""


def zstd_job(amount: int, folder: Path) -> list[str]:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlcumwfgypb", k=chance.randint(2, 10)))
             for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = folder / "words.txt"
    text.write_text(" ".join(chance.choices(words, weights, k=amount * 2000)))
    return ["zstd", "-9", "--single-thread", "--no-asyncio", "-qc", str(text)]


def cc1_job(amount: int, folder: Path) -> list[str]:
    chance = random.Random(1)
    source = folder / "walk.c"
    source.write_text("struct node { struct node *next; int key; long value; };" + "".join(
        C_FUNCTION.format(i=i, j=chance.randint(0, i), **{k: chance.randint(2, 99) for k in "abcd"})
        for i in range(amount)))
    return [find("cc1"), "-quiet", "-O2", "-fpreprocessed", str(source), "-o", os.devnull]


def python_job(amount: int, _: Path) -> list[str]:
    return [find("python3"), "-I", "-c", PYTHON_JOB, str(amount)]


def sqlite_job(amount: int, _: Path) -> list[str]:
    return ["sqlite3", ":memory:", SQLITE_JOB.format(rows=amount * 100)]


# Each gives a command whose work grows with the amount, and may keep its input in the folder.
JOBS: dict[str, Callable[[int, Path], list[str]]] = {
    "zstd": zstd_job, "cc1": cc1_job, "python3": python_job, "sqlite3": sqlite_job}


def find(program: str) -> str:
    if program == "cc1":
        return subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip()
    return shutil.which(program, path=os.defpath) or program


@dataclass(frozen=True)
class Trace:
    path: Path
    size: int  # Of the trace alone.
    amount: int
    true_path: str  # As path_digest prints it.

    def command(self, program: str, folder: Path) -> list[str]:
        return JOBS[program](self.amount, folder)


def capture(program: str, amount: int, terms: str, path: Path) -> Trace:
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(
            [harness.TOOLS / "path_digest", "--true"], text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE) as digest:
        assert digest.stdin
        pipe = digest.stdin.fileno()
        path.unlink(missing_ok=True)
        result = subprocess.run(
            [harness.AUXREEL, "capture", "--emulate", "-e", f"intel_pt/{terms}/u", "-o", path, "--",
             *JOBS[program](amount, Path(folder))],
            env={**os.environ, "AUXREEL_TRUE_PATH": f"/dev/fd/{pipe}"}, pass_fds=[pipe],
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        true_path = digest.communicate()[0]
    if result.returncode != 0:
        raise RuntimeError(f"cannot trace {program}:\n{result.stderr}")
    size = int(subprocess.check_output([harness.TOOLS / "libipt_blocks", "--size", path]))
    return Trace(path, size, amount, true_path)


def trace_of(program: str, megabytes: float, terms: str = "") -> Trace:
    """A trace of at least this size, with intel_pt's default terms and these."""
    # A trace is of no use once the program or its libraries have changed.
    libraries = subprocess.check_output(["ldd", find(program)], text=True).split()
    files = [Path(find(program)), *(Path(word) for word in libraries if word.startswith("/"))]
    identity = str([VERSION, *(file.stat().st_mtime for file in files)])
    name = "-".join(filter(None, [program, f"{megabytes:g}MB", terms]))
    path, note = harness.CACHE / f"{name}.data", harness.CACHE / f"{name}.json"
    key = hashlib.sha256(identity.encode()).hexdigest()
    if note.exists() and path.exists() and (known := json.loads(note.read_text()))["key"] == key:
        return Trace(path, known["size"], known["amount"], known["true_path"])

    print(f"tracing {program} into {path}", file=sys.stderr)
    harness.CACHE.mkdir(parents=True, exist_ok=True)
    note.unlink(missing_ok=True)
    wanted = megabytes * 1e6
    previous, trace = None, capture(program, 1, terms, path)
    while trace.size < wanted:
        amount = trace.amount * 8
        if previous and trace.size > previous.size:
            per_amount = (trace.size - previous.size) / (trace.amount - previous.amount)
            amount = trace.amount + 1 + int((wanted * 1.03 - trace.size) / per_amount)
        previous, trace = trace, capture(program, amount, terms, path)
    note.write_text(json.dumps(
        {"key": key, "size": trace.size, "amount": trace.amount, "true_path": trace.true_path}))
    return trace


def reencoded(trace: Trace) -> Trace:
    """The same path in long TNTs and deferred TIPs."""
    path = trace.path.with_stem(f"{trace.path.stem}-long")
    if not path.exists() or path.stat().st_mtime < trace.path.stat().st_mtime:
        path.unlink(missing_ok=True)
        subprocess.run([harness.TOOLS / "reencode_trace", trace.path, path], check=True)
    return Trace(path, trace.size, trace.amount, trace.true_path)


def whole_system() -> Path:
    """Two CPUs of the guest with the kernel's side, retpolines and PTI, as a perf.data folder."""
    path = harness.CACHE / f"whole-system-{VERSION}"
    if not path.exists():
        print(f"tracing the guest into {path}", file=sys.stderr)
        harness.CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=harness.CACHE) as folder:
            subprocess.run([harness.HERE.parent / "vm" / "guest.py", "--mitigations", "--out",
                            folder, "--", "sh", "-c", GUEST_JOB],
                           stdout=subprocess.DEVNULL, check=True)
            (Path(folder) / "trace").rename(path)
    return path
