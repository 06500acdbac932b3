#!/usr/bin/env python3
"""Kills a broker with --data-dir under load, cuts its power and fails its disk, and checks what it had promised.

    scripts/crash_broker.py [--rounds N] [--seed N] [FOLDER]    # FOLDER has the built commands

It needs Linux and a C compiler. The seed sets the load and the pauses, but the system sets where in a write each kill lands.
"""

import argparse
import random
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import PATIENCE, PUBACK, PUBLISH, Client, sized
from faulty_disk import Disk
from lasting_clients import Broken, Dying, Peer, Publisher, Retainer, Subscriber, Switcher, Tally, require, run
from servers import build, expect, free_port, is_listening


class Broker:
    """One folder, and whichever process has it now."""

    def __init__(self, programs: Path, folder: Path, is_real: bool) -> None:
        self.disk, self.log, self.is_real = Disk(folder), folder / "log", is_real
        self.port, self.metrics = free_port(), f"127.0.0.1:{free_port()}"
        self.program = [str(programs / "topicroute-broker"), "--data-dir", str(self.disk.data)]
        self.process: subprocess.Popen[bytes] | None = None

    def spawn(self) -> subprocess.Popen[bytes]:
        command = [*self.program, "--listen", f"127.0.0.1:{self.port}", "--metrics-addr", self.metrics]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=None if self.is_real else self.disk.environment())
        return self.process

    def start(self) -> float:
        """Says how long it took."""
        process, began = self.spawn(), time.monotonic()
        while "Listening" not in self.log.read_text():
            require(process.poll() is None and time.monotonic() < began + PATIENCE, f"it starts: {self.log.read_text()}")
            time.sleep(0.002)
        return time.monotonic() - began

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        assert self.process
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def crash(self, dice: random.Random) -> None:
        require(self.stop() == -signal.SIGKILL, f"it runs until it is killed: {self.log.read_text()}")
        if not self.is_real:
            self.disk.cut_power(dice)

    def has_failed(self) -> bool:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{self.metrics}/metrics") as page:
            return b"\ntopicroute_journal_failed 1\n" in page.read()


@contextmanager
def new_broker(programs: Path, is_real: bool) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(programs, Path(folder), is_real)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


def messages(client: Client, end: str = "end") -> list[tuple[str, bytes]]:
    """Each topic, and all that follows it in its packet, up to a message that the client sends itself."""
    client.send(0x82, b"\0\1\0" + sized(end.encode()) + b"\0")
    client.publish(end, b"", qos=0)
    found: list[tuple[str, bytes]] = []
    while True:
        received = client.receive()
        assert not isinstance(received, str), received
        kind, body = received
        if kind == PUBLISH and (topic := body[2 : 2 + body[1]].decode()) == end:
            return found
        if kind == PUBLISH:
            found.append((topic, body[2 + len(topic) :]))


class Load:
    """The clients, which outlive every crash."""

    def __init__(self, broker: Broker, dice: random.Random) -> None:
        self.broker, self.dice, self.retainer = broker, dice, Retainer("retainer", 1, dice)
        self.publishers = [Publisher("once", 2, dice), Publisher("often", 1, dice), Publisher("old", 2, dice, version=4)]
        group = Tally(is_ordered=False)
        self.subscribers = [Subscriber(f"reader-{n}", "load/#", Tally(is_ordered=True), version=4 + n % 2) for n in range(3)]
        self.subscribers += [Subscriber(f"member-{n}", "$share/g/load/#", group) for n in range(2)]
        self.senders: list[Peer] = [*self.publishers, self.retainer, Switcher()]
        self.dying: list[Dying] = []
        self.connect(self.subscribers)
        require(run(self.subscribers, PATIENCE, lambda: all(it.is_done() for it in self.subscribers)), "they subscribe")

    def connect(self, peers: list[Peer] | list[Subscriber]) -> None:
        for peer in peers:
            peer.connect(self.broker.port)

    def begin_round(self) -> list[Peer]:
        """Some subscribers stay away."""
        stored = messages(Client(self.broker.port, "probe").subscribe("state/#"))
        self.retainer.check({topic: rest[1:] for topic, rest in stored})
        self.dying.append(Dying(f"will-{len(self.dying)}"))
        for subscriber in self.subscribers:
            subscriber.close()
        peers = [*self.senders, *self.dice.sample(self.subscribers, 4), self.dying[-1]]
        self.connect(peers)
        return peers

    def crash(self, peers: list[Peer]) -> None:
        """They read all that the broker had sent, since each byte of it is a promise."""
        self.broker.crash(self.dice)
        require(run(peers, PATIENCE, lambda: not any(it.socket for it in peers)), "the sockets close")
        took = self.broker.start()
        while self.dice.random() < 0.3:
            self.broker.crash(self.dice)
            self.broker.spawn()
            time.sleep(self.dice.uniform(0, took))
            self.broker.crash(self.dice)
            took = self.broker.start()

    def finish(self) -> int:
        """Has everything arrive, and says how many messages that is."""
        peers = [*self.senders, *self.subscribers]
        for peer in peers:
            peer.is_winding_down = True
        self.connect(peers)
        wanted = {it.name: it.sent for it in self.publishers} | {it.name: 1 for it in self.dying if it.has_session}

        def missing() -> list[tuple[str, str]]:
            return [(it.name, name) for it in self.subscribers for name, count in wanted.items() if len(it.tally.numbers[name]) != count]

        has_ended = run(peers, PATIENCE, lambda: all(it.is_done() for it in peers) and not missing())
        require(has_ended, f"all arrives, and each handshake ends: {missing()}, {[it.name for it in peers if not it.is_done()]}")
        run(peers, 0.3)
        return sum(wanted.values())


def crash_often(broker: Broker, dice: random.Random, rounds: int, is_liar: bool) -> int:
    load = Load(broker, dice)
    for _ in range(rounds):
        if is_liar:
            broker.disk.fault("liar").touch()
        peers = load.begin_round()
        run(peers, dice.choice([dice.uniform(0, 0.02), dice.uniform(0, 0.3), dice.uniform(0, 0.3)]))
        load.crash(peers)
    return load.finish()


def fail_disk(broker: Broker, dice: random.Random) -> None:
    load = Load(broker, dice)
    for fault, cause in [("eio", "Input/output error"), ("enospc", "No space left on device")] * 2:
        peers = load.begin_round()
        run(peers, dice.uniform(0.1, 0.3))
        broker.disk.fault(fault).touch()
        expect(f"{fault}: whoever waits is closed", run(peers, PATIENCE, lambda: not any(it.socket for it in load.senders)), True)
        expect(f"{fault}: the metric and the log say so", run([], PATIENCE, lambda: broker.has_failed() and "ERROR the store" in broker.log.read_text()), True)
        expect(f"{fault}: the log has the cause", cause in broker.log.read_text() or "in the background" in broker.log.read_text(), True)
        expect(f"{fault}: nobody is let in", Client(broker.port, "late").is_accepted, False)
        load.crash(peers)
    print(f"ok: failed disks lose none of {load.finish()} messages", flush=True)


def check_slow_disk(broker: Broker) -> None:
    reader, writer = Client(broker.port, "reader", expiry=60).subscribe("t", qos=1), Client(broker.port, "writer")
    watcher = Client(broker.port, "watcher").subscribe("t")
    broker.disk.fault("slow").touch()
    expect("a slow disk holds up no QoS 0 copy", (writer.publish("t", b"1"), watcher.payloads(1))[1], ["1"])
    expect("it holds up the PUBACK, and the copy with its packet id", [writer.receive(0.3), reader.receive(0.01)], ["nothing"] * 2)
    writer.send(0xE0, b"")
    broker.disk.fault("slow").unlink()
    expect("both follow the sync", [writer.verdict(), reader.receive()], [(PUBACK, 0), (PUBLISH, sized(b"t") + b"\0\1\0" + b"1")])


def check_downtime(broker: Broker, how: signal.Signals) -> None:
    watcher = Client(broker.port, "watcher", expiry=600)
    # No Local, and the identifier 7.
    watcher.send(0x82, b"\0\1\x02\x0b\x07" + sized(b"news/#") + b"\x05")
    watcher.receive()
    watcher.socket.close()
    wills = {"now": 0, "soon": 1, "later": 600, "goodbye": 0}
    clients = {name: Client(broker.port, name, will=f"news/{name}", expiry=600, will_delay=delay, will_qos=1) for name, delay in wills.items()}
    clients["goodbye"].send(0xE0, b"")
    clients["goodbye"].receive()
    brief = Client(broker.port, "brief", expiry=1)
    for topic, seconds in [("news/stale", 1), ("news/fresh", 255)]:
        brief.publish(topic, b"", properties=bytes([2, 0, 0, 0, seconds])).verdict()
    second = subprocess.run([*broker.program, "--listen", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"], capture_output=True, text=True, check=False, timeout=PATIENCE)
    expect("a second broker is refused", (second.returncode, "another process has it" in second.stderr), (2, True))
    expect("the files are their owner's alone", {it.stat().st_mode & 0o77 for it in [broker.disk.data, *broker.disk.data.rglob("*")]}, {0})
    expect(f"it stops at {how.name}", (broker.stop(how), is_listening(broker.port)), (0 if how == signal.SIGTERM else -how, False))
    time.sleep(2.2)
    broker.start()

    expect("a session expires in the downtime", Client(broker.port, "brief", expiry=1).is_resumed, False)
    watcher = Client(broker.port, "watcher", expiry=600)
    found = [watcher.receive() for _ in range(3)]
    bodies = [it[1] for it in found if not isinstance(it, str)]
    expect("so does a message, and the wills that are due come", [it[2 : 2 + it[1]] for it in bodies], [b"news/fresh", b"news/now", b"news/soon"])
    expect("a lifetime has run on, and an identifier is kept", (b"\x0b\x07" in bodies[0], bodies[0].split(b"\x02\0\0\0")[1][0] <= 253), (True, True))
    expect("a client that returns in time cancels its will", Client(broker.port, "later", expiry=600).is_resumed, True)
    watcher.publish("news/own", b"", qos=0)
    expect("No Local is kept, and no other will comes", messages(watcher), [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    programs, dice = args.folder or build(is_release=False), random.Random(args.seed)
    for name, is_real in [("kills", True), ("power cuts", False)]:
        with new_broker(programs, is_real) as broker:
            print(f"ok: {args.rounds} {name} lose none of {crash_often(broker, dice, args.rounds, is_liar=False)} messages", flush=True)
    with new_broker(programs, is_real=False) as broker:
        try:
            crash_often(broker, dice, args.rounds, is_liar=True)
        except Broken as promise:
            print(f"ok: with the sync taken out, it is no longer so that {promise}", flush=True)
        else:
            raise SystemExit("FAILED: the checks pass with the sync taken out")
    with new_broker(programs, is_real=False) as broker:
        fail_disk(broker, dice)
    with new_broker(programs, is_real=False) as broker:
        check_slow_disk(broker)
    for how in [signal.SIGKILL, signal.SIGTERM]:
        with new_broker(programs, is_real=True) as broker:
            check_downtime(broker, how)


if __name__ == "__main__":
    main()
