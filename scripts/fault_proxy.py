"""A proxy on loopback that stands between MQTT clients and a broker, and tampers with their packets."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

CONNECT, PUBLISH, PUBACK = 1, 3, 4


@dataclass
class Packet:
    first_byte: int
    body: bytes

    @property
    def kind(self) -> int:
        return self.first_byte >> 4

    @property
    def topic(self) -> str:
        """Empty unless it is a PUBLISH."""
        return self.body[2 : 2 + int.from_bytes(self.body[:2])].decode() if self.kind == PUBLISH else ""

    @property
    def is_retained(self) -> bool:
        return self.kind == PUBLISH and bool(self.first_byte & 1)

    def __bytes__(self) -> bytes:
        header, length = bytearray([self.first_byte]), len(self.body)
        while length >= 128:
            header.append(length % 128 | 128)
            length //= 128
        return bytes(header + bytes([length]) + self.body)

    @staticmethod
    async def read(stream: asyncio.StreamReader) -> "Packet":
        first_byte, byte = await stream.readexactly(2)
        length, shift = byte & 127, 7
        while byte & 128:
            [byte] = await stream.readexactly(1)
            length, shift = length | (byte & 127) << shift, shift + 7
        return Packet(first_byte, await stream.readexactly(length))


@dataclass
class Pipe:
    """One direction of a connection. It keeps its order, and its close comes last."""

    writer: asyncio.StreamWriter
    delay: float
    queue: asyncio.Queue[tuple[float, Packet | None]] = field(default_factory=asyncio.Queue)

    def send(self, packet: Packet | None) -> None:
        self.queue.put_nowait((asyncio.get_running_loop().time() + self.delay, packet))

    async def run(self) -> None:
        while True:
            due, packet = await self.queue.get()
            if (wait := due - asyncio.get_running_loop().time()) > 0:
                await asyncio.sleep(wait)
            if packet is None or self.writer.is_closing():
                return self.writer.close()
            self.writer.write(bytes(packet))


@dataclass
class Connection:
    source: str
    to_client: Pipe
    to_broker: Pipe

    def acknowledge(self, packet: Packet) -> None:
        """Answers a QoS 1 copy in the client's place, so that the broker goes on."""
        start = 2 + len(packet.topic.encode())
        if packet.first_byte & 6:
            self.to_broker.send(Packet(PUBACK << 4, packet.body[start : start + 2]))


# Takes a packet, and gives those that go on in its place.
Tamper = Callable[[Connection, Packet], list[Packet]]


def untouched(_: Connection, packet: Packet) -> list[Packet]:
    return [packet]


@contextmanager
def proxy(port: int, down: Tamper = untouched, up: Tamper = untouched, delay: float = 0) -> Iterator[str]:
    """Gives its URL. `down` has the broker's packets, and `delay` is for each direction."""

    async def forward(reader: asyncio.StreamReader, pipe: Pipe, connection: Connection, tamper: Tamper) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                for packet in tamper(connection, await Packet.read(reader)):
                    pipe.send(packet)
        pipe.send(None)

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", port)
        connection = Connection(to_client.get_extra_info("peername")[0], Pipe(to_client, delay), Pipe(to_broker, delay))
        await asyncio.gather(
            forward(from_client, connection.to_broker, connection, up),
            forward(from_broker, connection.to_client, connection, down),
            connection.to_broker.run(),
            connection.to_client.run(),
        )

    async def stop() -> None:
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(stop(), loop).result(5)
        loop.call_soon_threadsafe(loop.stop)
