"""Runs every static check over the named files, or over the whole tree."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_FORMAT = "clang-format-22"
CLANG_TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "auxreel" / "tidy"

# The other top-level folders that each one may include.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "proto": {"base"},
    "kernel-iface": {"base", "proto"},
    "decoder": {"base", "proto"},
    "daemon": {"base", "proto", "kernel-iface", "decoder"},
    "cli": {"base", "proto", "kernel-iface", "decoder", "daemon"},
}

# Libraries that stay in one place.
HOME_OF_LIBRARY = {"boost/": "daemon/", "bpf/": "kernel-iface/bpf/"}


def output(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


@functools.cache
def includes(path: Path) -> list[str]:
    return re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)


def wrong_includes(path: Path) -> list[str]:
    """The includes of a product file that run against the layering."""
    top = path.parts[0]
    if top not in MAY_INCLUDE:
        return []
    barred = tuple(f"{other}/" for other in {*MAY_INCLUDE, "tests"} - MAY_INCLUDE[top] - {top})
    barred += tuple(lib for lib, home in HOME_OF_LIBRARY.items() if not str(path).startswith(home))
    return [name for name in includes(path) if name.startswith((*barred, "../"))]


def check_includes(files: list[Path]) -> bool:
    wrong = [f"{path}: must not include {name}" for path in files for name in wrong_includes(path)]
    for line in wrong:
        print(line)
    return not wrong


def check_type_names(headers: list[Path]) -> bool:
    """Two types of one name link without complaint, and then share their inline functions."""
    homes: dict[tuple[str, str], Path] = {}
    unique = True
    for path in headers:
        text = path.read_text()
        namespace = "".join(re.findall(r"^namespace (\S+) {", text, re.MULTILINE)[:1])
        for name in re.findall(r"^(?:class|struct|enum class) (\w+)[^;\n]* {", text, re.MULTILINE):
            if homes.setdefault((namespace, name), path) != path:
                print(f"{path}: {namespace}::{name} is also defined in {homes[namespace, name]}")
                unique = False
    return unique


def with_own_headers(source: Path) -> set[Path]:
    found, todo = {source}, [source]
    while todo:
        new = {Path(name) for name in includes(todo.pop()) if Path(name).is_file()} - found
        found |= new
        todo.extend(new)
    return found


def tidy(source: Path, command: str, version: str) -> bool:
    """Runs clang-tidy, unless it has passed the same content and settings before."""
    digest = hashlib.sha256((version + command.replace(str(Path.cwd()), "")).encode())
    for path in [Path(".clang-tidy"), *sorted(with_own_headers(source))]:
        digest.update(path.read_bytes())
    stamp = CACHE / digest.hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        [CLANG_TIDY, "--quiet", "-p", "build", "--extra-arg=-w", str(source)],
        text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode != 0:
        print(result.stdout, flush=True)
        return False
    stamp.touch()
    return True


def check_tidy(sources: list[Path]) -> bool:
    CACHE.mkdir(parents=True, exist_ok=True)
    version = output(CLANG_TIDY, "--version").splitlines()[0]
    database = json.loads(Path("build/compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in database}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(tidy, s, commands.get(s.resolve(), ""), version) for s in sources]
    return all(job.result() for job in jobs)


def check_with(command: list[str], files: list[Path]) -> bool:
    return not files or subprocess.run([*command, *map(str, files)]).returncode == 0


def is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".sh", ".bash") or file.readline(80).rstrip().endswith(b"sh")


def main(names: list[str]) -> int:
    listed = output("git", "ls-files", "--cached", "--others", "--exclude-standard", *names)
    files = [path for path in map(Path, listed.splitlines()) if path.is_file()]
    cpp = [path for path in files if path.suffix in (".cc", ".h", ".c")]
    python = [path for path in files if path.suffix == ".py"]
    passed = {
        "clang-format": check_with([CLANG_FORMAT, "--dry-run", "--Werror"], cpp),
        "include direction": check_includes(cpp),
        "type names": check_type_names([path for path in cpp if path.suffix == ".h"]),
        "shellcheck": check_with(["shellcheck", "-x"], list(filter(is_shell, files))),
        "flake8": check_with([sys.executable, "-m", "flake8"], python),
        "mypy": check_with([sys.executable, "-m", "mypy", "--strict"], python),
        "clang-tidy": check_tidy([path for path in cpp if path.suffix == ".cc"]),
    }
    failed = [name for name, ok in passed.items() if not ok]
    print(f"lint failed: {', '.join(failed)}" if failed else f"lint passed: {len(files)} files")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
