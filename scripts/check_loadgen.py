#!/usr/bin/env python3
"""The load generator's verdicts, on Mosquitto and this project's broker, and through a proxy that goes wrong.

    check_loadgen.py [FOLDER]    the folder of built commands; without it, they are built

It installs Debian's mosquitto, mosquitto-clients and openssl if they are missing.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from audit_live import make_certificate
from fault_proxy import CONNECT, PUBACK, PUBLISH, Connection, Packet, Tamper, proxy, untouched
from servers import Server, build, expect, free_port, install, install_mosquitto, mosquitto, topicroute

PATIENCE = 120
PASSWORD = "sesame"
Report = dict[str, Any]

# One publisher takes turns on two topics, each with its subscriber. 
FEEDS = """
traffic = { distribution = "in-turn", publishers = 1 }
parts.n = 2
topics = [{ template = "feed/{n}" }]
subscribers = [{ name = "one", filters = ["feed/{n}"] }]
"""
BOTH = FEEDS.replace('["feed/{n}"]', '["feed/+"]')
SHORT = "--publishes 40 --patience 3s"

KEPT = """
traffic.rate = 100
parts.n = 30
topics = [{ template = "live" }]
retained = [{ template = "kept/{n}" }]
subscribers = [{ filters = ["kept/+", "live"], churn = { every = "200ms" } }]
"""

WILLS = """
[[devices]]
name = "lamp"
count = 4
session_expiry = "1h"
filters = ["lamp/{lamp}/ask"]
respond = {}
will = { topic = "lamp/{lamp}/gone", retain = true }
backoff.first = "0s"
stages = [{ hold = "200ms" }, { drop = 1 }, { hold = "1s" }]

[[devices]]
name = "hub"
count = 1
filters = ["lamp/+/gone"]
publish = [{ topic = "lamp/{lamp}/ask", rate = 50, response_topic = "hub/answer" }]
"""


@dataclass
class Load:
    programs: Path
    folder: Path
    names = itertools.count()

    def write(self, text: str, suffix: str = ".toml") -> Path:
        path = self.folder / f"{next(self.names)}{suffix}"
        path.write_text(text, encoding="utf-8")
        path.chmod(0o644)
        return path

    def command(self, args: str) -> list[str]:
        return [str(self.programs / "topicroute-loadgen"), *args.split(), "--metrics-addr", "127.0.0.1:0", "--json", "-"]

    def report(self, args: str) -> Report:
        run = subprocess.run(self.command(args), capture_output=True, text=True, timeout=PATIENCE)
        report: Report = json.loads(run.stdout or "{}")
        status = 2 if report.get("never_began") else int(bool(report.get("failures")))
        if not report or run.returncode != status or PASSWORD in run.stdout + run.stderr or "warning" in run.stderr:
            raise SystemExit(f"FAILED: {args}: status {run.returncode}\n{run.stderr}")
        return report

    def run(self, scenario: str, url: str, args: str) -> Report:
        return self.report(f"run {self.write(scenario) if '=' in scenario else scenario} --broker {url} {args}")


def failures(report: Report) -> list[str]:
    """Whether a run keeps its pace depends on how busy the machine is."""
    return [failure for failure in report["failures"] if "the rate was not reached" not in failure]


def expect_failures(what: str, report: Report, *patterns: str) -> None:
    found = failures(report)
    fits = len(found) == len(patterns) and all(map(re.search, patterns, found))
    expect(what, fits or found, True)


def retained(broker: Server) -> list[str]:
    """A message that is stored last shows where the replay ends."""
    address = ["-h", "127.0.0.1", "-p", str(broker.port)]
    subprocess.run(["mosquitto_pub", *address, "-t", "$end", "-m", "end", "-r", "-q", "1"], check=True)
    listen = ["mosquitto_sub", *address, "-t", "#", "-t", "$end", "-v", "-W", "1"]
    lines = subprocess.run(listen, capture_output=True, text=True).stdout.splitlines()
    expect("the replay is whole", lines[-1:], ["$end end"])
    return sorted(lines[:-1])


def on_copy(number: int, act: Tamper, is_counted: Callable[[Packet], bool] = lambda packet: packet.kind == PUBLISH) -> Tamper:
    """Acts on one of the packets that are counted, from 1."""
    count = itertools.count(1)
    return lambda connection, packet: act(connection, packet) if is_counted(packet) and next(count) == number else [packet]


def on_each(is_chosen: Callable[[Packet], bool], act: Tamper) -> Tamper:
    return lambda connection, packet: act(connection, packet) if is_chosen(packet) else [packet]


def drop(connection: Connection, packet: Packet) -> list[Packet]:
    connection.acknowledge(packet)
    return []


def cut(connection: Connection, _: Packet) -> list[Packet]:
    connection.to_client.send(None)
    return []


def swap() -> Tamper:
    """Holds the fifth copy until its subscriber has had its next."""
    count, held = itertools.count(1), dict[int, Packet]()

    def tamper(connection: Connection, packet: Packet) -> list[Packet]:
        if packet.kind != PUBLISH:
            return [packet]
        if next(count) == 5:
            held[id(connection)] = packet
            return []
        return [packet, held.pop(id(connection))] if id(connection) in held else [packet]

    return tamper


def misroute() -> Tamper:
    """Sends one copy of feed/0 to the subscriber of feed/1."""
    others: list[Connection] = []
    count = itertools.count()

    def tamper(connection: Connection, packet: Packet) -> list[Packet]:
        if packet.topic == "feed/1":
            others.append(connection)
        elif packet.topic == "feed/0" and others and next(count) == 0:
            others[0].to_client.send(packet)
            return []
        return [packet]

    return tamper


def late(seconds: float) -> Tamper:
    def tamper(connection: Connection, packet: Packet) -> list[Packet]:
        connection.to_client.delay = seconds
        return [packet]

    return on_copy(5, tamper)


def check_faults(load: Load, broker: Server) -> None:
    paced = f"{SHORT} --rate 200"
    resent = on_copy(5, lambda _, packet: [packet, Packet(packet.first_byte | 8, packet.body)])
    altered = on_copy(5, lambda _, packet: [Packet(packet.first_byte, packet.body + b"!")])
    refused = on_copy(5, lambda _, packet: [Packet(packet.first_byte, packet.body[:2] + b"\x87")], lambda packet: packet.kind == PUBACK)
    resuming = FEEDS.replace('name = "one"', 'name = "one", reconnect = { every = "100ms", resume = true }')
    slow = FEEDS.replace('name = "one"', 'name = "one", slow.rate = 1000')
    any_copy = on_each(lambda packet: packet.kind == PUBLISH, drop)
    some_replays = on_each(lambda packet: packet.is_retained and packet.topic.endswith("7"), drop)
    stripped = on_each(lambda packet: packet.topic.endswith("ask"), lambda _, it: [Packet(it.first_byte, it.body.replace(b"answer", b"ANSWER"))])
    cases: list[tuple[str, str, str, Tamper, list[str]]] = [
        ("a proxy that does nothing passes", FEEDS, SHORT, untouched, []),
        ("a copy that is dropped is lost", FEEDS, SHORT, on_copy(5, drop), ["^1 lost$"]),
        ("one that is repeated is duplicated", FEEDS, SHORT, on_copy(5, lambda _, packet: [packet] * 2), ["^1 duplicated$"]),
        ("a resend at QoS 1 is legal", FEEDS, SHORT, resent, []),
        ("a swap within a topic is reordered", FEEDS, SHORT, swap(), ["^1 reordered$"]),
        ("a swap between topics is legal", BOTH, SHORT, swap(), []),
        ("a swap in a group is legal", FEEDS.replace('["feed', '["$share/g/feed'), SHORT, swap(), []),
        ("a misrouted copy is mismatched", FEEDS, paced, misroute(), ["^1 lost$", "^1 mismatched: .* has no filter for it"]),
        ("so is an altered one", FEEDS, SHORT, altered, ["^1 mismatched: .* another topic, payload"]),
        ("a delay is legal", FEEDS, SHORT, late(0.3), []),
        ("a delay counts in the latency", FEEDS, f"{SHORT} --max-p99 250ms", late(0.3), ["over --max-p99"]),
        ("a delay past all patience is a loss", FEEDS, SHORT, late(4.5), [" lost$"]),
        ("a withheld topic is lost", FEEDS, SHORT, on_each(lambda packet: packet.topic == "feed/1", drop), ["^20 lost$"]),
        ("withheld QoS 0 fails too", resuming, f"{paced} --qos 0", any_copy, [" lost$", "nothing was delivered", '"one" got nothing']),
        ("a slow subscriber may miss a copy", slow, SHORT, on_copy(5, drop), []),
        ("what it misses is counted", slow, f"{SHORT} --max-dropped 0", on_copy(5, drop), ["^1 dropped is over"]),
        ("a short replay is mismatched", KEPT, "--publishes 50 --patience 3s --prefix r", some_replays, ["^3 mismatched: .* 27 of 30 retained"]),
        ("a refused publish fails", FEEDS, SHORT, refused, ["it refused 1 message, first from .*NotAuthorized"]),
        ("wills and requests pass", WILLS, "--prefix w1", untouched, []),
        ("a withheld will is lost", WILLS, "--patience 3s --prefix w2", on_each(lambda it: it.topic.endswith("2/gone") and it.first_byte & 6 > 0, drop), ["^1 lost$"]),
        ("a changed Response Topic is mismatched", WILLS, "--prefix w3", stripped, [" mismatched: .* properties"]),
    ]

    def run(number: int) -> Report:
        _, scenario, args, down, _ = cases[number]
        with mosquitto("allow_anonymous true") as own, proxy(own.port, down) as url:
            return load.run(scenario, url, args)

    with ThreadPoolExecutor(4) as pool:
        for (what, _, _, _, patterns), report in zip(cases, pool.map(run, range(len(cases)))):
            expect_failures(what, report, *patterns)

    with proxy(broker.port, on_copy(5, cut)) as url:
        report = load.run(FEEDS, url, "--publishes 400 --rate 200")
    expect_failures("a client that is cut off is named", report, r'1 connection broke, first that of "load\w+n[01]": connection closed')
    expect("it is reconnected and counted", [report["classes"][0][key] for key in ["disconnects", "reconnects"]], [1, 1])

    overlapping = FEEDS.replace('["feed/{n}"]', '["feed/+", "feed/#"]')
    with mosquitto("allow_anonymous true", "allow_duplicate_messages true") as own:
        report = load.run(overlapping, own.url, SHORT)
    expect("a copy for each overlapping filter is legal", (report["failures"], report["deliveries"]), ([], 80))


def check_our_own_limits(load: Load, broker: Server) -> None:
    """Each is shown by what the proxy sees at once, and not by a clock."""
    stalled: list[Connection] = []
    held: list[Packet] = []
    others = itertools.count(1)

    def stall(connection: Connection, packet: Packet) -> list[Packet]:
        """Holds one publisher until the others have sent 3,000 more."""
        if packet.kind == PUBLISH and not stalled:
            stalled.append(connection)
        if stalled and connection is stalled[0] and (held or not released):
            held.append(packet)
            return []
        if packet.kind == PUBLISH and next(others) == 3000:
            released.append(True)
            while held:
                stalled[0].to_broker.send(held.pop(0))
        return [packet]

    for pace in ["max", "2000"]:
        released: list[bool] = []
        stalled.clear()
        others = itertools.count(1)
        with proxy(broker.port, up=stall) as url:
            report = load.run(FEEDS.replace("publishers = 1", "publishers = 4"), url, f"--publishes 6000 --rate {pace}")
        expect(f"at rate {pace}, one stalled publisher holds up no other", (failures(report), report["deliveries"]), ([], 6000))

    sources, under_way, most = set[str](), {CONNECT: 0, PUBLISH: 0}, {CONNECT: 0, PUBLISH: 0}

    def count(connection: Connection, packet: Packet) -> list[Packet]:
        """A CONNACK's type is one above a CONNECT's, and a PUBACK's above a PUBLISH's."""
        sources.add(connection.source)
        if packet.kind in under_way:
            under_way[packet.kind] += 1
            most[packet.kind] = max(most[packet.kind], under_way[packet.kind])
        return [packet]

    def uncount(_: Connection, packet: Packet) -> list[Packet]:
        if packet.kind - 1 in under_way:
            under_way[packet.kind - 1] -= 1
        return [packet]

    with proxy(broker.port, down=uncount, up=count, delay=0.25) as url:
        args = "--publishes 8000 --protocol 3.1.1 --source-addr 127.0.0.2 --source-addr 127.0.0.3"
        report = load.run(FEEDS.replace("n = 2", "n = 400"), url, args)
    expect("a long round trip widens both windows", (failures(report), most[CONNECT] > 64, most[PUBLISH] > 512), ([], True, True))
    expect("the clients take the source addresses", sources, {"127.0.0.2", "127.0.0.3"})

    page = load.write("", ".html")
    with proxy(broker.port, late(1.0)) as url:
        load.run(FEEDS, url, f"--duration 3s --warmup 0s --rate 20 --html {page}")
    [plot] = [figure for figure in page.read_text().split("<figure>") if "Latency over time" in figure]
    expect("a pause is a gap in the plot", plot.count('stroke-width="2"') > 4, True)


def check_sharing(load: Load, broker: Server) -> None:
    subprocess.run(["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "kept/3", "-m", "theirs", "-r", "-q", "1"], check=True)
    report = load.run(KEPT, broker.url, "--publishes 50")
    expect("somebody's retained value is left alone", (failures(report), retained(broker)), ([], ["kept/3 theirs"]))
    expect("the report says so", report["cautions"][-1].startswith("Other clients use 1 topic "), True)

    for scenario, args in [(KEPT, "--publishes 100"), (WILLS, ""), ("fan-in", "--scale 0.002 --publishes 100")]:
        with ThreadPoolExecutor() as pool:
            reports = list(pool.map(load.run, [scenario] * 2, [broker.url] * 2, [args] * 2))
        expect("two runs at once both pass", [failures(report) for report in reports], [[], []])

    command = load.command(f"run {load.write(WILLS)} --broker {broker.url} --duration 2m --prefix lab")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        listen = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-W", str(PATIENCE), "-C", "1"]
        subprocess.run([*listen, "-t", "lab/lamp/+/gone"], check=True, capture_output=True)
        running.send_signal(signal.SIGINT)
        report = json.loads(running.communicate(timeout=PATIENCE)[0])
    expect("Ctrl-C leaves a report and no retained message", (report["interrupted"], retained(broker)), (True, ["kept/3 theirs"]))
    # Mosquitto counts them once a second.
    counts = subprocess.run([*listen[:5], "-W", "3", "-t", "$SYS/broker/clients/disconnected"], capture_output=True, text=True)
    expect("and no session", counts.stdout.split()[-1:], ["0"])


def check_sensors(load: Load, ours: Server) -> None:
    authority, authority_key = make_certificate(load.folder, "authority")
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    server, server_key = make_certificate(load.folder, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    client, client_key = make_certificate(load.folder, "client", *signed)
    tls = [f"cafile {authority}", f"certfile {server}", f"keyfile {server_key}", "require_certificate true"]
    ports = {scheme: free_port() for scheme in ["mqtts", "ws", "wss"]}
    settings = ["allow_anonymous true"]
    for scheme, port in ports.items():
        settings += [f"listener {port} 127.0.0.1", *(["protocol websockets", "socket_domain ipv4"] * scheme.startswith("ws"))]
        settings += tls * scheme.endswith(("tts", "ss"))
    secured = f"--ca-file {authority} --cert-file {client} --key-file {client_key}"

    with mosquitto(*settings) as broker:
        # It answers only once all its listeners are open.
        retained(broker)
        urls = [ours.url, broker.url, f"mqtts://127.0.0.1:{ports['mqtts']} {secured}"]
        urls += [f"ws://127.0.0.1:{ports['ws']}/mqtt", f"wss://127.0.0.1:{ports['wss']}/mqtt {secured}"]
        runs = list(itertools.product(urls, ["5", "3.1.1"]))
        listen = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "run2/#", "-F", "%j", "-q", "1"]
        capture = load.write("", ".jsonl")
        with capture.open("w") as file, subprocess.Popen(["stdbuf", "-oL", *listen], stdout=file) as listener, ThreadPoolExecutor(len(runs)) as pool:
            arguments = [f"--scale 0.05 --protocol {protocol} --prefix run{number}" for number, (_, protocol) in enumerate(runs)]
            reports = list(pool.map(load.run, ["sensors"] * len(runs), [url for url, _ in runs], arguments))
            listener.terminate()
        for (url, protocol), report in zip(runs, reports):
            expect_failures(f"sensors on {url.split()[0]}, MQTT {protocol}", report)
            sensor, _, site = report["classes"]
            expect("with their storm and their replies", (sensor["wills"], sensor["reconnects"], site["answered"] > 0), (100, 100, True))
        expect("they leave nothing", retained(broker), [])

        own = WILLS.replace("count = 4", f"count = 4\ncert_file = '{client}'\nkey_file = '{client_key}'")
        report = load.run(own, f"mqtts://127.0.0.1:{ports['mqtts']}", f"--ca-file {authority}")
        expect("only the class with a certificate of its own gets in", re.findall(r'client "load\w+n(\d)"', report["failures"][0]), ["4"])

        page = load.write("", ".html")
        report = load.report(f"run {load.write(FEEDS)} --broker {ours.url} --broker {broker.url} --rounds 2 {SHORT} --html {page}")
        found_runs = [(one["url"], [run["deliveries"] for run in one["runs"]]) for one in report["brokers"]]
        expect("several brokers each have every round", found_runs, [(ours.url, [40, 40]), (broker.url, [40, 40])])
        expect("and one page", all(url in page.read_text() for url in [ours.url, broker.url]), True)

    infer = [str(load.programs / "topicroute-loadgen"), "infer", str(capture)]
    text = subprocess.run(infer, check=True, capture_output=True, text=True).stdout
    inferred, source = tomllib.loads(text), reports[2]
    total = sum(topics["weight"] for topics in inferred["topics"])
    shares = {topics["template"].split("/")[-1]: topics["weight"] / total for topics in inferred["topics"]}
    found_rate = inferred["traffic"]["rate"] / source["publishes_per_second"]
    is_alike = abs(shares["telemetry"] - source["classes"][1]["deliveries"] / source["publishes"]) < 0.1 and 0.5 < found_rate < 1.5
    expect("the scenario inferred from their capture is like them", (is_alike and "count = 100," in text) or text, True)
    expect("and runs", failures(load.report(f"run {load.write(text)} --publishes 50")), [])


def check_logins(load: Load) -> None:
    passwords = load.write("", "")
    for user in ["ann", "bob", "hub"]:
        subprocess.run(["mosquitto_passwd", "-b", str(passwords), user, f"{PASSWORD}-{user}"], check=True)
    passwords.chmod(0o644)
    rules = load.write("pattern write meter/%c/#\nuser hub\ntopic read meter/#\n", "")
    logins = load.write("client_id,username,password\n" + "".join(f"m-{user},{user},{PASSWORD}-{user}\n" for user in ["ann", "bob"]), ".csv")
    scenario = f"""devices = [
        {{ name = "meter", logins = "{logins.name}", publish = [{{ topic = "meter/{{meter}}/kwh", rate = 100, retain = RETAIN }}] }},
        {{ name = "hub", count = 1, filters = ["meter/#"] }},
    ]"""
    args = f"--publishes 20 --patience 2s --username hub --password {PASSWORD}-hub"
    plain, retaining = (scenario.replace("RETAIN", flag) for flag in ["false", "true"])
    with mosquitto(f"password_file {passwords}", f"acl_file {rules}") as broker:
        expect_failures("each device has its login and its id", load.run(plain, broker.url, f"{args} --exact-client-ids"))
        expect_failures("ids are kept apart by default", load.run(plain, broker.url, args), "refused 20 messages", "nothing was", "got nothing")
        args += " --exact-client-ids"
        expect_failures("a topic that cannot be read is not retained on", load.run(retaining, broker.url, args), "--overwrite-retained")
        expect_failures("unless that is allowed", load.run(retaining, broker.url, f"{args} --overwrite-retained"))


def check_flat_out(load: Load) -> None:
    """Mosquitto reads acknowledgements more slowly than it sends copies, and queues only 1,000."""
    with mosquitto("allow_anonymous true") as broker:
        for qos in [1, 2]:
            report = load.run("fan-out", broker.url, f"--scale 0.01 --rate max --publishes 10000 --qos {qos} --protocol {'5' if qos == 1 else '3.1.1'}")
            expect_failures(f"flat out at QoS {qos}, no queue overflows", report)


def check_replay(load: Load, broker: Server) -> None:
    subscriptions, topics = load.write("ann\tlab/+\nbob\tlab/#", ".tsv"), load.write("lab/door\nlab", ".txt")
    files = f"--subscriptions {subscriptions} --topics {topics}"
    run = subprocess.run(load.command(f"replay {files} --broker {broker.url}"), check=True, capture_output=True, timeout=PATIENCE)
    expect("a replay goes through a broker", json.loads(run.stdout)["deliveries"], 3)


def main() -> None:
    install_mosquitto()
    install(["openssl"], ["openssl"])
    os.environ.pop("TOPICROUTE_PASSWORD", None)
    programs = Path(sys.argv[1]) if sys.argv[1:] else build(is_release=False)
    with tempfile.TemporaryDirectory() as folder:
        # Mosquitto reads its files as a user of its own.
        os.chmod(folder, 0o755)
        load = Load(programs, Path(folder))
        with topicroute(programs) as broker:
            check_faults(load, broker)
            check_our_own_limits(load, broker)
            check_replay(load, broker)
            check_sensors(load, broker)
        with mosquitto("allow_anonymous true", "sys_interval 1") as broker:
            check_sharing(load, broker)
        check_logins(load)
        check_flat_out(load)


if __name__ == "__main__":
    main()
