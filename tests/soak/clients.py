"""The soak's clients. They use nothing of ours but the socket, and count what reaches them."""

import json
import socket
from collections import Counter
from pathlib import Path
from typing import Any, Self

# No wait is longer, so that a daemon that hangs fails the soak.
PATIENCE = 120


class Broken(Exception):
    """The daemon has broken a promise."""


def expect_equal(what: str, **figures: object) -> None:
    first, *others = figures.values()
    if any(other != first for other in others):
        raise Broken(f"{what}: " + ", ".join(f"{k} = {v}" for k, v in figures.items()))


class Connection:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX)
        self.stream = self.socket.makefile("rb", buffering=1 << 16)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()
        self.socket.close()

    def send(self, request: bytes) -> None:
        """Connects only now, since a request has a deadline."""
        self.socket.connect(str(self.path))
        self.socket.settimeout(PATIENCE)
        self.socket.sendall(request)

    def reply(self) -> Any:
        return json.loads(self.stream.readline())

    def ask(self, method: str, **parameters: object) -> Any:
        request = {"version": 1, "method": method, "parameters": parameters}
        self.send(json.dumps(request).encode() + b"\n")
        reply = self.reply()
        if "error" in reply:
            raise Broken(f"{request} was refused: {reply['message']}")
        return reply["parameters"]


class Tally:
    """What a jsonl stream held."""

    def __init__(self) -> None:
        self.types: Counter[str] = Counter()
        self.lost: Counter[str] = Counter()  # By cause: the counts of gaps.
        self.lost_bytes = 0
        self.end: Any = None

    @property
    def samples(self) -> int:
        return self.types["sample"]

    @property
    def lost_no_chunk(self) -> bool:
        """Gaps are lost with their chunks, and a chunk may hold a gap and no sample."""
        return "slow-client" not in self.lost

    def read(self, connection: Connection) -> Self:
        """Reads to the end marker, which must agree with what came before it."""
        for line in connection.stream:
            kind = line[9:line.index(b'"', 9)].decode()  # After {"type":"
            self.types[kind] += 1
            if kind == "gap":
                gap = json.loads(line)
                self.lost[gap["cause"]] += gap.get("count", 0)
                self.lost_bytes += gap.get("bytes", 0)
            elif kind == "end":
                self.end = json.loads(line)
        if self.end is None:
            raise Broken(f"a stream has no end marker, after {dict(self.types)}")
        expect_equal("samples", received=self.samples, end_marker=self.end["samples"])
        expect_equal("gaps", received=self.types["gap"], end_marker=self.end["gaps"])
        return self
