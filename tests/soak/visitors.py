"""Recordings and clients that come and go. Each function leaves the daemon as it found it."""

import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from clients import PATIENCE, Broken, Connection, Tally, expect_equal
from harness import AUXREEL, PROGRAMS
from rig import Rig

TICKER = PROGRAMS / "ticker"
CALLS = 5000
STALL_TIMEOUT = 6


def config(folder: Path) -> str:
    """Makes the file that is replayed."""
    trace = folder / "ticks.data"
    subprocess.run([AUXREEL, "capture", "--emulate", "-o", trace, "--", TICKER, str(CALLS)],
                   check=True, capture_output=True)
    return f"""
        [recording.replayed]
        replay = "{trace}"
        itrace = "cre"
        [recording.ignored]
        replay = "{trace}"
        itrace = "be"
        jobs = 2
        [recording.script]
        emulate = ["/bin/sh", "-c", "{TICKER} {CALLS}; exit"]
        itrace = "cre"
        start = "on-subscribe"
        [recording.endless]
        emulate = ["{TICKER}", "0"]
        start = "on-subscribe"
        [recording.failing]
        replay = "{folder / 'missing.data'}"
        start = "always"
        """


def gated(*command: str | Path) -> subprocess.Popen[bytes]:
    """Starts a program that runs once its input is closed, and until then not at all."""
    shell = subprocess.Popen(["sh", "-c", 'read -r _; exec "$@"', "sh", *command],
                             stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    harness.wait_until(lambda: "pipe" in Path(f"/proc/{shell.pid}/wchan").read_text(), "the shell")
    return shell


def whole_runs(rig: Rig) -> None:
    """A replay and an emulated script, each heard to its end."""
    for name in "replayed", "script":
        with rig.connect() as connection:
            connection.ask("subscribe", recording=name, symbol="tick")
            tally = Tally().read(connection)
        rig.balance(name, "waiting", tally)
        expect_equal(name, calls_and_returns=2 * CALLS, received=tally.samples)
        rig.count("recordings")


def leavers(rig: Rig) -> None:
    """Subscribers of each format who hang up in mid-stream."""
    for name, form in ("endless", "perf"), ("children", "text"), ("signals", "jsonl"):
        with rig.connect() as connection:
            # The filter passes no sample, so the residents' books stay their own subscribers'.
            view = {} if name == "endless" else {"comm": "nobody"}
            connection.ask("subscribe", recording=name, format=form, compression="zstd", **view)
            connection.stream.read(20_000 if name == "endless" else 0)
    rig.await_state("endless", "waiting")
    rig.count("recordings")


def await_hang_up(connection: Connection) -> None:
    poller = select.poll()
    poller.register(connection.socket, select.POLLHUP)
    if not poller.poll(PATIENCE * 1000):
        raise Broken("the daemon keeps a client that it should have dropped")


def stalled(rig: Rig) -> None:
    """One who never asks, and one who never reads."""
    with rig.connect() as silent, rig.connect() as deaf:
        silent.send(b"")
        deaf.ask("subscribe", recording="ignored")
        await_hang_up(deaf)
        expect_equal("a silent client", got=silent.reply()["error"], wanted="Timeout")
    rig.await_state("ignored", "waiting")
    rig.count("recordings")
    rig.count("stalled clients", 2)


def rude(rig: Rig) -> None:
    """Clients who send nonsense, half a request or nothing, or ask for what cannot start."""
    no_process = b'{"version":1,"method":"record","parameters":{"pid":2147483647}}\n'
    for _ in range(10):
        for request in b"", b'{"version":1,', b"\xff\x00\n", b"[" * 1000 + b"\n", no_process:
            with rig.connect() as connection:
                connection.send(request)
                if request.endswith(b"\n") and "error" not in connection.reply():
                    raise Broken(f"{request!r} was not refused")


def overloaded(rig: Rig) -> None:
    """A named recording with a ring that overflows, and a subscriber who is late to read."""
    program = gated(TICKER, "40000000")
    rig.call("start", recording="burst", pid=program.pid, events="cpu-clock:u", freq=40_000,
             call_graph="fp", mmap_pages="1")
    with rig.connect() as keen, rig.connect() as late, ThreadPoolExecutor(1) as pool:
        keen.ask("subscribe", recording="burst")
        late.ask("subscribe", recording="burst", disasm=True, srcline=True)
        assert program.stdin
        program.stdin.close()
        reading = pool.submit(Tally().read, keen)
        time.sleep(1)
        tallies = Tally().read(late), reading.result()
    program.wait()
    status = rig.balance("burst", "ended", *tallies)
    for tally in tallies:
        expect_equal("burst", samples=status["samples"],
                     received_or_told=tally.samples + tally.lost["slow-client"])
        expect_equal("burst", lost_in_ring=status["lost_records"],
                     in_end_marker=tally.end["losses"].get("lost_records", 0))
        if tally.lost_no_chunk:
            expect_equal("burst", lost_in_ring=status["lost_records"], told=tally.lost["ring-full"])
    rig.call("stop", recording="burst")
    rig.count("recordings")
    rig.count("records lost in a full ring, and told", status["lost_records"])


def private(rig: Rig) -> None:
    """Private recordings of a sleeper, ended by their duration, by hanging up, and by a request."""
    with harness.background(["sleep", "1000"], Path("/dev/null")) as sleeper:
        for _ in range(3):
            with rig.connect() as timed, rig.connect() as leaver, rig.connect() as stopped:
                timed.ask("record", pid=sleeper.pid, duration="100ms", duty="5ms/10ms")
                leaver.ask("record", pid=sleeper.pid, format="perf")
                rig.call("stop", recording=stopped.ask("record", pid=sleeper.pid)["recording"])
                Tally().read(timed)
                Tally().read(stopped)
            rig.count("recordings", 3)


def triggered(rig: Rig) -> None:
    """A flight recorder on a server with a slow request, and a snapshot by hand."""
    go = rig.socket.with_name("go")
    go.unlink(missing_ok=True)
    command: harness.Command = [PROGRAMS / "watched", f"wait={go}", "block=1000"]
    with harness.background(command, Path("/dev/null")) as server:
        harness.wait_until(lambda: "libc" in Path(f"/proc/{server.pid}/maps").read_text(), "libc")
        with rig.connect() as connection, rig.connect() as taker:
            name = connection.ask("record", pid=server.pid,
                                  when="handle_request > 10ms")["recording"]
            size = taker.ask("snapshot", recording=name)["bytes"]
            expect_equal("a snapshot", promised=size, received=len(taker.stream.read()))
            go.touch()
            triggers = Tally().read(connection).types["trigger"]
    if triggers < 2:  # A busy host can make any request slow.
        raise Broken(f"{triggers} triggers for a slow request and a snapshot")
    rig.count("recordings")
    rig.count("triggers", triggers)


def last(rig: Rig) -> None:
    """The daemon gives free memory back when a recording ends, so a small one ends each round."""
    with rig.connect() as connection:
        connection.ask("subscribe", recording="replayed", comm="nobody")
        Tally().read(connection)
    rig.count("recordings")


def reload(rig: Rig, daemon: subprocess.Popen[bytes]) -> None:
    time.sleep(1)
    daemon.send_signal(signal.SIGHUP)
    rig.count("reloads")


ALL = whole_runs, leavers, stalled, rude, overloaded, private, triggered
