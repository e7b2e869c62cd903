"""What the checks ask about the tree."""

import functools
import re
import subprocess
from pathlib import Path


def output(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


@functools.cache
def includes(path: Path) -> list[str]:
    return re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)


def with_own_headers(source: Path) -> set[Path]:
    found, todo = {source}, [source]
    while todo:
        new = {Path(name) for name in includes(todo.pop()) if Path(name).is_file()} - found
        found |= new
        todo.extend(new)
    return found
