"""A profile store on loopback, for the tests of `auxreel push`.

usage: store.py PORT_FILE LOG [--tls CERT_AND_KEY] [ANSWER...]

It decodes each request by the protocol's own field numbers, checks every index, and appends a line
of JSON to LOG. The first requests get the ANSWERs, and the rest 200. An answer is a status, such as
503 or, with Retry-After, 429:1; or `hang`, which takes the request and never answers; `drop`, which
closes the connection; `grpc`, a frame of HTTP/2; or one of CANNED. If PORT_FILE exists, it has the
port.
"""

import gzip
import json
import ssl
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

CANNED = {
    "partial": ("200", b"\x0a\x0b\x08\x01\x12\x07too old"),
    "login": ("200", b"\n<!DOCTYPE html><title>Sign in</title>"),
    "tls-only": ("400", b"Client sent an HTTP request to an HTTPS server.\n"),
}


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7f) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


class Message:
    """The fields of a protobuf message, by number."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            value: int | bytes
            if key & 7 == 0:
                value, at = varint(data, at)
            elif key & 7 == 1:
                value, at = int.from_bytes(data[at:at + 8], "little"), at + 8
            else:
                assert key & 7 == 2, "a wire type that neither protocol uses"
                size, at = varint(data, at)
                value, at = data[at:at + size], at + size
            assert at <= len(data)
            self.fields[key >> 3].append(value)

    def number(self, field: int) -> int:
        return int(self.fields[field][-1]) if self.fields[field] else 0

    def numbers(self, field: int) -> Iterator[int]:
        for item in self.fields[field]:
            if isinstance(item, int):
                yield item
                continue
            at = 0
            while at < len(item):
                value, at = varint(item, at)
                yield value

    def texts(self, field: int) -> list[str]:
        return [item.decode() for item in self.fields[field]]

    def all(self, field: int) -> list["Message"]:
        return [Message(item) for item in self.fields[field]]

    def one(self, field: int) -> "Message":
        (only,) = self.all(field)
        return only


class Summary:
    """What the tests ask of a request."""

    def __init__(self) -> None:
        self.start = self.duration = self.stacks = self.deepest = 0
        self.totals: Counter[str] = Counter()
        self.own: dict[str, Counter[str]] = defaultdict(Counter)
        self.labels: dict[str, str] = {}
        self.files: list[str] = []
        self.build_ids: list[str] = []

    def add(self, kind: str, stack: list[str], value: int) -> None:
        assert "-" not in kind and ":" not in kind, "Pyroscope cannot hold this sample type"
        self.totals[kind] += value
        self.own[kind][stack[0] if stack else ""] += value
        self.deepest = max(self.deepest, len(stack))


def read_otlp(data: bytes) -> Summary:
    request, summary = Message(data), Summary()
    dictionary = request.one(2)
    for table in range(1, 8):
        assert dictionary.fields[table][0] == b"", f"entry 0 of table {table} is not empty"
    strings = dictionary.texts(5)
    attributes = [(strings[each.number(1)], each.one(2).texts(1)[0]) if index else ("", "")
                  for index, each in enumerate(dictionary.all(6))]
    mappings = [(strings[each.number(4)], [attributes[i] for i in each.numbers(5)])
                for each in dictionary.all(1)]
    functions = [[strings[each.number(field)] for field in (1, 2, 3)] for each in dictionary.all(3)]
    locations = [(mappings[each.number(1)], [functions[line.number(1)] for line in each.all(3)])
                 for each in dictionary.all(2)]
    stacks = [[locations[i][1][-1][0] for i in each.numbers(1)] for each in dictionary.all(7)]
    summary.files = sorted({file for _, _, file in functions if file})
    summary.build_ids = [value for _, pairs in mappings for _, value in pairs]

    resource = request.one(1)
    summary.labels = {each.texts(1)[0]: each.one(2).texts(1)[0] for each in resource.one(1).all(1)}
    assert "service_name" not in summary.labels, "Pyroscope would have that label twice"
    for profile in resource.one(2).all(2):
        kind, unit = (strings[profile.one(1).number(field)] for field in (1, 2))
        assert kind and unit and strings[profile.one(5).number(1)]
        assert len(profile.fields[7][0]) == 16 and any(profile.fields[7][0])
        assert all(attributes[i][0] for i in profile.numbers(11))
        summary.start, summary.duration = profile.number(3), profile.number(4)
        summary.stacks = max(summary.stacks, len(profile.fields[2]))
        for sample in profile.all(2):
            assert [attributes[i][0] for i in sample.numbers(2)] == ["thread.name"]
            assert sample.number(3) < len(dictionary.fields[4])
            (value,) = sample.numbers(4)
            summary.add(kind, stacks[sample.number(1)], value)
    return summary


def read_pyroscope(data: bytes, query: dict[str, str]) -> Summary:
    profile, summary = Message(data), Summary()
    strings = profile.texts(6)
    assert strings[0] == "" and query["format"] == "pprof"
    kinds = [strings[each.number(1)] for each in profile.all(1)]
    mappings = {each.number(1): (strings[each.number(5)], strings[each.number(6)])
                for each in profile.all(3)} | {0: ("", "")}
    functions = {each.number(1): [strings[each.number(field)] for field in (2, 3, 4)]
                 for each in profile.all(5)}
    locations = {each.number(1): (mappings[each.number(2)],
                                  [functions[line.number(1)] for line in each.all(4)])
                 for each in profile.all(4)}
    assert all(strings[i] for i in profile.numbers(13))
    summary.files = sorted({file for _, _, file in functions.values() if file})
    summary.build_ids = [build_id for _, build_id in mappings.values() if build_id]
    summary.start, summary.duration = profile.number(9), profile.number(10)
    assert int(query["from"]) * 10**9 <= summary.start
    assert summary.start + summary.duration <= int(query["until"]) * 10**9

    name, pairs = query["name"].removesuffix("}").split("{")
    summary.labels = {"__name__": name} | dict(pair.split("=", 1) for pair in pairs.split(","))
    summary.stacks = len(profile.fields[2])
    for sample in profile.all(2):
        summary.labels |= {strings[each.number(1)]: strings[each.number(2)]
                           for each in sample.all(3)}
        stack = [locations[i][1][-1][0] for i in sample.numbers(1)]
        for kind, value in zip(kinds, sample.numbers(2), strict=True):
            summary.add(kind, stack, value)
    return summary


class Store(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    answers: list[str] = []
    log = Path()
    lock = threading.Lock()

    def describe(self, body: bytes) -> dict[str, Any]:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        otlp = self.headers["Content-Type"] == "application/x-protobuf"
        if not otlp or self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        summary = read_otlp(body) if otlp else read_pyroscope(body, query)
        return vars(summary) | {"start": str(summary.start), "path": url.path, "query": query,
                                "bytes": len(body), "headers": dict(self.headers)}

    def do_POST(self) -> None:  # noqa: N802
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with self.lock, self.log.open("a") as log:
            answer = self.answers.pop(0) if self.answers else "200"
            try:
                line = self.describe(body)
            except Exception as error:  # Whatever is wrong with a request, the test must see.
                line, answer = {"error": repr(error)}, "400"
            print(json.dumps(line | {"answer": answer, "at": time.monotonic()}), file=log)
        if answer in ("hang", "drop", "grpc"):
            if answer == "hang":
                self.rfile.read()  # Until the client gives up.
            if answer == "grpc":
                self.wfile.write(b"\0\0\0\x04\0\0\0\0\0")
            self.close_connection = True
            return
        status, _, wait = answer.partition(":")
        reply = b"" if status == "200" else f"no, {self.headers['Authorization']}".encode()
        status, reply = CANNED.get(answer, (status, reply))
        self.send_response(int(status))
        if wait:
            self.send_header("Retry-After", wait)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        pass


def main(arguments: list[str]) -> None:
    port_file, Store.log = map(Path, arguments[:2])
    port = int(port_file.read_text()) if port_file.exists() else 0
    server = ThreadingHTTPServer(("127.0.0.1", port), Store)
    Store.answers = arguments[2:]
    if Store.answers[:1] == ["--tls"]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(Store.answers[1])
        server.socket = context.wrap_socket(server.socket, server_side=True)
        del Store.answers[:2]
    Store.log.touch()
    port_file.write_text(str(server.server_port))
    print("listening", file=sys.stderr, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
