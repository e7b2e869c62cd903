"""Runs clang-tidy on the files whose content or settings it has not passed before."""

import hashlib
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import includes, output, with_own_headers

CLANG = "clang++-22"
CLANG_TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "auxreel" / "tidy"
UNITS = Path("build/units")  # A file that is compiled with its folder is checked with it too.

# These follow each file's own flags, so that one precompiled header suits all. Warnings are for the
# build to give, except the one that .clang-tidy names.
FLAGS = ["-std=gnu++20", "-O0", "-fPIC", "-Wno-everything", "-Wreserved-identifier"]


def stamp_of(source: Path, settings: str) -> Path:
    digest = hashlib.sha256(settings.replace(str(Path.cwd()), "").encode())
    for path in [Path(".clang-tidy"), *sorted(with_own_headers(source))]:
        digest.update(path.read_bytes())
    return CACHE / digest.hexdigest()


def precompile(name: str, folder: str) -> str:
    """Reading the libraries' headers for each file would take a third of the time."""
    result = f"{folder}/{name}.pch"
    output(CLANG, *FLAGS, "-I.", "-fpch-instantiate-templates", "-x", "c++-header",
           f"tests/precompiled/{name}.h", "-o", result)
    return result


def tidy(source: Path, precompiled: str, stamp: Path) -> bool:
    # The header is precompiled with exceptions, which the guest's programs are built without.
    header = ["-fexceptions", "-include-pch", precompiled]
    extra = [f"--extra-arg={flag}" for flag in [*FLAGS, *header]]
    result = subprocess.run([CLANG_TIDY, "--quiet", "-p", "build", *extra, str(source)],
                            text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode != 0:
        print(result.stdout, flush=True)
        return False
    stamp.touch()
    return True


def check_tidy(sources: list[Path]) -> bool:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings = " ".join([output(CLANG_TIDY, "--version").splitlines()[0], *FLAGS])
    database = json.loads(Path("build/compile_commands.json").read_text())
    known = {Path(entry["file"]): entry["command"] for entry in database}
    unit_of = {Path(name): unit for unit in known if unit.is_relative_to(UNITS.resolve())
               for name in includes(unit)}
    sources = sorted({unit_of.get(source, source) for source in sources})
    commands = {source: known.get(source.resolve(), "") for source in sources}
    stamps = {source: stamp_of(source, settings + commands[source]) for source in sources}
    headers = {source: "testing" if "-DGTEST_" in commands[source] else "standard"
               for source in sources if not stamps[source].exists()}
    with (tempfile.TemporaryDirectory() as folder,
          ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool):
        made = {name: pool.submit(precompile, name, folder) for name in set(headers.values())}
        jobs = [pool.submit(tidy, source, made[name].result(), stamps[source])
                for source, name in headers.items()]
    return all(job.result() for job in jobs)
