#!/usr/bin/env python3
"""Nodes joined through NATS: the library's tests that need a server, and then brokers as processes.

It installs Debian's nats-server and openssl if they are missing.
"""

import base64
import binascii
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from servers import ROOT, Server, build, expect, free_port, install, serve

PATIENCE = 40
PUBLISH, PUBACK, PUBREC, SUBACK, DISCONNECT = 3, 4, 5, 9, 14
ANYWHERE = ["--listen", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"]


def sized(data: bytes) -> bytes:
    return len(data).to_bytes(2, "big") + data


def packet(first: int, body: bytes) -> bytes:
    groups = [len(body) >> shift & 127 for shift in range(0, max(len(body).bit_length(), 1), 7)]
    return bytes([first, *(group | 128 for group in groups[:-1]), groups[-1]]) + body


def connect_packet(name: str, version: int = 5, will: str = "", expiry: int = 0, will_delay: int = 0, login: tuple[str, ...] = (),
                   will_qos: int = 0) -> bytes:
    """With an expiry, it asks for a lasting session."""

    def seconds(property_id: int, value: int) -> bytes:
        return bytes([5, property_id]) + value.to_bytes(4, "big") if version == 5 else b""

    flags = (4 | will_qos << 3 if will else 0) | (0 if expiry else 2) | (0xC0 if login else 0)
    hello = sized(b"MQTT") + bytes([version, flags, 0, 0]) + seconds(0x11, expiry) + sized(name.encode())
    return packet(0x10, hello + (seconds(0x18, will_delay) + sized(will.encode()) + sized(b"gone") if will else b"")
                  + b"".join(sized(word.encode()) for word in login))


class Client:
    """Just enough MQTT to see when an acknowledgement comes, and what it says."""

    def __init__(self, broker: Server | int, name: str, version: int = 5, will: str = "", expiry: int = 0, will_delay: int = 0,
                 login: tuple[str, ...] = (), will_qos: int = 0) -> None:
        self.socket = socket.create_connection(("127.0.0.1", broker if isinstance(broker, int) else broker.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.no_properties = b"\0" if version == 5 else b""
        self.input = bytearray()
        self.socket.sendall(connect_packet(name, version, will, expiry, will_delay, login, will_qos))
        answer = self.receive()
        self.is_accepted = not isinstance(answer, str) and answer[1][1] == 0
        self.is_resumed = not isinstance(answer, str) and answer[1][0] == 1
        self.properties = b"" if isinstance(answer, str) else answer[1][3:]

    def send(self, first: int, body: bytes) -> None:
        self.socket.sendall(packet(first, body))

    def read(self, count: int) -> bytes:
        while len(self.input) < count:
            if not (more := self.socket.recv(1 << 16)):
                raise EOFError
            self.input += more
        data = bytes(self.input[:count])
        del self.input[:count]
        return data

    def receive(self, patience: float = PATIENCE) -> tuple[int, bytes] | str:
        """The type and the body of a packet, or why there is none."""
        if self.socket.gettimeout() != patience:
            self.socket.settimeout(patience)
        try:
            first, group = self.read(2)
            size, shift = group & 127, 7
            while group > 127:
                group = self.read(1)[0]
                size, shift = size | (group & 127) << shift, shift + 7
            return first >> 4, self.read(size)
        except TimeoutError:
            return "nothing"
        except (EOFError, ConnectionResetError):
            return "closed"

    def verdict(self) -> tuple[int, int] | str:
        """The type and the reason code of an acknowledgement."""
        found = self.receive()
        return found if isinstance(found, str) else (found[0], (found[1] + b"\0")[0 if found[0] == DISCONNECT else 2])

    def subscribe(self, text: str, waits: bool = True, qos: int = 0) -> "Client":
        self.send(0x82, b"\0\1" + self.no_properties + sized(text.encode()) + bytes([qos]))
        if waits:
            assert self.receive() == (SUBACK, b"\0\1" + self.no_properties + bytes([qos]))
        return self

    def publish(self, topic: str, payload: bytes, qos: int = 1, properties: bytes = b"") -> "Client":
        fields = (b"\0\7" if qos else b"") + (bytes([len(properties)]) + properties if self.no_properties else b"")
        self.send(0x30 | qos << 1, sized(topic.encode()) + fields + payload)
        return self

    def payloads(self, count: int, patience: float = PATIENCE) -> list[str]:
        """Of up to `count` messages with no properties."""
        found: list[str] = []
        while len(found) < count and not isinstance(message := self.receive(patience), str):
            found.append(message[1][3 + message[1][1] :].decode())
        return found


@contextmanager
def nats(folder: Path, port: int, settings: str = "") -> Iterator[Server]:
    config = folder / "nats.conf"
    config.write_text(f'listen: "127.0.0.1:{port}"\njetstream {{ store_dir: "{folder}" }}\n{settings}\n')
    with serve(["nats-server", "--config", str(config)], port) as server:
        yield server


@contextmanager
def node(programs: Path, *args: str) -> Iterator[tuple[Server, Callable[[str], str]]]:
    """A broker, and a way to read one of its cluster's metrics."""
    port, metrics = free_port(), f"127.0.0.1:{free_port()}"
    command = [str(programs / "topicroute-broker"), "--listen", f"127.0.0.1:{port}", "--metrics-addr", metrics]

    def read(pattern: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
            return " ".join(re.findall(f"^topicroute_cluster_{pattern}", page.read().decode(), re.MULTILINE))

    # It listens for metrics after it does for clients.
    with serve([*command, *args], int(metrics.split(":")[1])) as broker:
        yield Server(broker.process, port), read


def freeze(server: Server) -> None:
    """Waits until it has stopped, since its other threads run on for a moment after the signal."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


def eventually(what: str, read: Callable[[], object], wanted: object) -> None:
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    expect(what, found, wanted)


def check_brokers(programs: Path, folder: Path) -> None:
    port = free_port()
    with ExitStack() as stack:
        server = stack.enter_context(nats(folder, port))
        join = ["--nats", f"nats://127.0.0.1:{port}"]
        a, metric = stack.enter_context(node(programs, *join, "--nats-buffer", "2000"))
        b = stack.enter_context(node(programs, *join))[0]
        sender, near, far = Client(a, "sender"), Client(a, "near").subscribe("lab/#"), Client(b, "far").subscribe("+/x")
        documented = set(re.findall(r"`topicroute_cluster_(\w+)`", (ROOT / "docs/metrics.md").read_text()))
        expect("the documented metrics are there from the start", set(metric(r"(\w+)").split()), documented)

        properties = b"\x26" + sized(b"key") + sized(b" two\r\nlines ")
        expect("a publish is acknowledged", sender.publish("lab/x", b"hi", 1, properties).verdict(), (PUBACK, 0))
        whole = (PUBLISH, sized(b"lab/x") + bytes([len(properties)]) + properties + b"hi")
        expect("it reaches both nodes, with its properties", [near.receive(), far.receive()], [whole] * 2)

        largest = int.from_bytes(sender.properties[sender.properties.index(0x27) + 1 :][:4])
        fills = packet(0x33, sized(b"k") + b"\0\7\0" + b"x" * (largest - 10))
        sender.socket.sendall(fills)
        expect("CONNACK's limit is carried", (len(fills), largest >> 10, sender.verdict()), (largest, 1023, (PUBACK, 0)))
        refused = subprocess.run([programs / "topicroute-broker", *ANYWHERE, *join, "--max-packet-size", "2000000"], capture_output=True, text=True)
        expect("one that is not is refused at the start", (refused.returncode, "raise max_payload" in refused.stderr), (2, True))
        big = b"x" * (1 << 20)
        expect("a long name is refused", sender.publish("n" * 3901, b"").verdict(), (PUBACK, 0x90))
        expect("a large payload is refused", sender.publish("lab/x", big, 2).verdict(), (PUBREC, 0x97))
        expect("also at QoS 0", Client(a, "").publish("lab/x", big, 0).verdict(), (DISCONNECT, 0x95))
        old = Client(a, "old", 4)
        freeze(server)
        expect("MQTT 3.1.1 waits for earlier verdicts", old.publish("old/x", b"").publish("lab/x", big).receive(0.3), "nothing")
        server.process.send_signal(signal.SIGCONT)
        expect("and is closed after them", [old.verdict(), old.verdict(), far.payloads(1)], [(PUBACK, 0), "closed", [""]])
        for number in range(3000):
            sender.publish("lab/x", b"%d" % number, 0)
        wanted = [str(number) for number in range(3000)]
        expect("a burst waits for a small buffer", near.payloads(3000) == far.payloads(3000) == wanted, True)

        sender.send(0x33, sized(b"kept") + b"\0\7\0value")
        sender.verdict()
        orders = set()
        for _ in range(20):
            client = Client(b, "replayed")
            client.socket.sendall(packet(0x82, b"\0\1\0" + sized(b"kept") + b"\0") + packet(0xA2, b"\0\2\0" + sized(b"kept")))
            orders.add(client.receive()[0])
        expect("SUBACK comes before the replay, and before UNSUBACK", orders, {SUBACK})

        late = Client(b, "late")
        server.process.kill()
        eventually("the link is shown down", lambda: metric(r"link_up (\d)"), "0")
        for number in range(3):
            sender.publish("lab/x", b"%d" % number + b" " * (2000 if number == 1 else 0))
        late.subscribe("lab/z", waits=False)
        expect("local routing goes on until the buffer is full", len(near.payloads(3, patience=0.5)), 2)
        expect("acknowledgements wait", [client.receive(0.1) for client in (sender, late)], ["nothing"] * 2)
        stack.enter_context(nats(folder, port))
        expect("after a restart, all are acknowledged", [sender.verdict() for _ in range(3)], [(PUBACK, 0)] * 3)
        expect("and arrive", ([it.strip() for it in far.payloads(3)], late.receive()[0]), (["0", "1", "2"], SUBACK))


def check_clients(programs: Path, folder: Path) -> None:
    port = free_port()
    with ExitStack() as stack:
        stack.enter_context(nats(folder, port))
        join = ["--nats", f"nats://127.0.0.1:{port}", "--nats-failure-timeout", "3s"]
        (a, _), (b, metric), (c, _) = (stack.enter_context(node(programs, *join)) for _ in range(3))
        watcher, sender = Client(b, "watcher").subscribe("status"), Client(b, "sender")

        first = Client(a, "twin", will="status", will_qos=1)
        second = Client(b, "twin").publish("status", b"back")
        expect("a takeover closes the older connection", (first.verdict(), second.verdict()), ((DISCONNECT, 0x8E), (PUBACK, 0)))
        expect("its will comes before the newer one's message", watcher.payloads(2), ["gone", "back"])

        mover = Client(a, "mover", expiry=600).subscribe("queue", qos=2)
        assert mover.publish("status", b"once", 2).verdict() == (PUBREC, 0) and sender.publish("queue", b"sent", 2).verdict() == (PUBREC, 0)
        unanswered = mover.receive()
        mover.socket.close()
        assert sender.publish("queue", b"queued").verdict() == (PUBACK, 0)
        mover = Client(c, "mover", expiry=600)
        expect("a session follows its client", (mover.is_resumed, mover.receive(), mover.receive()[1][-6:]), (True, unanswered, b"queued"))
        assert mover.publish("status", b"once", 2).verdict() == (PUBREC, 0) and sender.publish("status", b"end").verdict() == (PUBACK, 0)
        expect("with its QoS 2 state", watcher.payloads(2), ["once", "end"])

        leaving = Client(a, "leaving", expiry=600).subscribe("$share/g/jobs", qos=1)
        assert all(sender.publish("jobs", b"job").verdict() == (PUBACK, 0) for _ in range(10)) and len(leaving.payloads(10)) == 10
        staying = Client(b, "staying").subscribe("$share/g/jobs")
        doomed = [Client(a, f"doomed{delay}", will="status", expiry=600, will_delay=delay) for delay in (0, 2)]
        a.process.terminate()
        expect("a stopping node says so", [client.verdict() for client in doomed], [(DISCONNECT, 0x8B)] * 2)
        expect("its wills go out, delayed or not", watcher.payloads(2), ["gone"] * 2)
        expect("its member's copies go to another", (len(staying.payloads(10)), a.process.wait(PATIENCE)), (10, 0))
        expect("and its sessions are handed on", Client(b, "leaving", expiry=600).is_resumed, True)

        killed = Client(c, "killed", will="status")
        c.process.kill()
        expect("a killed node's will goes out once", (killed.verdict(), watcher.payloads(1), watcher.receive(1)), ("closed", ["gone"], "nothing"))
        eventually("it is shown down", lambda: sorted(metric(r"peer_down\S+ (\d)").split())[-1], "1")
        expect("its client starts afresh elsewhere", Client(b, "mover", expiry=600).is_resumed, False)


def check_slow_subscriber(programs: Path, folder: Path) -> None:
    """The subscriber acknowledges one message at a time, and the publisher sends them all at once."""
    port = free_port()
    with nats(folder, port), node(programs, "--nats", f"nats://127.0.0.1:{port}", "--max-queued", "20") as (broker, _):
        slow, sender = Client(broker, "slow").subscribe("feed", qos=1), Client(broker, "sender")
        numbers = [number.to_bytes(2, "big") for number in range(1, 501)]
        sender.socket.sendall(b"".join(packet(0x32, sized(b"feed") + number + b"\0" + number) for number in numbers))
        received: list[bytes] = []
        while len(received) < len(numbers) and not isinstance(message := slow.receive(), str):
            received.append(message[1][-2:])
            slow.send(0x40, message[1][6:8])
        expect("a subscriber with a short queue loses nothing", received == numbers, True)
        acks = [(found[0], found[1][:3].ljust(3, b"\0")) for found in (sender.receive() for _ in numbers) if not isinstance(found, str)]
        expect("and its publisher's acknowledgements are in order", acks == [(PUBACK, number + b"\0") for number in numbers], True)


def check_many_groups(programs: Path, folder: Path) -> None:
    def resident_with_groups(*args: str) -> int:
        with node(programs, *args) as (broker, _):
            member = Client(broker, "member")
            for first in range(0, 50_000, 1000):
                member.send(0x82, b"\0\1\0" + b"".join(sized(b"$share/g%d/jobs/%d" % (n, n)) + b"\1" for n in range(first, first + 1000)))
                assert member.receive() == (SUBACK, b"\0\1\0" + b"\1" * 1000)
            return int(Path(f"/proc/{broker.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    port = free_port()
    with nats(folder, port):
        alone, joined = resident_with_groups(), resident_with_groups("--nats", f"nats://127.0.0.1:{port}")
    expect(f"50,000 groups take {joined} MiB on a node, under twice a lone broker's {alone}", joined < 2 * alone, True)


def openssl(folder: Path, command: str) -> bytes:
    return subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True).stdout


class NKey:
    """A new Ed25519 key in NATS's forms. `kind` starts with O for an operator, A for an account or U for a user."""

    def __init__(self, folder: Path, kind: str) -> None:
        def spell(data: bytes) -> str:
            return base64.b32encode(data + binascii.crc_hqx(data, 0).to_bytes(2, "little")).decode().rstrip("=")

        self.folder, self.kind, letter = folder, kind, ord(kind[0]) - ord("A")
        openssl(folder, f"genpkey -algorithm ed25519 -out {kind}.pem")
        seed, public = (openssl(folder, f"pkey -in {kind}.pem -outform DER {flag}")[-32:] for flag in ("", "-pubout"))
        self.public = spell(bytes([letter << 3]) + public)
        self.seed = spell(bytes([18 << 3 | letter >> 2, (letter & 3) << 6]) + seed)

    def sign(self, subject: "NKey", claims: dict[str, object]) -> str:
        def encode(data: bytes) -> str:
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        body = {"iss": self.public, "sub": subject.public, "nats": {"version": 2, **claims}}
        signed = ".".join(encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
        (self.folder / "signed").write_text(signed)
        return f"{signed}.{encode(openssl(self.folder, f'pkeyutl -sign -inkey {self.kind}.pem -rawin -in signed'))}"


def check_login(programs: Path, folder: Path, what: str, settings: str, good: str, bad: str) -> None:
    """Each of `good` and `bad` is the value of --nats and then other flags, with HOST for the server."""
    port = free_port()
    good_args, bad_args = (["--nats", *args.replace("HOST", f"127.0.0.1:{port}").split()] for args in (good, bad))
    with nats(folder, port, settings):
        with node(programs, *good_args) as (broker, metric):
            eventually("its bucket is up", lambda: metric(r"bucket_up (\d)"), "1")
            expect(f"{what} lets a node in", Client(broker, "c").publish("x", b"").verdict(), (PUBACK, 0))
        command = [str(programs / "topicroute-broker"), *ANYWHERE]
        refused = subprocess.run([*command, *bad_args], check=False, capture_output=True, text=True, timeout=PATIENCE)
        expect("a wrong one exits 2, and is not shown", (refused.returncode, "sesame" in refused.stderr), (2, False))


def check_logins(programs: Path, folder: Path) -> None:
    operator, system, account, user = (NKey(folder, kind) for kind in ["Operator", "Account0", "Account1", "User"])
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = {system: {}, account: dict.fromkeys(["disk_storage", "mem_storage", "streams", "consumer"], -1)}
    jwts = {key.public: operator.sign(key, {"type": "account", "limits": {"conn": -1, **unlimited, **more}}) for key, more in limits.items()}
    trust = f"operator: {operator.sign(operator, {'type': 'operator'})}\nsystem_account: {system.public}\n"
    trust += f"resolver: MEMORY\nresolver_preload: {json.dumps(jwts)}"
    sections = {"NATS USER JWT": account.sign(user, {"type": "user", **unlimited}), "USER NKEY SEED": user.seed}
    creds = "".join(f"-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n\r\n" for name, text in sections.items())
    (folder / "user.creds").write_text(creds, encoding="utf-8-sig")
    (folder / "user.nk").write_text(user.seed + "\n")

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    openssl(folder, f"{new} -subj /CN=ca -keyout ca.key -out ca.pem")
    openssl(folder, f"{new} -subj /CN=leaf -keyout leaf.key -out leaf.pem {leaf}")
    tls = f'tls {{ cert_file: "{folder}/leaf.pem", key_file: "{folder}/leaf.key", ca_file: "{folder}/ca.pem", verify: true }}'
    identity = f"tls://HOST --nats-cert {folder}/leaf.pem --nats-key {folder}/leaf.key"

    rights = 'permissions: { publish: ["topicroute.>", "$JS.>", "$KV.topicroute_retained.>"], subscribe: "topicroute.>" }'
    ann = f'authorization {{ users: [{{ user: ann, password: "sesame/@", {rights} }}] }}'
    nkey = f"authorization {{ users: [{{ nkey: {user.public} }}] }}"
    for what, settings, good, bad in [
        ("a password", ann, "nats://ann:sesame%2F%40@HOST", "nats://ann:sesame@HOST"),
        ("a token", "authorization { token: sesame }", "sesame@HOST", "sesame2@HOST"),
        ("an NKey", nkey, f"HOST --nats-nkey {folder}/user.nk", "HOST --nats-nkey SUsesame"),
        ("a .creds file", trust, f"HOST --nats-creds {folder}/user.creds", f"HOST --nats-creds {folder}/user.nk"),
        ("a certificate", tls, f"{identity} --nats-ca {folder}/ca.pem", identity),
    ]:
        check_login(programs, folder, what, settings, good, bad)
    if "v2.9." not in subprocess.run(["nats-server", "--version"], capture_output=True, text=True).stdout:
        check_login(programs, folder, "TLS from the first byte", tls.replace("verify", "handshake_first: true, verify"), f"{identity} --nats-ca {folder}/ca.pem", identity)
    os.environ.update(NATS_USER="ann", NATS_PASSWORD="sesame/@")
    check_login(programs, folder, "the environment", ann, "HOST", "tls://HOST")


def main() -> None:
    install(["nats-server", "openssl"], ["nats-server", "openssl"])
    programs = build(is_release=False)
    # These mostly wait for timers, so more run at once than there are cores.
    tests = ["cargo", "test", "--locked", "--test", "nodes", "--", "--ignored", "--test-threads", "6"]
    expect("the library's nodes", subprocess.run(tests, check=False, cwd=ROOT).returncode, 0)
    for check in [check_brokers, check_clients, check_slow_subscriber, check_many_groups, check_logins]:
        with tempfile.TemporaryDirectory() as folder:
            check(programs, Path(folder))


if __name__ == "__main__":
    main()
