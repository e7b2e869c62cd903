"""Runs every static check over the named files, or over the whole tree."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

from sources import includes, output
from tidy import check_tidy

CLANG_FORMAT = "clang-format-22"

# The other top-level folders that each one may include.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "proto": {"base"},
    "kernel-iface": {"base", "proto"},
    "decoder": {"base", "proto"},
    "recorder": {"base", "proto", "kernel-iface", "decoder"},
    "daemon": {"base", "proto", "kernel-iface", "decoder", "recorder"},
    "cli": {"base", "proto", "kernel-iface", "decoder", "recorder"},
}

# Libraries that stay in one place.
HOME_OF_LIBRARY = {"boost/": "daemon/", "bpf/": "kernel-iface/bpf/"}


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


def part_of(path: Path) -> str:
    """A sub-folder; or, directly in a top-level folder, a header with its source."""
    return str(path.parent if len(path.parts) > 2 else path.with_suffix(""))


def check_cycles() -> bool:
    """Always of the whole tree, since any file can close a cycle."""
    uses: dict[str, set[str]] = {}
    for path in (path for top in MAY_INCLUDE for path in Path(top).rglob("*.[ch]*")):
        used = {part_of(Path(name)) for name in includes(path) if Path(name).is_file()}
        uses.setdefault(part_of(path), set()).update(used - {part_of(path)})
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        print("these include each other:", " -> ".join(reversed(error.args[1])))
        return False
    return True


def check_type_names(headers: list[Path]) -> bool:
    """Two types of one name link without complaint, and then share their inline functions."""
    homes: dict[tuple[str, str], Path] = {}
    unique = True
    for path in headers:
        text = path.read_text()
        namespace = "".join(re.findall(r"^namespace (\S+) {", text, re.MULTILINE)[:1])
        definition = r"^(?:class|struct|enum class) (\w+)(?: [^;\n]*)? {"  # Not a specialization.
        for name in re.findall(definition, text, re.MULTILINE):
            if homes.setdefault((namespace, name), path) != path:
                print(f"{path}: {namespace}::{name} is also defined in {homes[namespace, name]}")
                unique = False
    return unique


def check_with(command: list[str], files: list[Path]) -> bool:
    return not files or subprocess.run([*command, *map(str, files)]).returncode == 0


def is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*sh$", file.readline(80)))


def main(names: list[str]) -> int:
    listed = output("git", "ls-files", "--cached", "--others", "--exclude-standard", *names)
    files = [path for path in map(Path, listed.splitlines()) if path.is_file()]
    cpp = [path for path in files if path.suffix in (".cc", ".h", ".c")]
    python = [path for path in files if path.suffix == ".py"]
    passed = {
        "clang-format": check_with([CLANG_FORMAT, "--dry-run", "--Werror"], cpp),
        "include direction": check_includes(cpp),
        "include cycles": check_cycles(),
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
