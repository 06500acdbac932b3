#!/usr/bin/env python3
"""Strains a release build of the broker, and checks its memory and how long a bystander waits.

Each case has a broker of its own on loopback, with a budget of 256 MiB under a cap of 1 GiB. It must stay up,
peak under 512 MiB, and answer a bystander within 250 ms. Run it on a quiet Linux machine.
"""

import argparse
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path
from queue import SimpleQueue

from cluster import (
    PATIENCE,
    PUBACK,
    PUBLISH,
    Client,
    connect_packet,
    nats,
    packet,
    sized,
)
from servers import Server, build, free_port, install, serve

MIB = 1 << 20
BUDGET, MOST_RESIDENT, CAP = 256 * MIB, 512 * MIB, 1024 * MIB
LONGEST_WAIT = 0.25
HOUR = 3600
LARGE = bytes(15_000_000)
PINGRESP = (13, b"")


@dataclass
class Broker(Server):
    metrics_port: int
    figures: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def check(self, figure: str, holds: bool) -> None:
        (self.figures if holds else self.failures).append(figure)

    def memory(self, name: str) -> int:
        """VmRSS, or its peak VmHWM. 0 once the process has ended."""
        found = re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(found[1]) << 10 if found else 0

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def metric(self, name: str) -> int:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=PATIENCE) as page:
            values = re.findall(rf"^topicroute_{name}(?:{{.*}})? (\S+)$", page.read().decode(), re.MULTILINE)
        assert values, f"no metric {name}"
        return round(sum(map(float, values)))

    def await_metric(self, name: str, is_reached: Callable[[int], bool]) -> None:
        deadline = time.monotonic() + 2 * PATIENCE
        while not is_reached(value := self.metric(name)):
            assert time.monotonic() < deadline, f"{name} stays at {value}"
            time.sleep(0.2)


def message(topic: str, payload: bytes, qos: int = 1, number: int = 0, retain: bool = False) -> bytes:
    """In MQTT 3.1.1, which sets no limit on the messages that a client has unacknowledged."""
    packet_id = (number % 65_535 + 1).to_bytes(2, "big") if qos else b""
    return packet(0x30 | qos << 1 | retain, sized(topic.encode()) + packet_id + payload)


def publish_all(broker: Broker, messages: Iterable[bytes], batch: int) -> int:
    """Sends QoS 1 messages a batch at a time, and gives how many were acknowledged before any close."""
    client, rest, acknowledged = Client(broker, "", 4), iter(messages), 0
    with suppress(EOFError, ConnectionError):
        while some := list(islice(rest, batch)):
            client.socket.sendall(b"".join(some))
            acknowledged += len(client.read(4 * len(some))) // 4
    return acknowledged


def leave_session(broker: Broker, name: str, text: str, expiry: int = HOUR) -> None:
    Client(broker, name, expiry=expiry).subscribe(text, qos=1).socket.close()


def stand_by(port: int, is_ready: Event, is_over: Event, longest: "Synchronized[float]") -> None:
    """Pings, publishes to itself and connects, and notes the longest that any of those takes."""
    client, deadline = Client(port, "bystander", 4).subscribe("bystander"), time.monotonic() + 10 * PATIENCE

    def ping() -> bool:
        client.send(0xC0, b"")
        return client.receive() == PINGRESP

    def publish() -> bool:
        return {client.publish("bystander", b"hi").receive()[0], client.receive()[0]} == {PUBACK, PUBLISH}

    def connect() -> bool:
        """A refusal is an answer too."""
        Client(port, "newcomer").socket.close()
        return True

    is_ready.set()
    while not is_over.wait(0.01) and time.monotonic() < deadline:
        for step in (ping, publish, connect):
            began = time.monotonic()
            assert step(), f"the bystander's {step.__name__} failed"
            longest.value = max(longest.value, time.monotonic() - began)


@contextmanager
def bystander(broker: Broker) -> Iterator[None]:
    """It is a process of its own, so that it waits only for the broker."""
    processes = multiprocessing.get_context("spawn")
    is_ready, is_over, longest = processes.Event(), processes.Event(), processes.Value("d", 0.0)
    process = processes.Process(target=stand_by, args=[broker.port, is_ready, is_over, longest], daemon=True)
    process.start()
    try:
        is_ready.wait(PATIENCE)
        yield
    finally:
        is_over.set()
        process.join(PATIENCE)
        process.kill()
    assert process.exitcode == 0, "the bystander failed"
    broker.check(f"a bystander waits {longest.value * 1000:.0f} ms", longest.value < LONGEST_WAIT)


def exchange(client: Client, topic: str, sends: int, expects: int, rate: float = float("inf")) -> tuple[int, int]:
    """Floods `topic` with 8 KiB messages while it reads at `rate`. Counts the acknowledgements, and the messages in order."""
    acks, received = 0, 0
    replies: SimpleQueue[bytes] = SimpleQueue()

    def write() -> None:
        """On a thread of its own, since a reader that waited for a write would stall of its own accord."""
        for number in range(sends):
            waiting = [replies.get() for _ in range(replies.qsize())]
            if b"" in waiting:
                return
            client.socket.sendall(b"".join(waiting) + message(topic, number.to_bytes(4, "big").ljust(8192), number=number))
        while reply := replies.get():
            client.socket.sendall(reply)

    with ThreadPoolExecutor() as threads:
        threads.submit(write)
        began = time.monotonic()
        while (acks < sends or received < expects) and not isinstance(found := client.receive(), str):
            kind, body = found
            if kind == PUBACK:
                acks += 1
                continue
            if int.from_bytes(body[-8192:-8188], "big") != received:
                break
            received += 1
            replies.put(b"\x40\2" + body[-8194:-8192])
            time.sleep(max(0.0, began + received / rate - time.monotonic()))
        replies.put(b"")
    return acks, received


def slow_subscriber(broker: Broker) -> None:
    """30,000 QoS 1 messages of 8 KiB, to a subscriber that reads 2,000 a second"""
    reader, writer = Client(broker, "reader", 4).subscribe("feed", qos=1), Client(broker, "writer", 4)
    with bystander(broker), ThreadPoolExecutor() as threads:
        sent = threads.submit(exchange, writer, "feed", 30_000, 0)
        (_, received), (acks, _) = exchange(reader, "", 0, 30_000, rate=2000), sent.result()
    broker.check(f"{acks} acknowledged and {received} received in order", acks == received == 30_000)


def mutual_flood(broker: Broker) -> None:
    """Two clients each send the other 60,000 QoS 1 messages of 8 KiB, as fast as their sockets take them"""
    clients = [Client(broker, name, 4).subscribe(name, qos=1) for name in "ab"]
    with bystander(broker), ThreadPoolExecutor() as threads:
        counts = list(threads.map(exchange, clients, "ba", [60_000] * 2, [60_000] * 2))
    broker.check(f"acknowledged and received {counts}", counts == [(60_000, 60_000)] * 2)


def finished_uploads(broker: Broker) -> None:
    """57 clients each finish a publish of 15 MB together, and go quiet"""
    clients, upload = [Client(broker, f"c{number}", 4) for number in range(57)], message("void", LARGE)

    def send(client: Client) -> bool:
        client.socket.sendall(upload)
        return client.verdict() == (PUBACK, 0)

    with bystander(broker), ThreadPoolExecutor(len(clients)) as threads:
        acks = sum(threads.map(send, clients))
    broker.check(f"{acks} acknowledged", acks == len(clients))


def unfinished_uploads(broker: Broker) -> None:
    """60 clients each stop just short of the end of a publish of 15 MB"""
    clients, upload = [Client(broker, f"c{number}", 4) for number in range(60)], message("void", LARGE)[:-1]

    def send(client: Client) -> None:
        client.socket.settimeout(5)
        with suppress(OSError):
            client.socket.sendall(upload)

    with bystander(broker), ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(send, clients))


def unread_downloads(broker: Broker) -> None:
    """60 subscribers are each sent a message of 15 MB, and read nothing"""
    deaf = [Client(broker, f"c{number}").subscribe(f"c{number}") for number in range(60)]
    with bystander(broker):
        acks = publish_all(broker, (message(f"c{number}", LARGE) for number in range(len(deaf))), 1)
    broker.check(f"{acks} acknowledged", acks == len(deaf))


def absent_sessions(broker: Broker) -> None:
    """17 absent sessions are each sent 64 MiB"""
    for number in range(17):
        leave_session(broker, f"away{number}", f"away{number}")
    with bystander(broker):
        acks = publish_all(broker, (message(f"away{number % 17}", bytes(8192)) for number in range(17 * 8192)), 256)
    broker.check(f"{acks} acknowledged", acks == 17 * 8192)


def long_ids(broker: Broker) -> None:
    """8,000 clients with ids of 65,535 bytes ask for lasting sessions"""
    with bystander(broker):
        accepted = sum(Client(broker, f"{number:65535}", expiry=HOUR).is_accepted for number in range(8000))
    broker.check(f"{accepted} accepted", 0 < accepted < 8000)


@contextmanager
def compare_count(broker: Broker) -> Iterator[None]:
    """Checks that what the budget counts meanwhile is within 1.5 times what the process grows by."""
    counted, resident = broker.metric("memory_used_bytes"), broker.memory("VmRSS")
    yield
    time.sleep(0.5)
    counted, resident = broker.metric("memory_used_bytes") - counted, broker.memory("VmRSS") - resident
    broker.check(f"{counted // MIB} MiB counted for {resident // MIB} resident", 1 / 1.5 <= counted / resident <= 1.5)


def small_messages(broker: Broker) -> None:
    """A million small messages for 20 absent sessions"""
    for number in range(20):
        leave_session(broker, f"away{number}", f"away{number}")
    with bystander(broker), compare_count(broker):
        publish_all(broker, (message(f"away{number % 20}", b"1") for number in range(1_000_000)), 1000)


def retained_messages(broker: Broker) -> None:
    """A million small retained messages, or as many as fit"""
    with bystander(broker), compare_count(broker):
        publish_all(broker, (message(f"dev/{number}/state", b"1", retain=True) for number in range(1_000_000)), 1000)


def deep_filters(broker: Broker) -> None:
    """One client subscribes to 10,000 filters of 128 levels"""
    client = Client(broker, "deep")
    with bystander(broker), compare_count(broker):
        for number in range(10_000):
            client.subscribe(str(number) + "/a" * 127, waits=False).receive()


def idle_connections(broker: Broker) -> None:
    """10,000 clients connect, subscribe and go quiet"""
    with bystander(broker), compare_count(broker):
        clients = [Client(broker, f"c{number}").subscribe(f"dev/{number}") for number in range(10_000)]
    broker.figures.append(f"{len(clients)} connected")


def mutual_watchers(broker: Broker) -> list[Client]:
    return [Client(broker, f"c{number}", will=f"will/{number}").subscribe("will/#") for number in range(5000)]


def shutdown(broker: Broker) -> None:
    """SIGTERM, with 5,000 clients whose wills all of them watch"""
    clients, before = mutual_watchers(broker), broker.processor_seconds()
    broker.process.terminate()
    for client in clients:
        assert client.verdict() == (14, 0x8B), "a client was not told of the shutdown"
        client.socket.close()
    _, status, usage = os.wait4(broker.process.pid, 0)
    broker.process.returncode = os.waitstatus_to_exitcode(status)
    seconds = usage.ru_utime + usage.ru_stime - before
    broker.check(f"{seconds:.1f} s of processor time", seconds < 2)


def mass_disconnect(broker: Broker) -> None:
    """5,000 clients, whose wills all of them watch, lose their connections together"""
    clients = mutual_watchers(broker)
    with bystander(broker):
        for client in clients:
            client.socket.close()
        broker.await_metric("sessions", lambda sessions: sessions <= 2)


def delayed_wills(broker: Broker) -> None:
    """10,000 delayed wills fall due together, and 1,000 absent sessions watch them"""
    for number in range(1000):
        leave_session(broker, f"away{number}", "will/#")
    clients = [Client(broker, f"c{number}", will=f"will/{number}", expiry=HOUR, will_delay=2) for number in range(10_000)]
    with bystander(broker):
        for client in clients:
            client.socket.close()
        broker.await_metric("copies_total", lambda copies: copies >= 10_000_000)


def mass_expiry(broker: Broker) -> None:
    """1,000 absent members of a group, holding a million jobs, expire together"""
    members = [Client(broker, f"m{number}", expiry=15).subscribe("$share/g/jobs", qos=1) for number in range(1000)]
    for member in members:
        member.socket.close()
    broker.await_metric("detached_sessions", lambda sessions: sessions == len(members))
    publish_all(broker, (message("jobs", b"1") for _ in range(1_000_000)), 1000)
    broker.figures.append(f"{broker.metric('queued_messages')} queued")
    assert broker.metric("detached_sessions") == len(members), "they expired before their jobs had come"
    with bystander(broker):
        broker.await_metric("detached_sessions", lambda sessions: sessions == 0)
        broker.await_metric("queued_messages", lambda queued: queued <= 1)


def hasty_reconnects(broker: Broker) -> None:
    """One id with a will connects, publishes, says DISCONNECT and closes 1,000 times, never waiting for CONNACK"""
    watcher = Client(broker, "watcher").subscribe("status")
    for _ in range(1000):
        with socket.create_connection(("127.0.0.1", broker.port)) as client:
            client.sendall(connect_packet("hasty", 4, will="status") + message("status", b"here", 0) + b"\xe0\0")
    payloads = watcher.payloads(1001, patience=2)
    broker.check(f"{payloads.count('here')} messages and {payloads.count('gone')} wills", payloads == ["here"] * 1000)


def all_together(broker: Broker) -> None:
    """A full store, full queues and unfinished uploads, and then a slow subscriber"""
    publish_all(broker, (message(f"kept/{number}", bytes(1000), retain=True) for number in range(300_000)), 1000)
    for case in (absent_sessions, finished_uploads, unfinished_uploads, slow_subscriber):
        case(broker)


def default_budget(broker: Broker) -> None:
    """With no --memory-budget: full queues, and then unfinished uploads"""
    broker.figures.append(f"a budget of {broker.metric('memory_budget_bytes') // MIB} MiB")
    absent_sessions(broker)
    unfinished_uploads(broker)


def slow_subscriber_on_a_node(broker: Broker) -> None:
    """The slow subscriber and its publisher on one node of a cluster"""
    slow_subscriber(broker)


CASES: list[Callable[[Broker], None]] = [
    slow_subscriber,
    slow_subscriber_on_a_node,
    mutual_flood,
    finished_uploads,
    unfinished_uploads,
    unread_downloads,
    absent_sessions,
    long_ids,
    small_messages,
    retained_messages,
    deep_filters,
    idle_connections,
    shutdown,
    mass_disconnect,
    delayed_wills,
    mass_expiry,
    hasty_reconnects,
    all_together,
    default_budget,
]


def run(case: Callable[[Broker], None], program: Path) -> bool:
    port, metrics_port = free_port(), free_port()
    command = ["prlimit", f"--data={CAP}", str(program), "--listen", f"127.0.0.1:{port}"]
    command += ["--metrics-addr", f"127.0.0.1:{metrics_port}"]
    if case is not default_budget:
        command += ["--memory-budget", str(BUDGET)]
    with ExitStack() as stack:
        if case is slow_subscriber_on_a_node:
            install(["nats-server"], ["nats-server"])
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            command += ["--nats", f"nats://127.0.0.1:{stack.enter_context(nats(folder, free_port())).port}"]
        broker = Broker(stack.enter_context(serve(command, port)).process, port, metrics_port)
        peak, is_over = 0, threading.Event()

        def follow_peak() -> None:
            """The figure goes with the process, which one case ends."""
            nonlocal peak
            with suppress(OSError):
                while not is_over.wait(0.02):
                    peak = max(peak, broker.memory("VmHWM"))
                peak = max(peak, broker.memory("VmHWM"))

        follower = threading.Thread(target=follow_peak)
        follower.start()
        try:
            case(broker)
        except (AssertionError, OSError, EOFError) as error:
            broker.failures.append(repr(error))
        finally:
            is_over.set()
            follower.join()
        if (status := broker.process.poll()) != (0 if case is shutdown else None):
            broker.failures.append(f"the broker ended with status {status}")
        broker.check(f"a peak of {peak // MIB} MiB", peak < (CAP if case is default_budget else MOST_RESIDENT))
    failures = [f"FAILED: {failure}" for failure in broker.failures]
    print(f"{'FAILED' if failures else 'ok'}: {case.__name__}: {'; '.join(failures + broker.figures)}", flush=True)
    return not failures


def main() -> None:
    by_name = {case.__name__: case for case in CASES}
    listing = "cases:\n" + "\n".join(f"  {name:27}{case.__doc__}" for name, case in by_name.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, all of them")
    parser.add_argument("--broker", type=Path, metavar="FILE", help="a topicroute-broker that is built already")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(by_name):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    program = args.broker or build(is_release=True) / "topicroute-broker"
    outcomes = [run(by_name[name], program) for name in args.cases or by_name]
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
