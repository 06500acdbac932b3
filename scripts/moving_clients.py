"""MQTT clients that move between a cluster's nodes, and the history of what they saw."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from cluster import connect_packet, sized
from lasting_clients import DUP, PUBACK, PUBLISH, PUBREC, WINDOW, Peer, Publisher, Retainer, Subscriber, Tally, require

PINGRESP = 13

# Messages a second from each publisher.
PACE = 60


class Sender(Publisher):
    def __init__(self, name: str, qos: int, dice: random.Random, version: int = 5) -> None:
        super().__init__(name, qos, dice, version)
        self.due = 0.0
        self.numbers: dict[bytes, int] = {}
        # Those that it sent more than once, and those that were unacknowledged when its node was taken for dead.
        self.resent: set[int] = set()
        self.in_doubt: set[int] = set()
        self.may_be_late: set[int] = set()
        self.is_stranded = False

    def unacknowledged(self) -> set[int]:
        return {self.numbers[packet_id] for packet_id, (first, _) in self.unfinished.items() if first >> 4 == PUBLISH}

    def resume(self) -> None:
        self.resent |= self.unacknowledged()
        self.may_be_late |= self.unacknowledged() if self.is_stranded else set()
        super().resume()

    def act(self) -> None:
        packet_id = (self.sent % (2 * WINDOW) + 1).to_bytes(2, "big")
        if len(self.unfinished) < WINDOW and packet_id not in self.unfinished and not self.is_winding_down and time.monotonic() > self.due:
            topic, payload, retain = self.next_message()
            self.unfinished[packet_id] = (0x30 | self.qos << 1 | retain, sized(topic.encode()) + packet_id + self.no_properties + payload)
            self.send(*self.unfinished[packet_id])
            self.numbers[packet_id], self.sent, self.due = self.sent, self.sent + 1, time.monotonic() + 1 / PACE

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 in (PUBACK, PUBREC) and body[2:3] == b"\x80" and self.is_stranded:
            self.in_doubt.add(self.numbers[body[:2]])
            del self.unfinished[body[:2]]
        else:
            super().handle(first, body)


class Keeper(Sender, Retainer):
    """Sets and deletes retained values."""


class Record(Tally):
    """Each publisher's numbers as they reached one subscriber or group, and whether each had DUP."""

    def __init__(self, name: str, is_ordered: bool) -> None:
        super().__init__(is_ordered)
        self.name, self.is_duplicate = name, False
        self.arrivals: defaultdict[str, list[tuple[int, bool]]] = defaultdict(list)

    def add(self, publisher: str, number: int, qos: int) -> None:
        self.arrivals[publisher].append((number, self.is_duplicate))
        self.numbers[publisher].add(number)

    def missing(self, sender: Sender) -> list[int]:
        return sorted(set(range(sender.sent)) - sender.in_doubt - self.numbers[sender.name])

    def check(self, sender: Sender) -> None:
        arrivals = [(number, is_duplicate) for number, is_duplicate in self.arrivals[sender.name] if number not in sender.in_doubt]
        require(not self.missing(sender), f"loss: {self.name} lacks {sender.name}'s {self.missing(sender)[:20]}")
        # At QoS 1 a message may come again with DUP, or when its publisher has sent it again, or to another member.
        counts = Counter(number for number, is_duplicate in arrivals if sender.qos == 2 or not is_duplicate and number not in sender.resent)
        repeated = [number for number, count in counts.items() if count > 1 and (sender.qos == 2 or self.is_ordered)]
        require(not repeated, f"repeats: {self.name} got {sender.name}'s {repeated[:20]} again")
        firsts = list(dict.fromkeys(number for number, _ in arrivals if number not in sender.may_be_late))
        swapped = [pair for pair in pairwise(firsts) if pair[0] > pair[1] and self.is_ordered]
        require(not swapped, f"order: {self.name} got {sender.name}'s {swapped[:20]}")


class Reader(Subscriber):
    def __init__(self, name: str, text: str, record: Record, version: int = 5) -> None:
        super().__init__(name, text, record, version)
        self.record = record

    def resume(self) -> None:
        if not self.record.is_ordered:
            # A node that stops gives a member's copies to the others.
            self.unanswered = []
        super().resume()

    def handle(self, first: int, body: bytes) -> None:
        self.record.is_duplicate = bool(first & DUP)
        super().handle(first, body)


class Watcher(Peer):
    """Sees each twin's wills and greetings, by their topics."""

    def __init__(self) -> None:
        super().__init__("watcher")
        self.topics: list[str] = []
        self.unreleased: set[bytes] = set()
        self.is_subscribed = False

    def resume(self) -> None:
        if not self.is_subscribed:
            self.send(0x82, b"\0\1\0" + sized(b"twin/#") + b"\2")

    def handle(self, first: int, body: bytes) -> None:
        self.is_subscribed = True
        if first >> 4 == PUBLISH:
            packet_id = body[2 + body[1] :][:2]
            self.topics += [] if packet_id in self.unreleased else [body[2 : 2 + body[1]].decode()]
            self.unreleased.add(packet_id)
            self.send(0x50, packet_id)
        elif first == 0x62:
            self.unreleased.discard(body[:2])
            self.send(0x70, body[:2])

    def is_done(self) -> bool:
        return self.is_ready and self.is_subscribed


class Twin(Peer):
    """One of many connections with one client id. It has a will, says that it is there, and then pings."""

    def __init__(self, name: str, serial: int) -> None:
        super().__init__(name)
        self.topic, self.due = f"twin/{name}/{serial}", 0.0
        self.accepted_at = self.pinged_at = self.last_answered = 0.0

    def hello(self) -> bytes:
        return connect_packet(self.name, will=f"{self.topic}/will", will_qos=2)

    def resume(self) -> None:
        self.accepted_at = time.monotonic()
        self.send(0x34, sized(f"{self.topic}/here".encode()) + b"\0\1\0")

    def act(self) -> None:
        if self.pinged_at == self.last_answered and time.monotonic() > self.pinged_at + 0.02:
            self.pinged_at = time.monotonic()
            self.send(0xC0, b"")

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 == PINGRESP:
            self.last_answered = self.pinged_at


@dataclass
class Twins:
    """Each connects once the one before has been answered, and leaves that one open."""

    name: str
    connections: list[Twin] = field(default_factory=list)

    def is_waiting(self) -> bool:
        return any(it.socket and not it.is_ready for it in self.connections[-1:])

    def connect(self, port: int) -> None:
        self.connections.append(Twin(self.name, len(self.connections)))
        with suppress(ConnectionError):
            self.connections[-1].connect(port)

    def accepted(self) -> list[Twin]:
        return [it for it in self.connections if it.accepted_at]

    def check(self, topics: list[str]) -> None:
        counts, places = Counter(topics), {topic: place for place, topic in enumerate(topics)}
        for older, newer in pairwise(self.accepted()):
            require(older.last_answered < newer.accepted_at, f"double connection: {older.topic} was served after {newer.topic} was accepted")
        for twin in self.accepted():
            require(counts[f"{twin.topic}/will"] == 1, f"wills: {twin.topic}'s came {counts[f'{twin.topic}/will']} times")
        for older, newer in pairwise(self.accepted()):
            require(places[f"{older.topic}/will"] < places.get(f"{newer.topic}/here", len(topics)), f"order: {older.topic}'s will came late")
