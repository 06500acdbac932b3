"""MQTT clients that never forget, and that check what a broker which may crash owes them."""

import random
import select
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from cluster import connect_packet, packet, sized

CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK, UNSUBACK = 2, 3, 4, 5, 6, 7, 9, 11
DUP, WINDOW = 8, 16


class Broken(Exception):
    """The broker has broken a promise."""


def require(holds: bool, promise: str) -> None:
    if not holds:
        raise Broken(promise)


class Peer:
    """A lasting session."""

    def __init__(self, name: str, version: int = 5) -> None:
        self.name, self.version, self.no_properties = name, version, b"\0" * (version == 5)
        self.socket: socket.socket | None = None
        self.input, self.output = bytearray(), bytearray()
        self.has_session = self.is_ready = self.is_winding_down = False

    def hello(self) -> bytes:
        return connect_packet(self.name, self.version, expiry=3600)

    def connect(self, port: int) -> None:
        self.close()
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket.setblocking(False)
        self.input, self.output = bytearray(), bytearray(self.hello())

    def close(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket, self.is_ready = None, False

    def send(self, first: int, body: bytes) -> None:
        self.output += packet(first, body)

    def exchange(self) -> None:
        """Reads and writes what it can without waiting."""
        assert self.socket
        try:
            with suppress(BlockingIOError):
                more = self.socket.recv(1 << 18)
                if not more:
                    raise ConnectionResetError
                self.input += more
                self.handle_input()
            if self.is_ready:
                self.act()
            with suppress(BlockingIOError):
                del self.output[: self.socket.send(self.output)]
        except ConnectionError:
            self.close()

    def handle_input(self) -> None:
        while last := next((at for at in range(1, min(5, len(self.input))) if self.input[at] < 128), 0):
            end = last + 1 + sum((byte & 127) << 7 * place for place, byte in enumerate(self.input[1 : last + 1]))
            if end > len(self.input):
                return
            first, body = self.input[0], bytes(self.input[last + 1 : end])
            del self.input[:end]
            if first >> 4 != CONNACK:
                self.handle(first, body)
            elif body[1] == 0:
                require(body[0] == 1 or not self.has_session, f"{self.name}'s session is kept")
                self.has_session = self.is_ready = True
                self.resume()

    def resume(self) -> None:
        """After each CONNACK."""

    def handle(self, first: int, body: bytes) -> None:
        """For any other packet."""

    def act(self) -> None:
        """At each turn while it is connected."""

    def is_done(self) -> bool:
        return self.is_ready


class Publisher(Peer):
    """Sends numbered messages, and after a crash sends again what is unfinished, as the standard says."""

    def __init__(self, name: str, qos: int, dice: random.Random, version: int = 5) -> None:
        super().__init__(name, version)
        self.qos, self.dice, self.sent = qos, dice, 0
        self.unfinished: dict[bytes, tuple[int, bytes]] = {}

    def next_message(self) -> tuple[str, bytes, bool]:
        return f"load/{self.name}", (b"%d" % self.sent).ljust(self.dice.choice([0] * 30 + [2000, 60_000])), False

    def resume(self) -> None:
        for first, body in self.unfinished.values():
            self.send(first | DUP * (first >> 4 == PUBLISH), body)

    def act(self) -> None:
        while len(self.unfinished) < WINDOW and not self.is_winding_down:
            # With few ids, one that the broker has wrongly kept or forgotten is soon used again.
            (topic, payload, retain), number = self.next_message(), (self.sent % (2 * WINDOW) + 1).to_bytes(2, "big")
            self.unfinished[number] = (0x30 | self.qos << 1 | retain, sized(topic.encode()) + number + self.no_properties + payload)
            self.send(*self.unfinished[number])
            self.sent += 1

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 in (PUBACK, PUBREC):
            require(body[2:3] in (b"", b"\0", b"\x10"), f"{self.name}'s messages are accepted")
        if first >> 4 == PUBREC:
            self.unfinished[body[:2]] = (0x62, body[:2])
            self.send(0x62, body[:2])
        elif first >> 4 in (PUBACK, PUBCOMP):
            del self.unfinished[body[:2]]

    def is_done(self) -> bool:
        return self.is_ready and not self.unfinished


class Retainer(Publisher):
    """Sets and deletes retained values."""

    def __init__(self, name: str, qos: int, dice: random.Random, version: int = 5) -> None:
        super().__init__(name, qos, dice, version)
        self.history: list[tuple[str, bytes]] = []

    def next_message(self) -> tuple[str, bytes, bool]:
        self.history.append((f"state/{self.dice.randrange(40)}", self.dice.choice([b"", b"%d" % self.sent])))
        return *self.history[-1], True

    def check(self, stored: dict[str, bytes]) -> None:
        acknowledged = self.sent - len(self.unfinished)
        for topic, value in ({name: b"" for name in stored} | dict(self.history[:acknowledged])).items():
            found = stored.get(topic, b"")
            require(found == value or (topic, found) in self.history[acknowledged:], f"{topic} has its acknowledged value {value!r}, not {found!r}")


class Switcher(Peer):
    """Subscribes to one filter after another, and learns from each UNSUBACK whether the last change was kept."""

    def __init__(self) -> None:
        super().__init__("switcher")
        self.step, self.is_waiting, self.is_repeat = 0, False, False

    def resume(self) -> None:
        self.is_repeat, self.is_waiting = self.is_waiting, False

    def act(self) -> None:
        if not self.is_waiting:
            self.is_waiting, text = True, sized(b"switch/%d" % (self.step // 3))
            self.send(*[(0x82, b"\0\1\0" + text + b"\1"), (0xA2, b"\0\1\0" + text)][self.step % 3 > 0])

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 in (SUBACK, UNSUBACK):
            wanted = [[1], [0, 0x11] if self.is_repeat else [0], [0x11]][self.step % 3]
            require(body[3] in wanted, "an acknowledged SUBSCRIBE or UNSUBSCRIBE is kept")
            self.step, self.is_waiting, self.is_repeat = self.step + 1, False, False


class Dying(Peer):
    """Has a will at QoS 2, which is message 0 of a publisher of its name."""

    def hello(self) -> bytes:
        will = sized(f"load/{self.name}".encode()) + sized(b"0")
        return packet(0x10, sized(b"MQTT") + bytes([4, 0x16, 0, 0]) + sized(self.name.encode()) + will)


class Tally:
    """The messages that have reached one subscriber, or one group."""

    def __init__(self, is_ordered: bool) -> None:
        self.is_ordered = is_ordered
        self.numbers: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, publisher: str, number: int, qos: int) -> None:
        seen = self.numbers[publisher]
        require(qos == 1 or number not in seen, f"{publisher}'s message {number} at QoS 2 arrives once")
        require(not self.is_ordered or number <= len(seen), f"{publisher}'s message {len(seen)} arrives before {number}")
        seen.add(number)


class Subscriber(Peer):
    """It answers a turn late, so that every crash finds messages that it must be sent again."""

    def __init__(self, name: str, text: str, tally: Tally, version: int = 5) -> None:
        super().__init__(name, version)
        self.text, self.tally, self.is_subscribed = text, tally, False
        self.unreleased: set[bytes] = set()
        self.unanswered: list[tuple[bytes, int, bytes]] = []
        self.owed: dict[bytes, bytes] = {}

    def resume(self) -> None:
        self.owed |= {number: body for number, _, body in self.unanswered}
        self.unanswered = []
        if not self.is_subscribed:
            self.send(0x82, b"\0\1" + self.no_properties + sized(self.text.encode()) + b"\2")

    def handle(self, first: int, body: bytes) -> None:
        self.is_subscribed |= first >> 4 == SUBACK
        if first >> 4 == PUBREL:
            self.unreleased.discard(body[:2])
            self.send(0x70, body[:2])
        elif first >> 4 == PUBLISH:
            qos, end = first >> 1 & 3, 2 + body[1]
            number, payload = body[end : end + 2], body[end + 2 + len(self.no_properties) :]
            require(self.owed.pop(number, body) == body and (bool(first & DUP) or not self.owed), "an unanswered message comes again first, with DUP and its packet id")
            if qos == 1 or number not in self.unreleased:
                self.tally.add(body[7:end].decode(), int(payload), qos)
            self.unreleased |= {number} if qos == 2 else set()
            self.unanswered.append((number, qos, body))

    def act(self) -> None:
        count = len(self.unanswered) if self.is_winding_down else max(len(self.unanswered) - 3, 0)
        for number, qos, _ in self.unanswered[:count]:
            self.send(0x40 if qos == 1 else 0x50, number)
        del self.unanswered[:count]

    def is_done(self) -> bool:
        return self.is_ready and self.is_subscribed and not self.owed and not self.unreleased


def run(peers: Sequence[Peer], seconds: float, is_done: Callable[[], bool] = lambda: False) -> bool:
    """Gives the peers their turns, and says whether `is_done` came true in time."""
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            return False
        select.select([peer.socket for peer in peers if peer.socket], [], [], 0.002)
        for peer in peers:
            if peer.socket:
                peer.exchange()
    return True
