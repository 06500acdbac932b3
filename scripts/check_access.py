#!/usr/bin/env python3
"""Tries the broker's logins, rules, TLS and WebSocket with real clients, and its rules against Mosquitto's.

    scripts/check_access.py [FOLDER]    # FOLDER has the built commands

It needs Python's paho-mqtt and npm. It installs Debian's mosquitto, mosquitto-clients and openssl if they are missing.
"""

import json
import queue
import random
import resource
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import paho.mqtt.client as paho
from audit_live import make_certificate
from cluster import PATIENCE, PUBLISH, Client, connect_packet, packet, sized
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from servers import ROOT, Server, build, expect, free_port, install, install_mosquitto, mosquitto, topicroute

PASSWORD = "sesame"
USERS = ["root", "ann", "bo b", "c+"]
FIRST_LEVELS = ["a", "b", "ann", "bo b", "id", "x-id", "$x", "$SYS"]
RULE_FILES = 40
MEMORY_CAP = 1 << 30

MQTT_JS = """
const [url, ca, protocolVersion] = process.argv.slice(1);
const options = { username: "ann", password: "sesame", ca: require("fs").readFileSync(ca), protocolVersion: +protocolVersion };
const client = require("mqtt").connect(url, { ...options, reconnectPeriod: 0 });
const payload = require("crypto").randomBytes(3000000);
client.on("connect", () => client.subscribe("js", { qos: 2 }, () => client.publish("js", payload, { qos: 2 })));
client.on("message", (_, echo) => client.end(false, () => console.log(echo.equals(payload))));
"""


@dataclass
class Site:
    """The commands, and a folder with a password file and certificates."""

    programs: Path
    folder: Path

    def path(self, name: str) -> str:
        return str(self.folder / name)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return self.path(name)

    def set_password(self, user: str, password: str, *options: str) -> None:
        subprocess.run(["mosquitto_passwd", *options, "-b", self.path("passwords"), user, password], check=True, capture_output=True)

    def sign(self, name: str, authority: str) -> None:
        signer = ["-CA", self.path(f"{authority}.pem"), "-CAkey", self.path(f"{authority}.key")]
        extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
        make_certificate(self.folder, name, *signer, *extensions)

    @contextmanager
    def broker(self, *args: str) -> Iterator[tuple[Server, dict[str, int]]]:
        """With a listener of each kind, whose ports it also gives."""
        ports = {kind: free_port() for kind in ["tls", "ws", "wss"]}
        flags = [f"--{kind}-listen=127.0.0.1:{port}" for kind, port in ports.items()]
        with topicroute(self.programs, *flags, "--tls-cert", self.path("server.pem"), "--tls-key", self.path("server.key"), *args) as server:
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
            yield server, ports

    def tls_client(self, program: str, port: int, *args: str, trusts: str = "authority") -> list[str]:
        return [program, "-h", "127.0.0.1", "-p", str(port), "--cafile", self.path(f"{trusts}.pem"), *args]


def run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True, timeout=PATIENCE)


def eventually(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not (has_held := holds()) and time.monotonic() < deadline:
        time.sleep(0.05)
    expect(what, has_held, True)


def topics_so_far(client: Client) -> list[str]:
    """The second ping's answer comes after all that had been routed before the first."""
    topics = []
    for _ in range(2):
        client.send(0xC0, b"")
        while not isinstance(found := client.receive(), str) and found[0] == PUBLISH:
            topics.append(found[1][2 : 2 + found[1][1]].decode())
        assert found == (13, b""), found
    return topics


def random_rules(dice: random.Random) -> str:
    lines = []
    for user in [None, *dice.choices(USERS[1:], k=4)]:
        lines += [f"user {user}"] if user else ["# For the nameless"]
        for kind in dice.choices(["topic", "topic", "pattern"], k=dice.choice([0, 2, 4, 12])):
            levels = ["a", "b", "+", "+", *(["%u", "%c", "x-%c"] if kind == "pattern" else ["ann", "bo b"])]
            text = "/".join([dice.choice([*levels, "$x", "$SYS"]), *dice.choices(levels, k=dice.randrange(2))])
            text = dice.choice([text, text, f"{text}/#", f"{text}/#", "#"])
            lines.append(f"{kind} {dice.choice(['read', 'write', 'readwrite', 'deny', *([] if ' ' in text else [''])])} {text}")
    return dice.choice(["\n", "\r\n", " \n\n"]).join([*lines, "user root", "topic #", "topic $x/#", ""])


Rights = dict[str, list[str]]


def observed_rights(broker: Server, user: str, client_id: str, topics: list[str], filters: list[str]) -> Rights:
    """What one client can write, and what it gets of root's messages."""
    client = Client(broker, client_id, login=(user, PASSWORD) if user else ())
    root = Client(broker, "root", login=("root", PASSWORD))
    written = [topic for topic in topics if client.publish(topic, b"!").verdict() in [(4, 0), (4, 0x10)]]
    for text in filters:
        client.subscribe(text)
    for topic in topics:
        root.publish(topic, b"!").verdict()
    read = topics_so_far(client)
    for each in [client, root]:
        each.send(0xE0, b"")
        assert each.receive() == "closed"
        each.socket.close()
    return {"write": written, "read": read}


def proved_rights(site: Site, rules: str, user: str, client_id: str, topics: list[str]) -> Rights:
    """The same by the audit: each topic that does not leak must have a gap."""
    rights = {}
    for access in ["write", "read"]:
        asked = [topic for topic in topics if access == "write" or not topic.startswith("$SYS")]
        keys = {"name": user, "client_id": client_id, "client_id_is_enforced": True, f"must_{access}": asked, f"must_not_{access}": asked}
        contract = site.write("contract.toml", "version = 1\n[[users]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        failures = json.loads(run([str(site.programs / "topicroute-audit"), "check", contract, "--acl-file", rules, "--json", "-"]).stdout)["failures"]
        assert sorted(failure["witness"] for failure in failures) == sorted(asked), failures
        rights[access] = [failure["witness"] for failure in failures if failure["kind"] == "leak"]
    return rights


@contextmanager
def both_brokers(site: Site, rules: str) -> Iterator[tuple[Server, Server]]:
    passwords = site.path("passwords")
    settings = ["allow_anonymous true", "set_tcp_nodelay true", f"password_file {passwords}", f"acl_file {rules}"]
    with mosquitto(*settings) as theirs, topicroute(site.programs, "--allow-anonymous", "--password-file", passwords, "--acl-file", rules) as ours:
        yield theirs, ours


def check_against_mosquitto(site: Site) -> None:
    dice, allowed, asked = random.Random(1), 0, 0
    every_topic = [first + rest for first in FIRST_LEVELS for rest in ["", "/a", "/b", "/ann", "/id", "/x-id/a", "/", "/bo b/b"]]
    for _ in range(RULE_FILES):
        rules = site.write("rules", text := random_rules(dice))
        with both_brokers(site, rules) as brokers:
            for user in ["", *USERS[1:]]:
                client_id, topics = dice.choice(["id", "id", "a", "i#"]), [*dice.sample(every_topic, 40), "$SYS/broker/connection/id/state"]
                # Mosquitto 2.0 gives a shared group no `$` name, whatever the rules.
                filters = dice.choice([["#", "$x/#"], ["$share/g/#", "$x/#"], [dice.choice(FIRST_LEVELS[:-1]) + "/#"]])
                if len(filters) == 1:
                    topics = [topic for topic in every_topic if topic.split("/")[0] == filters[0][:-2]]
                theirs, ours = (observed_rights(broker, user, client_id, topics, filters) for broker in brokers)
                proved = proved_rights(site, rules, user, client_id, topics)
                if not theirs == ours == proved:
                    raise SystemExit(f"FAILED: {user!r} as {client_id!r}:\n{text}\nMosquitto {theirs}\nours {ours}\naudit {proved}")
                allowed, asked = allowed + len(ours["read"]) + len(ours["write"]), asked + 2 * len(topics)
    expect(f"Mosquitto, the broker and the audit agree on {asked} questions, and allow {allowed}", 0.1 < allowed / asked < 0.9, True)

    rules = site.write("rules", "pattern devices/%c/#\nuser root\ntopic #\n")
    with both_brokers(site, rules) as (_, broker):
        reached = observed_rights(broker, "ann", "pump/x", ["devices/pump/x"], ["devices/pump/x"])
        expect("an id with a slash reaches no other's tree", reached, {"write": [], "read": []})


def check_tls_logins(site: Site) -> None:
    with site.broker("--password-file", site.path("passwords")) as (_, ports):
        for version, wrong, nameless in [("mqttv5", 0x86, 0x87), ("mqttv311", 4, 5), ("mqttv31", 4, 5)]:
            publish = site.tls_client("mosquitto_pub", ports["tls"], "-V", version, "-t", "t", "-m", version, "-r", "-q", "1")
            statuses = [run(publish + login).returncode for login in (["-u", "ann", "-P", PASSWORD], ["-u", "ann", "-P", "no"], [])]
            expect(f"{version}: logins over TLS", statuses, [0, wrong, nameless])
            subscribe = site.tls_client("mosquitto_sub", ports["tls"], "-V", version, "-t", "t", "-C", "1", "-u", "bo b", "-P", PASSWORD)
            expect(f"{version}: a message over TLS", run(subscribe).stdout, version + "\n")


def check_certificates(site: Site) -> None:
    trusted = shutil.copy(site.path("authority.pem"), site.path("trusted.pem"))
    site.sign("pump", "authority")
    site.sign("forger", "stranger")
    with site.broker("--tls-client-ca", trusted, "--acl-file", site.write("rules", "pattern devices/%u\n")) as (broker, ports):

        def publish(topic: str, holder: str = "", trusts: str = "authority") -> bool:
            shown = ["--cert", site.path(f"{holder}.pem"), "--key", site.path(f"{holder}.key")] if holder else []
            done = run(site.tls_client("mosquitto_pub", ports["tls"], "-V", "5", "-q", "1", "-u", "ann", "-t", topic, "-m", "!", *shown, trusts=trusts))
            return done.returncode == 0 and not done.stderr

        tried = [publish("devices/pump", "pump"), publish("devices/ann", "pump"), publish("devices/ann"), publish("devices/forger", "forger")]
        expect("a certificate names its user", tried, [True, False, False, False])
        expect("the plain listener is no way round it", Client(broker, "a", login=("pump", "")).is_accepted, False)

        context = ssl.create_default_context(cafile=site.path("authority.pem"))
        context.load_cert_chain(site.path("pump.pem"), site.path("pump.key"))
        with context.wrap_socket(socket.create_connection(("127.0.0.1", ports["tls"]), PATIENCE), server_hostname="127.0.0.1") as pump:
            pump.sendall(connect_packet("pump"))
            expect("it connects", pump.recv(99)[3], 0)
            site.write("trusted.pem", "half a file")
            site.write("rules", "pattern devices/%u\npattern new\n")
            broker.process.send_signal(signal.SIGHUP)
            eventually("SIGHUP takes the good file and keeps what the bad one replaces", lambda: publish("new", "pump"))
            pump.sendall(b"\xc0\0")
            expect("its client stays", pump.recv(99), b"\xd0\0")
            shutil.copy(site.path("stranger.pem"), trusted)
            site.sign("server", "stranger")
            broker.process.send_signal(signal.SIGHUP)
            expect("a client that is no longer trusted is told so", pump.recv(99)[:3:2], b"\xe0\x87")
        expect("the new certificates are in force", publish("new", "forger", trusts="stranger"), True)
    site.sign("server", "authority")


def paho_echo(site: Site, port: int, is_tls: bool, protocol: MQTTProtocolVersion) -> bool:
    payload, echoes = random.Random(1).randbytes(300_000), queue.SimpleQueue[bytes]()
    client = paho.Client(CallbackAPIVersion.VERSION2, "paho", protocol=protocol, transport="websockets")
    client.username_pw_set("ann", PASSWORD)
    if is_tls:
        client.tls_set(site.path("authority.pem"))
    client.on_connect = lambda *_: (client.subscribe("paho", 1), client.publish("paho", payload, 1), None)[2]
    client.on_message = lambda _client, _data, message: echoes.put(bytes(message.payload))
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        return echoes.get(timeout=PATIENCE) == payload
    finally:
        client.disconnect()
        client.loop_stop()


def upgraded(port: int, headers: str = "") -> tuple[socket.socket, bytes]:
    stream = socket.create_connection(("127.0.0.1", port), PATIENCE)
    request = "GET /mqtt HTTP/1.1\r\nHost: evil.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    with suppress(ConnectionError):
        stream.sendall(f"{request}Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{headers}\r\n".encode())
        return stream, stream.recv(999)
    return stream, b""


def check_websockets(site: Site) -> None:
    modules = ROOT / "target" / "mqtt-js"
    if not (modules / "node_modules" / "mqtt").exists():
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(modules), "mqtt@5.17.0"], check=True)
    with site.broker("--password-file", site.path("passwords"), "--ws-origin", "https://app.example") as (_, ports):
        for scheme in ["ws", "wss"]:
            for protocol in [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5]:
                expect(f"Paho over {scheme}, level {protocol.value}", paho_echo(site, ports[scheme], scheme == "wss", protocol), True)
                done = run(["node", "-e", MQTT_JS.replace("reconnectPeriod", 'protocolId: "MQIsdp", reconnectPeriod') if protocol.value == 3 else MQTT_JS,
                            f"{scheme}://127.0.0.1:{ports[scheme]}", site.path("authority.pem"), str(protocol.value)], modules)
                expect(f"MQTT.js over {scheme}, level {protocol.value}", done.stdout + done.stderr, "true\n")
        for origin, status in [("https://app.example", b"101"), ("http://localhost:5173", b"101"), ("http://evil.example", b"403")]:
            expect(f"a page from {origin}", upgraded(ports["ws"], f"Origin: {origin}\r\n")[1][9:12], status)
        stream, _answer = upgraded(ports["ws"])
        stream.sendall(b"\x89\x82\0\0\0\0hi")
        expect("a ping is answered", stream.recv(99), b"\x8a\x02hi")


def check_bridge(site: Site) -> None:
    with topicroute(site.programs) as ours:
        here = Client(ours, "here").subscribe("site/#").subscribe("$SYS/broker/connection/+/state")
        with mosquitto("allow_anonymous true", "connection up", f"address 127.0.0.1:{ours.port}", "topic site/# both 1") as theirs:
            expect("a bridge says that it is up", here.payloads(1), ["1"])
            there = Client(theirs, "there").subscribe("site/#")
            # Once this has crossed, the bridge has subscribed too.
            Client(theirs, "p").publish("site/up", b"first").verdict()
            expect("a message comes up the bridge", [here.payloads(1), there.payloads(1)], [["first"]] * 2)
            for broker, text in [(ours, "down"), (theirs, "up"), (ours, "last")]:
                Client(broker, "p").publish("site/x", text.encode()).verdict()
                expect(f"{text!r} reaches both sides once", [here.payloads(1), there.payloads(1)], [[text]] * 2)
            expect("nothing echoes", topics_so_far(here) + topics_so_far(there), [])
        expect("its will says that it is down", here.payloads(1), ["0"])


def is_closed(stream: socket.socket, patience: float = PATIENCE) -> bool:
    stream.settimeout(patience)
    with suppress(ConnectionResetError):
        try:
            while stream.recv(1 << 16):
                pass
        except (TimeoutError, BlockingIOError):
            return False
    return True


def check_limits(site: Site) -> None:
    """The broker's memory is capped throughout."""
    with site.broker("--connect-timeout", "1") as (_, ports):
        idle = [socket.create_connection(("127.0.0.1", port)) for port in ports.values()]
        expect("a handshake has a time limit", [is_closed(stream) for stream in idle], [True] * 3)

    with site.broker("--connect-timeout", "600", "--memory-budget", "256MiB") as (broker, ports), ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", ports["ws"]))) for _ in range(1023)]
        for stream in idle:
            stream.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"a" * 60_000)
        expect("1,024 handshakes can be under way", (upgraded(ports["ws"])[1][9:12], is_closed(idle[0], 0)), (b"101", False))
        idle.append(stack.enter_context(socket.create_connection(("127.0.0.1", ports["ws"]))))
        expect("one more ends the oldest", (upgraded(ports["ws"])[1][9:12], is_closed(idle[0]), is_closed(idle[1], 0)), (b"101", True, False))
        sizes = [upgraded(ports["ws"], f"Cookie: {'a' * size}\r\n")[1][9:12] for size in [60_000, 70_000]]
        expect("a request has up to 64 KiB", sizes, [b"101", b""])

        endless = b"\x82\xff" + (1 << 62).to_bytes(8, "big") + bytes(4)
        large = packet(0x30, sized(b"t") + b"\0" + bytes(15 << 20))
        for number in range(80):
            stream = stack.enter_context(upgraded(ports["ws"])[0])
            stream.sendall(endless + connect_packet(str(number)) + large + b"\xc0\0")
            answers = b""
            while not answers.endswith(b"\xd0\0") and (more := stream.recv(99)):
                answers += more
            assert answers.endswith(b"\xd0\0"), answers
        expect("frames of more than the cap are read as they come", broker.process.poll(), None)

    for flag, most, line in [("--acl-file", 64, "user u{0}\ntopic read plant/{0}/#\ntopic write plant/{0}/out\n"),
                             ("--password-file", 256, "u{0}:" + Path(site.path("passwords")).read_text().split()[0].split(":")[1] + "\n")]:
        text = "".join(line.format(f"{n:07}") for n in range((most << 20) // len(line.format("0" * 7))))
        command = ["prlimit", f"--data={MEMORY_CAP}", str(site.programs / "topicroute-broker"), "--allow-anonymous", flag, site.path("large")]
        # The listener's address is taken, so a broker that has read its file stops there.
        with socket.create_server(("127.0.0.1", 0)) as taken:
            command += ["--listen", f"127.0.0.1:{taken.getsockname()[1]}"]
            for extra, cause in [(0, "cannot listen"), (1, f"over the limit of {most} MiB")]:
                site.write("large", text.ljust((most << 20) + extra, "\n"))
                done = run(command)
                expect(f"{flag} of {most} MiB and {extra} bytes", cause in done.stderr or done.stderr, True)


def main() -> None:
    install_mosquitto()
    install(["openssl"], ["openssl"])
    programs = Path(sys.argv[1]) if sys.argv[1:] else build(is_release=False)
    with tempfile.TemporaryDirectory() as folder:
        site = Site(programs, Path(folder))
        site.write("passwords", "")
        for user, scheme in zip(USERS, ["sha512-pbkdf2", "sha512"] * 2, strict=True):
            site.set_password(user, PASSWORD, "-H", scheme)
        # Mosquitto reads its files as a user of its own.
        site.folder.chmod(0o755)
        Path(site.path("passwords")).chmod(0o644)
        for authority in ["authority", "stranger"]:
            make_certificate(site.folder, authority, "-addext", "keyUsage=keyCertSign")
        site.sign("server", "authority")
        for check in [check_tls_logins, check_certificates, check_websockets, check_bridge, check_against_mosquitto, check_limits]:
            check(site)


if __name__ == "__main__":
    main()
