"""Three brokers and three NATS servers on loopback, each of which can be killed, frozen or cut off."""

import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lasting_clients import require
from servers import fetch, free_port


class Network:
    """Carries every connection between the processes. Each has the names of both its ends."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.cut_off = ""
        self.resets = False

    def cut(self, name: str, resets: bool = False) -> None:
        """Holds up its bytes, or with `resets` breaks its connections. No name mends all."""
        with self.changed:
            self.cut_off, self.resets = name, resets
            self.changed.notify_all()

    def wire(self, port: int, *ends: str) -> int:
        """Gives a port that leads to `port`."""
        listener = socket.create_server(("127.0.0.1", free_port()))

        def accept() -> None:
            while True:
                near, names = listener.accept()[0], set(ends)
                try:
                    far = socket.create_connection(("127.0.0.1", port))
                except OSError:
                    near.close()
                    continue
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                for source, sink in [(near, far), (far, near)]:
                    threading.Thread(target=self.carry, args=(source, sink, names), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return int(listener.getsockname()[1])

    def carry(self, source: socket.socket, sink: socket.socket, names: set[str]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 18):
                # All of a server's routes come to one port, and say who they are from.
                if len(names) < 2 and (greeting := re.search(rb'"server_name":"(server\d)"', data)):
                    names.add(greeting[1].decode())
                with self.changed:
                    self.changed.wait_for(lambda: self.cut_off not in names or self.resets)
                    if self.cut_off in names:
                        break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


class Process:
    def __init__(self, name: str, folder: Path, port: int, command: list[str], ready: str) -> None:
        self.name, self.port, self.command, self.ready = name, port, command, ready
        self.log, self.starts = folder / f"{name}.log", 0
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.starts = self.log.read_text().count(self.ready) if self.child else 0
        with self.log.open("a") as log:
            self.child = subprocess.Popen(self.command, stdout=log, stderr=log)

    def is_ready(self) -> bool:
        require(not self.has_ended(), f"{self.name} starts: {self.log.read_text()[-500:]}")
        return self.log.read_text().count(self.ready) > self.starts

    def has_ended(self) -> bool:
        return self.child is None or self.child.poll() is not None

    def signal(self, how: signal.Signals) -> None:
        if self.child:
            self.child.send_signal(how)
            if how == signal.SIGKILL:
                self.child.wait()


class FaultyCluster:
    def __init__(self, programs: Path, nats_server: str, folder: Path) -> None:
        self.network, self.servers, self.nodes = Network(), [], []
        self.metrics: list[int] = []
        routes = [free_port() for _ in range(3)]
        wires = [f"127.0.0.1:{self.network.wire(port, f'server{n}')}" for n, port in enumerate(routes)]
        for n, route in enumerate(routes):
            name, port = f"server{n}", free_port()
            others = [f"nats://{wire}" for wire in wires if wire != wires[n]]
            (folder / f"{name}.conf").write_text(
                f'server_name: {name}\nlisten: "127.0.0.1:{port}"\njetstream {{ store_dir: "{folder / name}" }}\n'
                f'cluster {{ name: all, listen: "127.0.0.1:{route}", advertise: "{wires[n]}", no_advertise: true, routes: {others} }}\n'
            )
            self.servers.append(Process(name, folder, port, [nats_server, "-c", str(folder / f"{name}.conf")], "Server is ready"))
        for n in range(3):
            name, port = f"node{n}", free_port()
            self.metrics.append(free_port())
            urls = ",".join(f"127.0.0.1:{self.network.wire(server.port, name, server.name)}" for server in self.servers)
            command = [str(programs / "topicroute-broker"), "--listen", f"127.0.0.1:{port}", "--metrics-addr", f"127.0.0.1:{self.metrics[n]}"]
            command += ["--nats", urls, "--nats-node", name, "--nats-replicas", "3", "--data-dir", str(folder / name)]
            self.nodes.append(Process(name, folder, port, command, "Listening on"))

    def start(self) -> None:
        for processes in (self.servers, self.nodes):
            for process in processes:
                process.start()
            self.wait(lambda: all(it.is_ready() for it in processes))  # noqa: B023

    @staticmethod
    def wait(is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 60
        while not is_done():
            require(time.monotonic() < deadline, "the cluster starts")
            time.sleep(0.05)

    def drops(self) -> list[str]:
        """What the nodes have counted since each last started."""
        pages = [fetch(port, "metrics") for port in self.metrics]
        return [line for page in pages for line in re.findall(r"^topicroute_(?!broker)\w*dropped\w*\{.*\} [1-9]\d*", page, re.MULTILINE)]

    def stop(self) -> None:
        for process in self.nodes + self.servers:
            process.signal(signal.SIGKILL)
